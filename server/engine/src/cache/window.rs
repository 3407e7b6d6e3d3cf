//! The blocks of layers with a sliding window.
//!
//! A sequence holds only those that its window can still see. The ones that it has passed are
//! recycled before any new block is used, unless they are in the window of a mark. Each block
//! belongs to a node of the paged tree, and is held only beside a paged block, so a pool as large
//! as the paged one never runs out.

use std::collections::BTreeMap;
use std::ops::Range;

use penstock_backend::{BlockCopy, BlockId, KV_BLOCK_TOKENS, KvPool};

use super::marks::{Marks, PROMPT_TAIL, Worth};
use super::prefix::Node;

/// A sequence holds this much more than its window, so that a request that differs in the last
/// tokens of an answer can go on from it.
pub const SLACK: usize = KV_BLOCK_TOKENS;

/// The blocks that hold what a row at `position` sees before itself, or shares a block with.
pub fn blocks_before(position: usize, window: usize) -> Range<usize> {
    // At least one position, so that an export is never empty.
    position.saturating_sub(window.max(2) - 1) / KV_BLOCK_TOKENS..position.div_ceil(KV_BLOCK_TOKENS)
}

#[derive(Debug, Default)]
pub struct WindowTable {
    /// From position 0. Those before `first` are not held, and stand for nothing.
    pub blocks: Vec<BlockId>,
    first: usize,
}

#[derive(Default)]
struct Block {
    holders: usize,
    node: Option<Node>,
    worth: Worth,
    idle_since: u64,
}

impl Block {
    fn rank(&self) -> (bool, u64) {
        (self.worth > Worth::Passed, self.idle_since)
    }
}

#[derive(Default)]
pub struct WindowPool {
    window: usize,
    capacity: usize,
    /// Every block that has been used. The back end commits memory for these alone.
    blocks: Vec<Block>,
    empty: Vec<BlockId>,
    /// Remembered blocks that nobody holds: the passed ones, then the kept ones, each oldest first.
    idle: BTreeMap<(bool, u64), BlockId>,
    by_node: BTreeMap<Node, BlockId>,
    clock: u64,
}

impl WindowPool {
    pub fn new(window: usize, capacity: usize) -> Self {
        Self { window, capacity, ..Self::default() }
    }

    pub fn held(&self) -> usize {
        self.used() - self.empty.len() - self.idle.len()
    }

    pub fn used(&self) -> usize {
        self.blocks.len()
    }

    /// Whether the text that `nodes` spell can go on from `position`.
    pub fn holds(&self, nodes: &[Node], position: usize) -> bool {
        let mut nodes = nodes[blocks_before(position, self.window)].iter().rev();
        nodes.all(|node| self.by_node.contains_key(node))
    }

    /// A table that goes on from the start of `marks`. If `nodes` are empty its blocks have yet to
    /// be imported, and otherwise the pool must [hold](Self::holds) them.
    pub fn open(&mut self, nodes: &[Node], marks: Marks) -> (WindowTable, Option<BlockCopy>) {
        let seen = blocks_before(marks.start, self.window);
        let mut table = WindowTable { blocks: vec![0; seen.start], first: seen.start };
        if nodes.is_empty() {
            return (table, None);
        }
        table.blocks.extend(nodes[seen.clone()].iter().map(|node| self.by_node[node]));
        let partial = table.blocks.pop_if(|_| !marks.start.is_multiple_of(KV_BLOCK_TOKENS));
        table.blocks[seen.start..].iter().for_each(|&block| self.hold(block));
        let copy = partial.and_then(|from| {
            let to = self.allocate();
            table.blocks.push(to);
            (from != to).then_some(BlockCopy { pool: KvPool::Window, from, to })
        });
        // A conversation keeps the windows of its latest turn alone, or it would grow with its length.
        for (index, node) in nodes[..seen.start].iter().enumerate() {
            if let Some(&block) = self.by_node.get(node)
                && self.blocks[block as usize].worth == Worth::Turn
            {
                self.set_worth(block, self.worth_of(index, marks));
            }
        }
        (table, copy)
    }

