//! Who holds which KV block, and which prefixes the blocks remember.
//!
//! Remembered blocks form a tree: each is keyed by its parent and its own tokens, so a hit is
//! confirmed on the tokens and never on a hash of them. A block that nobody holds stays remembered until
//! its room is needed. Steps run in order, so a block may be reused while an earlier step that
//! reads it is still in flight.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use penstock_backend::{BlockCopy, BlockId, KV_BLOCK_TOKENS, KvPool};

use super::prefix::{CacheScope, Key, Node, Path, Prefix, Text};

/// One sequence's blocks, in the order of position.
#[derive(Debug, Default)]
pub struct BlockTable {
    pub blocks: Vec<BlockId>,
    /// Of the leading blocks that the tree knows about.
    pub path: Path,
}

/// The remembered blocks that hold the first `tokens` of a text. The last may hold others too.
pub struct Hit {
    pub table: BlockTable,
    pub tokens: usize,
}

impl Hit {
    pub fn truncate(&mut self, tokens: usize) {
        self.tokens = tokens;
        self.table.blocks.truncate(tokens.div_ceil(KV_BLOCK_TOKENS));
        self.table.path.nodes.truncate(self.table.blocks.len());
    }
}

#[derive(Default)]
struct Block {
    holders: usize,
    key: Option<Key>,
    idle_since: u64,
}

#[derive(Default)]
pub struct BlockPool {
    capacity: usize,
    /// Every block that has been used. The back end commits memory for these alone.
    blocks: Vec<Block>,
    empty: Vec<BlockId>,
    /// Remembered blocks that nobody holds, oldest first.
    idle: BTreeMap<u64, BlockId>,
    tree: BTreeMap<Key, (BlockId, Node)>,
    /// Nodes that have left the tree, until the other kinds of state have heard of it.
    pub forgotten: Vec<Node>,
    clock: u64,
}

