//! A step that is submitted before the one before it is read.
//!
//! It is scheduled as any other, with the step in flight counted as done: steps run in order, so its
//! keys and values are there for all that follows. Only the streams' newest tokens are missing, and
//! the device supplies those.

use super::{Scheduler, Step, Turn};

impl<T> Scheduler<T> {
    /// The step after `turns`, which have no drafts. There is none if a stream would have to sit it
    /// out, because only the host can draw its token or no block is free for that.
    pub fn schedule_ahead(&mut self, turns: &[Turn]) -> Option<Step> {
        let ready = turns.iter().try_for_each(|turn| self.count_as_done(turn));
        let step = ready.map(|()| self.schedule());
        for sequence in &mut self.running {
            sequence.unread = None;
        }
        step.filter(|step| !step.batch.is_empty())
    }

    fn count_as_done(&mut self, turn: &Turn) -> Option<()> {
        let Some(index) = self.index_of(turn) else { return Some(()) };
        let sequence = &mut self.running[index];
        sequence.computed = turn.positions.end;
        sequence.advance(&mut self.cache);
        let length = sequence.tokens.len() + 1;
        // In the middle of a prompt no token comes, and the last token is never an input.
        if sequence.uncomputed() > 0 || length >= sequence.limit {
            return Some(());
        }
        sequence.unread = Some(turn.outputs.start);
        // A device that keeps guessing wrong would cost the stream every second step.
        let can = turn.leaves_token && !sequence.was_misjudged;
        (can && self.cache.grow(&mut sequence.tables, length)).then_some(())
    }

    /// Once `turn` is recorded, checks the token that the device `chose` in it. If the sequence has
    /// not taken that one, its turn in the step `ahead` is void, and it computes that position again.
    pub fn confirm(&mut self, turn: &Turn, chose: u32, ahead: &mut [Turn]) {
        let Some(sequence) = self.sequence_of(turn) else { return };
        sequence.was_misjudged = sequence.tokens.get(turn.positions.end) != Some(&chose);
        if let Ok(index) = ahead.binary_search_by_key(&turn.id, |next| next.id) {
            ahead[index].is_void = sequence.was_misjudged;
        }
    }
}
