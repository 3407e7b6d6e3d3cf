//! A step's batch, and what each sequence has in it.

use std::num::NonZeroUsize;
use std::ops::Range;

use penstock_backend::{Batch, Chunk, Input, Row, Want};

use super::Sequence;
use crate::cache::Cache;

/// The best token alone, which the back end can feed to the next step without the host.
pub const BEST: Want = Want::Top(NonZeroUsize::MIN);

/// What one sequence did in a step.
pub struct Turn {
    pub(super) id: u64,
    /// The positions of its known tokens. The draft's follow.
    pub positions: Range<usize>,
    pub draft: Vec<u32>,
    /// Its outputs in the step: none in the middle of a prompt, otherwise one more than the draft.
    pub outputs: Range<usize>,
    /// The positions of its rows that score. Their outputs come just before `outputs`.
    pub(super) scored: Range<usize>,
    /// Whether the device chooses its next token, and keeps it for the next step.
    pub leaves_token: bool,
    /// It ran ahead on a token that the sequence did not take, so nothing of it counts.
    pub(super) is_void: bool,
}

#[derive(Default)]
pub struct Step {
    pub batch: Batch,
    pub turns: Vec<Turn>,
}

impl Step {
    pub(super) fn push<T>(
        &mut self,
        sequence: &mut Sequence<T>,
        known: Vec<Input>,
        draft: Vec<u32>,
        cache: &mut Cache,
    ) {
        let start = sequence.computed;
        let positions = start..start + known.len();
        let inputs = known.into_iter().chain(draft.iter().copied().map(Input::Token));
        let wants_from = positions.end.max(sequence.tokens.len()) - 1;
        let scored = start.max(sequence.unscored.start)..positions.end.min(sequence.unscored.end);
        let row = |(position, input)| {
            let want =
                (position >= wants_from || sequence.wants_every_row).then_some(sequence.want);
            Row { input, want: want.or(scored.contains(&position).then_some(Want::Logits)) }
        };
        let rows: Vec<Row> = (start..).zip(inputs).map(row).collect();
        let first = self.turns.last().map_or(0, |turn| turn.outputs.end);
        let outputs =
            first + scored.len()..first + rows.iter().filter(|row| row.want.is_some()).count();
        let mut chunk = Chunk::new(start, rows, Vec::new());
        cache.place(&mut sequence.tables, &mut chunk, draft.len(), sequence.unread.is_some());
        (chunk.second_text, chunk.adapters) = (sequence.second_text, sequence.adapters.clone());
        self.batch.chunks.push(chunk);
        let (id, leaves_token) = (sequence.id, sequence.want == BEST);
        self.turns.push(Turn {
            id,
            positions,
            draft,
            outputs,
            scored,
            leaves_token,
            is_void: false,
        });
    }
}
