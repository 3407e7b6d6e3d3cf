//! A step's batch, and what each sequence has in it.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use penstock_backend::{Batch, Chunk, Embeddings, Input, Row, Want};

use super::Sequence;
use crate::cache::Cache;
use crate::tiles;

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

/// A part of a step that goes to one of the tower's lanes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding {
    pub lane: usize,
    /// It may take as long as this many rows would.
    pub rows: usize,
}

#[derive(Default)]
pub struct Step {
    pub batch: Batch,
    pub turns: Vec<Turn>,
    pub encodings: Vec<Encoding>,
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
        let scored = sequence.next_scored();
        let scored = scored.start..positions.end.min(scored.end);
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
        chunk.places = tiles::places(&sequence.tiles, start..start + chunk.rows.len());
        chunk.embeddings = embeddings(sequence, &positions);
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

fn embeddings<T>(sequence: &Sequence<T>, positions: &Range<usize>) -> Vec<Embeddings> {
    let part = |(index, numbers): &(usize, Arc<[f32]>)| {
        let tile = &sequence.tiles[*index];
        let (from, to) = (tile.start.max(positions.start), tile.end().min(positions.end));
        (from < to).then(|| Embeddings {
            rows: from - positions.start..to - positions.start,
            numbers: numbers.clone(),
            first: from - tile.start,
        })
    };
    sequence.embeddings.iter().filter_map(part).collect()
}
