//! The sizes of step that a loaded model is ready for.

use penstock_backend::{Batch, Graph, StepLimits, Want};

use crate::flash::{most_spread_rows, part_numbers, segments};

/// A larger step takes so long that its launches are queued well before the GPU needs them.
const MOST_CAPTURED_ROWS: usize = 256;
/// Enough for 128 rows at 32,768 positions. Any beyond are not spread over blocks.
const MOST_PARTS: usize = 16_384;
/// Those of 128 heads of 128. A model with wider parts gets fewer.
const MOST_PART_NUMBERS: usize = MOST_PARTS * 128 * (128 + 2);

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub limits: StepLimits,
    /// The limits again, with padding.
    pub rows: usize,
    pub logits: usize,
    /// The segments of attention, each for one row, that can wait to be merged.
    pub parts: usize,
    /// The rows of the largest CUDA graph.
    largest_captured: usize,
}

fn padded(rows: usize) -> usize {
    if rows <= 8 { rows.next_power_of_two() } else { rows.next_multiple_of(8) }
}

impl Bounds {
    pub fn new(graph: &Graph, limits: StepLimits) -> Self {
        let largest_captured =
            if graph.is_encoder() { 0 } else { padded(limits.logits.min(MOST_CAPTURED_ROWS)) };
        let [rows, logits] = [limits.rows, limits.logits].map(|it| it.max(largest_captured));
        let spread_rows = most_spread_rows(limits.sequences).min(limits.rows);
        let widest = graph.attention_layers().map(part_numbers).max().unwrap_or(1);
        let most = MOST_PARTS.min(MOST_PART_NUMBERS / widest);
        let parts = spread_rows.saturating_mul(segments(limits.context)).min(most);
        Self { limits, rows, logits, parts, largest_captured }
    }

    /// The rows of each CUDA graph.
    pub fn captured(&self) -> impl Iterator<Item = usize> {
        (1..=self.largest_captured).filter(|&rows| padded(rows) == rows)
    }

    /// The rows of the graph that runs `batch`, if all that it does is decode.
    pub fn captured_for(&self, batch: &Batch) -> Option<usize> {
        let decodes = batch.rows().all(|row| !matches!(row.want, None | Some(Want::Hidden)))
            && batch.chunks.iter().all(|chunk| chunk.embeddings.is_empty());
        Some(padded(batch.rows().count())).filter(|&rows| decodes && rows <= self.largest_captured)
    }
}
