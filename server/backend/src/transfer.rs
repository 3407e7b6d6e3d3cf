//! Keys and values on their way into the cache, or out of it.
//!
//! Outside the cache they are `[position][layer of the pool][KV head][key, value]`, little-endian,
//! in the KV types. A latent has no value. A recurrent state moves as the graph lays it out. A step
//! moves a bounded number of positions, so that it never holds up the other sequences
//! for long, and so that a device can stage them in buffers of a fixed size.

use std::ops::Range;
use std::sync::Arc;

use crate::{BlockId, Error, KV_BLOCK_TOKENS, KvPool, StateId};

const MOST_TOKENS: usize = 256;
/// The most bytes of recurrent states that one step imports. It may export as many again.
pub const TRANSFER_BYTES: usize = 32 << 20;

/// The most positions of one pool that one step imports. It may export as many again.
pub fn transfer_tokens(bytes_per_token: usize) -> usize {
    (TRANSFER_BYTES / bytes_per_token.max(1)).clamp(1, MOST_TOKENS)
}

/// Consecutive positions of one sequence.
#[derive(Debug, Clone)]
pub struct KvRange {
    pub pool: KvPool,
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
    /// Where the range starts in `sequence`.
    pub offset: usize,
}

/// Part of one recurrent state, in whole numbers of four bytes.
#[derive(Debug, Clone)]
pub struct StateRange {
    pub state: StateId,
    pub bytes: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct StateImport {
    pub range: StateRange,
    pub sequence: KvBytes,
    /// Where the range starts in `sequence`.
    pub offset: usize,
}

impl StateImport {
    pub fn bytes(&self) -> &[u8] {
        &self.sequence.0[self.offset..][..self.range.bytes.len()]
    }
}

/// What was exported of a sequence, which all of its imports share.
#[derive(Debug, Clone)]
pub struct KvBytes(Arc<Vec<u8>>);

impl KvBytes {
    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn check_holds(&self, size: usize) -> Result<(), Error> {
        match self.0.len() {
            found if found < size => {
                Err(Error::Step(format!("an import has {found} bytes, not {size}")))
            }
            _ => Ok(()),
        }
    }
}

impl From<Vec<u8>> for KvBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Drop for KvBytes {
    /// Unmapping so much memory takes as long as several steps, so another thread does it.
    fn drop(&mut self) {
        if let Some(bytes) = Arc::get_mut(&mut self.0).filter(|it| it.len() > TRANSFER_BYTES) {
            let bytes = std::mem::take(bytes);
            let _ = std::thread::Builder::new().spawn(move || drop(bytes));
        }
    }
}

impl KvImport {
    /// The keys and values of its range alone.
    pub fn bytes(&self, bytes_per_token: usize) -> &[u8] {
        &self.sequence.0[self.offset..][..self.range.positions.len() * bytes_per_token]
    }
}
