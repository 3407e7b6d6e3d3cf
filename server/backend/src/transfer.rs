//! Keys and values on their way into the cache, or out of it.
//!
//! Outside the cache they are `[position][layer][KV head][key, value]`, little-endian, in the KV
//! types. A step moves a bounded number of positions, so that it never holds up the other sequences
//! for long, and so that a device can stage them in buffers of a fixed size.

use std::ops::Range;
use std::sync::Arc;

use crate::{BlockId, KV_BLOCK_TOKENS};

const MOST_TOKENS: usize = 256;
const MOST_BYTES: usize = 32 << 20;

/// The most positions that one step imports. It may export as many again.
pub fn transfer_tokens(bytes_per_token: usize) -> usize {
    (MOST_BYTES / bytes_per_token.max(1)).clamp(1, MOST_TOKENS)
}

/// Consecutive positions of one sequence.
#[derive(Debug, Clone)]
pub struct KvRange {
    pub positions: Range<usize>,
    /// The sequence's blocks, from position 0.
    pub blocks: Vec<BlockId>,
}

impl KvRange {
    /// Each position's block, and its slot there.
    pub fn places(&self) -> impl Iterator<Item = (BlockId, usize)> {
        self.positions.clone().map(|at| (self.blocks[at / KV_BLOCK_TOKENS], at % KV_BLOCK_TOKENS))
    }
}

#[derive(Debug, Clone)]
pub struct KvImport {
    pub range: KvRange,
    pub sequence: KvBytes,
}

/// A sequence's keys and values from position 0, which all of its imports share.
#[derive(Debug, Clone)]
pub struct KvBytes(pub(crate) Arc<Vec<u8>>);

impl From<Vec<u8>> for KvBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Drop for KvBytes {
    /// Unmapping so much memory takes as long as several steps, so another thread does it.
    fn drop(&mut self) {
        if let Some(bytes) = Arc::get_mut(&mut self.0).filter(|it| it.len() > MOST_BYTES) {
            let bytes = std::mem::take(bytes);
            let _ = std::thread::Builder::new().spawn(move || drop(bytes));
        }
    }
}

impl KvImport {
    /// The keys and values of its range alone.
    pub fn bytes(&self, bytes_per_token: usize) -> &[u8] {
        let Range { start, end } = self.range.positions;
        &self.sequence.0[start * bytes_per_token..end * bytes_per_token]
    }
}