impl BlockPool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Blocks that some sequence holds.
    pub fn held(&self) -> usize {
        self.blocks.len() - self.empty.len() - self.idle.len()
    }

    pub fn free(&self) -> usize {
        self.capacity - self.held()
    }

    /// As much of `text` as the tree has.
    pub fn find(&self, scope: CacheScope, text: Text) -> Hit {
        let (mut blocks, mut path, mut found) = (Vec::new(), Path { scope, nodes: Vec::new() }, 0);
        for index in 0..text.blocks() {
            let key = (path.prefix(index), text.block(index));
            let Some((block, node, matched)) = self.closest_child(&key) else { break };
            blocks.push(block);
            path.nodes.push(node);
            found += matched;
            if matched < KV_BLOCK_TOKENS {
                break;
            }
        }
        Hit { table: BlockTable { blocks, path }, tokens: found }
    }

    /// Makes a table with room for `length` positions, which starts with `hit` once the copy is
    /// made. Returns `None`, and changes nothing, if the room is not there.
    pub fn open(&mut self, hit: Hit, length: usize) -> Option<(BlockTable, Option<BlockCopy>)> {
        let (mut table, matched) = (hit.table, hit.tokens % KV_BLOCK_TOKENS);
        let partial = table.blocks.pop_if(|_| matched > 0);
        table.path.nodes.truncate(table.blocks.len());

        let shared =
            table.blocks.iter().filter(|&&id| self.blocks[id as usize].holders > 0).count();
        if length.div_ceil(KV_BLOCK_TOKENS) - shared > self.free() {
            return None;
        }
        table.blocks.iter().for_each(|&block| self.hold(block));
        let mut copy = None;
        if let Some(from) = partial {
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
        Some((table, copy))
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

    /// Offers the blocks that hold `text` to other sequences. It may end within a block only if
    /// the table is about to close.
    pub fn share(&mut self, table: &mut BlockTable, text: Text) {
        for index in table.path.nodes.len()..text.blocks() {
            let node =
                self.remember(table.blocks[index], (table.path.prefix(index), text.block(index)));
            table.path.nodes.push(node);
        }
    }

    /// Whether the tree has this very block, and not another with the same tokens.
    pub fn is_remembered(&self, block: BlockId) -> bool {
        self.blocks[block as usize].key.is_some()
    }

    pub fn close(&mut self, table: BlockTable) {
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

    /// Makes sure that the blocks that spell `text` are never reused for it.
    pub fn erase(&mut self, scope: &CacheScope, text: Text) {
        let mut parent = Prefix::Empty(scope.clone());
        for index in 0..text.blocks() {
            let Some(&(block, prefix)) = self.tree.get(&(parent, text.block(index))) else {
                return;
            };
            self.forget(block);
            parent = Prefix::Numbered(prefix);
        }
    }

    /// The child of `parent` that shares most leading tokens with `tokens`, and how many.
    fn closest_child(&self, key @ (parent, tokens): &Key) -> Option<(BlockId, Node, usize)> {
        // In sorted order, the longest common prefix is with a neighbour.
        let before = self.tree.range((Unbounded, Included(key))).next_back();
        let after = self.tree.range((Excluded(key), Unbounded)).next();
        let siblings = before.into_iter().chain(after).filter(|((of, _), _)| of == parent);
        siblings
            .map(|((_, theirs), &(block, prefix))| {
                (block, prefix, theirs.iter().zip(tokens).take_while(|(a, b)| a == b).count())
            })
            .filter(|&(.., matched)| matched > 0)
            .max_by_key(|&(.., matched)| matched)
    }

    /// If a block that is held has the same tokens, it stays the one that is remembered. An idle one
    /// gives up its node, or it would be evicted from under the blocks that follow.
    fn remember(&mut self, block: BlockId, key: Key) -> Node {
        self.clock += 1;
        let (known, node) = self.tree.entry(key.clone()).or_insert((block, self.clock));
        let other = &mut self.blocks[*known as usize];
        if other.holders == 0 {
            other.key = None;
            self.idle.remove(&other.idle_since);
            self.empty.push(std::mem::replace(known, block));
        }
        if *known == block {
            self.blocks[block as usize].key = Some(key);
        }
        *node
    }

    fn forget(&mut self, block: BlockId) {
        let key = self.blocks[block as usize].key.take();
        self.forgotten.extend(key.and_then(|key| self.tree.remove(&key)).map(|(_, node)| node));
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

    fn plain(tokens: &[u32]) -> Text<'_> {
        Text { tokens, tiles: &[] }
    }

    /// Computes and releases `tokens`, and returns how many of them were cached.
    fn serve(pool: &mut BlockPool, tokens: &[u32]) -> usize {
        let hit = pool.find(CacheScope::default(), plain(tokens));
        let cached = hit.tokens;
        let (mut table, _) = pool.open(hit, tokens.len()).unwrap();
        pool.share(&mut table, plain(tokens));
        pool.close(table);
        cached
    }

    fn open(
        pool: &mut BlockPool,
        reusable: &[u32],
        length: usize,
    ) -> Option<(BlockTable, Option<BlockCopy>)> {
        pool.open(pool.find(CacheScope::default(), plain(reusable)), length)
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
        let (mut first, _) = open(&mut pool, &[], 64).unwrap();
        pool.share(&mut first, plain(&tokens));
        let (second, copy) = open(&mut pool, &tokens[..40], 41).unwrap();
        assert_eq!(second.blocks, [first.blocks[0], 2]);
        assert_eq!(copy, Some(BlockCopy { pool: KvPool::Full, from: first.blocks[1], to: 2 }));
        assert!(open(&mut pool, &tokens[..40], 41).is_none());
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

    #[test]
    fn a_text_that_is_computed_again_is_evicted_from_its_end() {
        let (mut pool, tokens) = (BlockPool::new(4), text(&[(1, 96)]));
        serve(&mut pool, &tokens[..32]);
        let (mut again, _) = open(&mut pool, &[], 96).unwrap();
        pool.share(&mut again, plain(&tokens));
        pool.close(again);
        serve(&mut pool, &text(&[(2, 64)]));
        assert_eq!(serve(&mut pool, &tokens), 64);
    }
}
