//! Who holds which KV block, and which prefixes the blocks remember.
//!
//! Remembered blocks form a tree: each is keyed by its parent and its own tokens, so a hit is
//! confirmed on the tokens and never on a hash. A block that nobody holds stays remembered until
//! its room is needed. Steps run in order, so a block may be reused while an earlier step that
//! reads it is still in flight.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use penstock_backend::{AdapterScales, BlockCopy, BlockId, KV_BLOCK_TOKENS, KvPool};

use crate::{CacheSalt, TenantId};

/// Sequences share blocks only within one scope.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheScope {
    pub tenant: TenantId,
    pub adapters: AdapterScales,
    pub salt: Option<CacheSalt>,
}

/// Names the tokens from position 0 to the end of some block.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Prefix {
    Empty(CacheScope),
    /// A number is never used twice, so the children of an evicted block are simply out of reach.
    Numbered(u64),
}

impl Default for Prefix {
    fn default() -> Self {
        Self::Empty(CacheScope::default())
    }
}

type Key = (Prefix, Vec<u32>);

/// One sequence's blocks, in the order of position.
#[derive(Debug, Default)]
pub struct BlockTable {
    blocks: Vec<BlockId>,
    /// How many leading blocks the tree knows about, and the prefix that they spell.
    remembered: usize,
    prefix: Prefix,
}

impl BlockTable {
    pub fn blocks(&self) -> &[BlockId] {
        &self.blocks
    }
}

/// A table for a new sequence, with what the cache already had of it.
pub struct Opened {
    pub table: BlockTable,
    pub cached_tokens: usize,
    /// Must be made before the sequence's first chunk runs.
    pub copy: Option<BlockCopy>,
}

#[derive(Default)]
struct Block {
    holders: usize,
    key: Option<Key>,
    idle_since: u64,
}

pub struct BlockPool {
    capacity: usize,
    /// Every block that has been used. The back end commits memory for these alone.
    blocks: Vec<Block>,
    empty: Vec<BlockId>,
    /// Remembered blocks that nobody holds, oldest first.
    idle: BTreeMap<u64, BlockId>,
    tree: BTreeMap<Key, (BlockId, u64)>,
    clock: u64,
}

impl BlockPool {
    pub fn new(capacity: usize) -> Self {
        let (idle, tree) = (BTreeMap::new(), BTreeMap::new());
        Self { capacity, blocks: Vec::new(), empty: Vec::new(), idle, tree, clock: 0 }
    }

