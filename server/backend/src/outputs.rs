//! What a step returns.

use std::num::NonZeroUsize;
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub id: u32,
    pub logit: f32,
}

/// The answer to one row's [`Want`](crate::Want).
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Output<'a> {
    /// NaN ranks above every number, so that a broken model cannot go unnoticed.
    Top(&'a [Candidate]),
    Logits(&'a [f32]),
    Hidden(&'a [f32]),
}

/// One [`Output`] for each row that wanted one, in the batch's order. Reuse it between steps.
#[derive(Debug, Default)]
pub struct Outputs {
    spans: Vec<Span>,
    candidates: Vec<Candidate>,
    logits: Vec<f32>,
    hidden: Vec<f32>,
    /// Each output that drew, in order, with its token.
    drawn: Vec<(usize, u32)>,
    /// The bytes of each of the batch's exports in order, and then of each of its state exports.
    pub exports: Vec<Vec<u8>>,
}

#[derive(Debug)]
enum Span {
    Top(Range<usize>),
    Logits(Range<usize>),
    Hidden(Range<usize>),
}

impl Outputs {
    pub fn get(&self, output: usize) -> Option<Output<'_>> {
        Some(match self.spans.get(output)? {
            Span::Top(range) => Output::Top(&self.candidates[range.clone()]),
            Span::Logits(range) => Output::Logits(&self.logits[range.clone()]),
            Span::Hidden(range) => Output::Hidden(&self.hidden[range.clone()]),
        })
    }

    /// The token that the device drew, if that output's row wanted one.
    pub fn drawn(&self, output: usize) -> Option<u32> {
        let index = self.drawn.binary_search_by_key(&output, |&(output, _)| output).ok()?;
        Some(self.drawn[index].1)
    }

    /// Notes the token of the output that is pushed next.
    pub fn note_drawn(&mut self, token: u32) {
        self.drawn.push((self.spans.len(), token));
    }

    pub fn clear(&mut self) {
        self.drawn.clear();
        self.spans.clear();
        self.candidates.clear();
        self.logits.clear();
        self.hidden.clear();
        self.exports.clear();
    }

    pub fn push_logits(&mut self, logits: &[f32]) {
        let start = self.logits.len();
        self.logits.extend_from_slice(logits);
        self.spans.push(Span::Logits(start..self.logits.len()));
    }

    pub fn push_hidden(&mut self, state: &[f32]) {
        let start = self.hidden.len();
        self.hidden.extend_from_slice(state);
        self.spans.push(Span::Hidden(start..self.hidden.len()));
    }

    /// Takes the highest logits as a device selected them.
    pub fn push_candidates(&mut self, top: impl IntoIterator<Item = Candidate>) {
        let start = self.candidates.len();
        self.candidates.extend(top);
        self.spans.push(Span::Top(start..self.candidates.len()));
    }

    /// Selects the `count` highest of `logits`, and returns the first one's id.
    pub fn push_top(&mut self, logits: &[f32], count: NonZeroUsize) -> u32 {
        const STRIDE: usize = 64;
        let outranks = |a: f32, b: f32| (a > b) | (a.is_nan() & !b.is_nan());
        let start = self.candidates.len();
        let end = start + count.get().min(logits.len());
        for (stride, logits) in logits.chunks(STRIDE).enumerate() {
            // Most strides hold nothing of interest, and this test vectorizes.
            if let Some(last) = self.candidates.get(end - 1)
                && !logits.iter().fold(false, |any, &logit| any | outranks(logit, last.logit))
            {
                continue;
            }
            for (id, &logit) in ((stride * STRIDE) as u32..).zip(logits) {
                let rank = self.candidates[start..].partition_point(|c| !outranks(logit, c.logit));
                self.candidates.insert(start + rank, Candidate { id, logit });
                self.candidates.truncate(end);
            }
        }
        self.spans.push(Span::Top(start..end));
        self.candidates[start].id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn top(logits: &[f32], count: usize) -> Vec<u32> {
        let mut outputs = Outputs::default();
        outputs.push_top(&[1.0], NonZeroUsize::MIN);
        outputs.push_top(logits, NonZeroUsize::new(count).unwrap());
        let Some(Output::Top(top)) = outputs.get(1) else { panic!("no candidates") };
        top.iter().map(|candidate| candidate.id).collect()
    }

    #[test]
    fn the_top_is_a_stable_sort_cut_short() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [1, 2, 40, 999, 2000] {
            let logits: Vec<f32> = (0..1000).map(|_| f32::from(rng.i8(..))).collect();
            let mut ids: Vec<u32> = (0..1000).collect();
            ids.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            ids.truncate(count);
            assert_eq!(top(&logits, count), ids);
        }
    }

    #[test]
    fn nan_ranks_first() {
        let mut logits = vec![1.0; 200];
        logits[150] = -f32::NAN;
        assert_eq!(top(&logits, 2), [150, 0]);
    }
}
