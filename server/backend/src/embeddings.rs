//! The rows of a chunk that stand for a picture.

use std::ops::Range;
use std::sync::Arc;

/// What a tower gave for some of a chunk's rows. Their tokens still count wherever else the graph
/// looks one up.
#[derive(Debug, Clone)]
pub struct Embeddings {
    /// Counted from the chunk's first.
    pub rows: Range<usize>,
    /// `[row][column]`, for one whole tile.
    pub numbers: Arc<[f32]>,
    /// The row of `numbers` that the first of `rows` takes.
    pub first: usize,
}

impl Embeddings {
    /// The numbers that `rows` take.
    pub fn taken(&self, width: usize) -> &[f32] {
        &self.numbers[self.first * width..][..self.rows.len() * width]
    }

    /// How many rows of the tile come after `rows`. Absent if it is too short for them.
    pub(crate) fn rows_left(&self, width: usize) -> Option<usize> {
        let rows = self.numbers.len().checked_div(width)?;
        let left = rows.checked_sub(self.first)?.checked_sub(self.rows.len());
        left.filter(|_| rows * width == self.numbers.len())
    }
}
