//! What a step's outputs make of its sequences.

use std::ops::Range;

use super::{Scheduler, Sequence, Turn, Verdict};
use crate::tiles;

impl<T> Scheduler<T> {
    /// Call it before [`Self::record`]. `score` gets each position that the turn predicts, and the
    /// output that does.
    pub fn record_scores(
        &mut self,
        turn: &Turn,
        mut score: impl FnMut(&mut T, usize, usize) -> Verdict,
    ) {
        let Some(index) = self.index_of(turn) else { return };
        for (row, output) in turn.scored.clone().zip(turn.outputs.start - turn.scored.len()..) {
            let sequence = &mut self.running[index];
            sequence.unscored.start = row + 1;
            if let Verdict::Stop = score(&mut sequence.owner, row + 1, output) {
                return self.end(index);
            }
        }
    }

    /// Records a finished turn. `draw` is called for each output in order, for as long as the draft
    /// is right, so it sees exactly what a loop with no draft would show it.
    pub fn record(&mut self, turn: &Turn, draw: impl FnMut(&mut T, usize) -> Verdict) {
        let Some(index) = self.index_of(turn) else { return };
        self.running[index].computed = turn.positions.end;
        self.follow(index, turn.outputs.clone(), &turn.draft, draw);
    }

    /// Asks the owner of each sequence whose draw is pending whether it can go on.
    pub fn resume(&mut self, mut ask: impl FnMut(&mut T) -> Verdict) {
        for index in (0..self.running.len()).rev() {
            if self.running[index].uncomputed() == 0 {
                self.follow(index, 0..1, &[], |owner, _| ask(owner));
            }
        }
    }

    fn follow(
        &mut self,
        index: usize,
        outputs: Range<usize>,
        draft: &[u32],
        mut draw: impl FnMut(&mut T, usize) -> Verdict,
    ) {
        let (sequence, mut guesses) = (&mut self.running[index], draft.iter());
        for output in outputs {
            let token = match draw(&mut sequence.owner, output) {
                Verdict::Continue(token) => token,
                Verdict::Noted => continue,
                Verdict::Pending => break,
                Verdict::Stop => return self.end(index),
                Verdict::Shift { token, dropped, limit } => {
                    let mut shifted = self.vacate(index);
                    shifted.mark = shifted.mark.min(dropped.start);
                    tiles::shift(&mut shifted.tiles, &dropped);
                    shifted.tokens.drain(dropped);
                    shifted.tokens.push(token);
                    return self.requeue(Sequence { limit, computed: 0, ..shifted });
                }
            };
            sequence.tokens.push(token);
            if guesses.next() != Some(&token) {
                break;
            }
            sequence.computed += 1;
        }
        sequence.advance(&mut self.cache);
    }
}
