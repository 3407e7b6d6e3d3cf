//! Scores a prompt: how likely the model found each of its tokens.

use std::sync::Arc;

use penstock_backend::Output;
use penstock_sampling::{SamplingError, Score};

use crate::tiles::{self, PlacedTile};

/// What to report of each prompt token but the first, which nothing predicts. The rows of a picture are
/// given: each has the log-probability 0 and the rank 1, and lists nothing.
#[derive(Debug, Clone, Default)]
pub struct Scoring {
    /// How many of the likeliest tokens to list.
    pub alternatives: usize,
    /// More tokens to list, for each position from 0.
    pub named: Arc<[Vec<u32>]>,
}

impl Scoring {
    /// The most tokens that one position lists.
    pub(crate) fn longest_list(&self) -> usize {
        self.alternatives + self.named.iter().map(Vec::len).max().unwrap_or(0)
    }
}

pub(crate) struct Scorer {
    pub scoring: Scoring,
    pub prompt: Arc<[u32]>,
    pub tiles: Vec<PlacedTile>,
    /// Logits past it are padding.
    pub vocabulary_size: usize,
}

impl Scorer {
    /// `output` is that of the row before `position`. Also gives how many positions have the score.
    pub fn score(&self, position: usize, output: Output) -> Result<(Score, usize), SamplingError> {
        let token = self.prompt[position];
        if let Some(tile) = tiles::at(&self.tiles, position) {
            let given = Score { token, logprob: 0.0, rank: 1, top: Vec::new(), named: Vec::new() };
            return Ok((given, tile.id.rows));
        }
        let Output::Logits(logits) = output else { return Err(SamplingError::NeedsLogits) };
        let size = self.vocabulary_size;
        let too_few = SamplingError::TooFewLogits { logits: logits.len(), size };
        let named = self.scoring.named.get(position).map_or(&[][..], Vec::as_slice);
        let logits = logits.get(..size).ok_or(too_few)?;
        Ok((Score::new(logits, token, self.scoring.alternatives, named)?, 1))
    }
}