    /// Extends `table` to hold the positions up to `end`. The pool's size makes sure of the room.
    pub fn grow(&mut self, table: &mut WindowTable, end: usize) {
        while table.blocks.len() < end.div_ceil(KV_BLOCK_TOKENS) {
            table.blocks.push(self.allocate());
        }
    }

    /// Offers a block to other sequences. If the node has one already, the block stands that goes
    /// with the node's paged block.
    pub fn share(&mut self, table: &WindowTable, index: usize, node: Node, has_paged_block: bool) {
        let known = self.by_node.get(&node).map(|&block| self.blocks[block as usize].worth);
        if index >= table.first && (has_paged_block || known.is_none()) {
            self.forget(node);
            let block = &mut self.blocks[table.blocks[index] as usize];
            (block.node, block.worth) = (Some(node), known.unwrap_or_default());
            self.by_node.insert(node, table.blocks[index]);
        }
    }

    /// Lets go of what a sequence has passed once it has computed up to `position`.
    pub fn advance(&mut self, table: &mut WindowTable, position: usize, marks: Marks) {
        while table.first < blocks_before(position, self.window + SLACK).start {
            self.release(table.blocks[table.first], self.worth_of(table.first, marks));
            table.first += 1;
        }
    }

    pub fn close(&mut self, table: &WindowTable, marks: Marks) {
        for (index, &block) in table.blocks.iter().enumerate().skip(table.first).rev() {
            self.release(block, self.worth_of(index, marks).max(Worth::Turn));
        }
    }

    pub fn forget(&mut self, node: Node) {
        let Some(id) = self.by_node.remove(&node) else { return };
        let block = &mut self.blocks[id as usize];
        block.node = None;
        if block.holders == 0 {
            self.idle.remove(&block.rank());
            self.empty.push(id);
        }
    }

    fn worth_of(&self, index: usize, marks: Marks) -> Worth {
        let sees = |&(position, _): &(usize, Worth)| {
            let blocks = blocks_before(position + PROMPT_TAIL, self.window + PROMPT_TAIL);
            position > 0 && blocks.contains(&index)
        };
        marks.all().find(sees).map_or(Worth::Passed, |(_, worth)| worth)
    }

    fn set_worth(&mut self, id: BlockId, worth: Worth) {
        let block = &mut self.blocks[id as usize];
        let is_idle = self.idle.remove(&block.rank()).is_some();
        block.worth = worth;
        self.idle.extend(is_idle.then_some((block.rank(), id)));
    }

    fn hold(&mut self, id: BlockId) {
        let block = &mut self.blocks[id as usize];
        self.idle.remove(&block.rank());
        block.holders += 1;
    }

    fn release(&mut self, id: BlockId, worth: Worth) {
        let block = &mut self.blocks[id as usize];
        (block.holders, block.worth) = (block.holders - 1, block.worth.max(worth));
        if block.holders == 0 && block.node.is_some() {
            self.clock += 1;
            block.idle_since = self.clock;
            self.idle.insert(block.rank(), id);
        } else if block.holders == 0 {
            self.empty.push(id);
        }
    }

    fn allocate(&mut self) -> BlockId {
        let is_full = self.used() == self.capacity;
        if self.empty.is_empty()
            && let Some((&(is_kept, _), &oldest)) = self.idle.first_key_value()
            && (is_full || !is_kept)
        {
            self.forget(self.blocks[oldest as usize].node.expect("an idle block is remembered"));
        }
        let id = self.empty.pop().unwrap_or_else(|| {
            assert!(!is_full, "the pool has room for every running sequence's window");
            self.blocks.push(Block::default());
            self.blocks.len() as BlockId - 1
        });
        self.blocks[id as usize] = Block { holders: 1, ..Block::default() };
        id
    }
}
