//! How large the pools for windows and recurrent states are.

use penstock_backend::KV_BLOCK_TOKENS;

use super::recurrent::{PLACES_PER_DRAFT, PLACES_PER_SLOT};
use super::window::SLACK;

/// The default distance gives checkpoints about this much for each token, which is what keys and
/// values take in a small model.
const CHECKPOINT_BYTES_PER_TOKEN: usize = 128 << 10;
const LONGEST_DISTANCE: usize = 512;
/// By default checkpoints take this much, or more if that is too few of them.
const CHECKPOINT_BYTES: usize = 512 << 20;
const FEWEST_CHECKPOINTS: usize = 8;
const MOST_CHECKPOINTS: usize = 1024;
/// A turn leaves a window at its start and at its prompt's end, beside the one that it ran in.
const WINDOWS_PER_SLOT: usize = 2;

/// What is kept of recurrent states and sliding windows, for later requests to go on from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checkpointing {
    /// The most checkpoints, or windows, for each slot. All slots share them.
    pub per_slot: Option<usize>,
    /// The tokens between a text's checkpoints. It is rounded up to whole blocks.
    pub distance: Option<usize>,
    /// Whether windowed layers keep every position, as others do.
    pub keeps_whole_windows: bool,
}

/// All that decides the size of a model's pools, but for the tokens that they serve.
#[derive(Debug, Clone, Copy, Default)]
pub struct CachePlan {
    /// Absent if no layer is to keep only its window.
    pub(crate) window: Option<usize>,
    pub(crate) state_bytes: usize,
    pub(crate) slots: usize,
    pub(crate) batch_tokens: usize,
    pub(crate) longest_draft: usize,
    pub(crate) options: Checkpointing,
}

impl CachePlan {
    /// Absent if there are no checkpoints.
    pub fn distance(&self) -> Option<usize> {
        let by_size = (self.state_bytes / CHECKPOINT_BYTES_PER_TOKEN).next_power_of_two();
        let distance = self.options.distance.unwrap_or(by_size.min(LONGEST_DISTANCE));
        let has_any = self.state_bytes > 0 && self.options.per_slot != Some(0);
        has_any.then(|| distance.max(1).next_multiple_of(KV_BLOCK_TOKENS))
    }

    /// Beside `blocks` paged ones, for sequences of up to `context` tokens.
    pub fn window_blocks(&self, context: usize, blocks: usize) -> usize {
        let Some(window) = self.window.filter(|&window| window < context) else { return 0 };
        // What a sequence holds between steps may begin and end within a block, as may its rows.
        let each = (window + SLACK + self.longest_draft).div_ceil(KV_BLOCK_TOKENS) + 2;
        let windows =
            self.slots.saturating_mul(1 + self.options.per_slot.unwrap_or(WINDOWS_PER_SLOT));
        let rows = self.batch_tokens.div_ceil(KV_BLOCK_TOKENS);
        windows.saturating_mul(each).saturating_add(rows).min(blocks)
    }

    /// The places for recurrent states, beside `blocks` paged ones.
    pub fn states(&self, blocks: usize) -> usize {
        let Some(affordable) = CHECKPOINT_BYTES.checked_div(self.state_bytes) else { return 0 };
        let usual = affordable.clamp(FEWEST_CHECKPOINTS, MOST_CHECKPOINTS).max(self.slots);
        let allowed = self.options.per_slot.map_or(usual, |each| each.saturating_mul(self.slots));
        // A checkpoint is of use only while the paged cache has its text.
        let useful =
            |distance| blocks * KV_BLOCK_TOKENS / distance + FEWEST_CHECKPOINTS.max(self.slots);
        let running = self.slots * (PLACES_PER_SLOT + self.longest_draft.min(PLACES_PER_DRAFT));
        running + self.distance().map_or(0, useful).min(allowed)
    }
}