    /// Blocks that some sequence holds.
    pub fn held(&self) -> usize {
        self.blocks.len() - self.empty.len() - self.idle.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free(&self) -> usize {
        self.capacity - self.held()
    }

    /// Makes a table with room for `length` positions, starting with as much of `reusable` as the
    /// tree has. Returns `None`, and changes nothing, if the room is not there.
    pub fn open(&mut self, scope: &CacheScope, reusable: &[u32], length: usize) -> Option<Opened> {
        let mut table =
            BlockTable { prefix: Prefix::Empty(scope.clone()), ..BlockTable::default() };
        let mut partial = None;
        for tokens in reusable.chunks(KV_BLOCK_TOKENS) {
            match self.closest_child(&table.prefix, tokens) {
                Some((block, prefix, KV_BLOCK_TOKENS)) => {
                    table.blocks.push(block);
                    table.prefix = Prefix::Numbered(prefix);
                }
                other => {
                    partial = other;
                    break;
                }
            }
        }
        table.remembered = table.blocks.len();

        let shared =
            table.blocks.iter().filter(|&&id| self.blocks[id as usize].holders > 0).count();
        if length.div_ceil(KV_BLOCK_TOKENS) - shared > self.free() {
            return None;
        }
        table.blocks.iter().for_each(|&block| self.hold(block));
        let mut cached_tokens = table.remembered * KV_BLOCK_TOKENS;
        let mut copy = None;
        if let Some((from, _, matched)) = partial {
            cached_tokens += matched;
            let Block { holders, key, .. } = &self.blocks[from as usize];
            // A block that the sequence merely continues loses nothing by being taken over.
            if *holders == 0 && key.as_ref().is_some_and(|(_, tokens)| tokens.len() == matched) {
                self.hold(from);
                self.forget(from);
                table.blocks.push(from);
            } else {
                let to = self.allocate();
                copy = (from != to).then_some(BlockCopy { pool: KvPool::Full, from, to });
                table.blocks.push(to);
            }
        }
        self.grow(&mut table, length);
        Some(Opened { table, cached_tokens, copy })
    }

    /// Extends `table` to hold `length` positions, if there is room for all of them.
    pub fn grow(&mut self, table: &mut BlockTable, length: usize) -> bool {
        let missing = length.div_ceil(KV_BLOCK_TOKENS).saturating_sub(table.blocks.len());
        let fits = missing <= self.free();
        if fits {
            table.blocks.extend((0..missing).map(|_| self.allocate()));
        }
        fits
    }

    /// Offers the table's full blocks to other sequences. `computed` are the tokens that it holds.
    pub fn share(&mut self, table: &mut BlockTable, computed: &[u32]) {
        for tokens in computed.chunks_exact(KV_BLOCK_TOKENS).skip(table.remembered) {
            table.prefix = self.remember(table.blocks[table.remembered], &table.prefix, tokens);
            table.remembered += 1;
        }
    }

    /// Gives the blocks back, and remembers the `computed` tokens in them.
    pub fn close(&mut self, mut table: BlockTable, computed: &[u32]) {
        self.share(&mut table, computed);
        let rest = &computed[table.remembered * KV_BLOCK_TOKENS..];
        if !rest.is_empty() {
            self.remember(table.blocks[table.remembered], &table.prefix, rest);
        }
        // Last block first, so that children are evicted before their parents.
        for id in table.blocks.into_iter().rev() {
            let block = &mut self.blocks[id as usize];
            block.holders -= 1;
            if block.holders == 0 && block.key.is_some() {
                self.clock += 1;
                block.idle_since = self.clock;
                self.idle.insert(self.clock, id);
            } else if block.holders == 0 {
                self.empty.push(id);
            }
        }
    }

    /// Makes sure that the blocks that spell `tokens` are never reused for them.
    pub fn erase(&mut self, scope: &CacheScope, tokens: &[u32]) {
        let mut parent = Prefix::Empty(scope.clone());
        for tokens in tokens.chunks(KV_BLOCK_TOKENS) {
            let Some(&(block, prefix)) = self.tree.get(&(parent, tokens.to_vec())) else { return };
            self.forget(block);
            parent = Prefix::Numbered(prefix);
        }
    }

    /// The child of `parent` that shares most leading tokens with `tokens`, and how many.
    fn closest_child(&self, parent: &Prefix, tokens: &[u32]) -> Option<(BlockId, u64, usize)> {
        // In sorted order, the longest common prefix is with a neighbour.
        let key = (parent.clone(), tokens.to_vec());
        let before = self.tree.range((Unbounded, Included(&key))).next_back();
        let after = self.tree.range((Excluded(&key), Unbounded)).next();
        let siblings = before.into_iter().chain(after).filter(|((of, _), _)| of == parent);
        siblings
            .map(|((_, theirs), &(block, prefix))| {
                (block, prefix, theirs.iter().zip(tokens).take_while(|(a, b)| a == b).count())
            })
            .filter(|&(.., matched)| matched > 0)
            .max_by_key(|&(.., matched)| matched)
    }

    /// If another block already holds the same tokens, it stays the one that is remembered.
    fn remember(&mut self, block: BlockId, parent: &Prefix, tokens: &[u32]) -> Prefix {
        let entry = self.tree.entry((parent.clone(), tokens.to_vec())).or_insert_with_key(|key| {
            self.blocks[block as usize].key = Some(key.clone());
            self.clock += 1;
            (block, self.clock)
        });
        Prefix::Numbered(entry.1)
    }

    fn forget(&mut self, block: BlockId) {
        if let Some(key) = self.blocks[block as usize].key.take() {
            self.tree.remove(&key);
        }
    }

    fn hold(&mut self, id: BlockId) {
        let block = &mut self.blocks[id as usize];
        self.idle.remove(&block.idle_since);
        block.holders += 1;
    }

    /// The caller has checked that there is room.
    fn allocate(&mut self) -> BlockId {
        let id = self.empty.pop().unwrap_or_else(|| {
            if self.blocks.len() < self.capacity {
                self.blocks.push(Block::default());
                return self.blocks.len() as BlockId - 1;
            }
            *self.idle.values().next().expect("a block that nobody holds")
        });
        self.hold(id);
        self.forget(id);
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Computes and releases `tokens`, and returns how many of them were cached.
    fn serve(pool: &mut BlockPool, tokens: &[u32]) -> usize {
        let opened = pool.open(&CacheScope::default(), tokens, tokens.len()).unwrap();
        pool.close(opened.table, tokens);
        opened.cached_tokens
    }

    fn text(parts: &[(u32, usize)]) -> Vec<u32> {
        parts.iter().flat_map(|&(token, count)| vec![token; count]).collect()
    }

    #[test]
    fn a_prefix_is_reused_to_the_token() {
        let mut pool = BlockPool::new(16);
        assert_eq!(serve(&mut pool, &text(&[(1, 70)])), 0);
        assert_eq!(serve(&mut pool, &text(&[(1, 45), (2, 10)])), 45);
        assert_eq!(serve(&mut pool, &text(&[(1, 45), (2, 4), (0, 9)])), 49);
        assert_eq!(serve(&mut pool, &text(&[(1, 90)])), 70);
        assert_eq!(pool.held(), 0);
    }

    #[test]
    fn equal_tokens_after_another_prefix_are_no_hit() {
        let mut pool = BlockPool::new(16);
        serve(&mut pool, &text(&[(1, 32), (2, 32)]));
        serve(&mut pool, &text(&[(3, 32)]));
        assert_eq!(serve(&mut pool, &text(&[(3, 32), (2, 32)])), 32);
    }

    #[test]
    fn full_blocks_are_shared_and_a_partial_one_is_copied() {
        let (mut pool, tokens) = (BlockPool::new(3), text(&[(1, 64)]));
        let mut first = pool.open(&CacheScope::default(), &[], 64).unwrap().table;
        pool.share(&mut first, &tokens);
        let second = pool.open(&CacheScope::default(), &tokens[..40], 41).unwrap();
        assert_eq!(second.table.blocks(), [first.blocks()[0], 2]);
        assert_eq!(
            second.copy,
            Some(BlockCopy { pool: KvPool::Full, from: first.blocks()[1], to: 2 })
        );
        assert!(pool.open(&CacheScope::default(), &tokens[..40], 41).is_none());
        assert_eq!(pool.held(), 3);
    }

    #[test]
    fn the_end_of_the_oldest_text_is_evicted_first() {
        let mut pool = BlockPool::new(4);
        let (old, recent) = (text(&[(1, 64)]), text(&[(2, 64)]));
        serve(&mut pool, &old);
        serve(&mut pool, &recent);
        serve(&mut pool, &text(&[(3, 32)]));
        assert_eq!(serve(&mut pool, &recent), 64);
        assert_eq!(serve(&mut pool, &old), 32);
    }
}
