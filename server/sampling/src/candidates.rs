//! The tokens still in the running at one step.

use crate::candidate::{Candidate, keep_best};
use crate::{SamplingError, scan};

/// A step starts as the whole vocabulary, held as the model's logits and a few edits to them. It
/// becomes a list only when a stage needs one, which after top-k is a short one.
pub(crate) struct Candidates<'a> {
    /// The model's logits, until the list is written out.
    whole: Option<&'a [f32]>,
    /// The edits, sorted by id, until the list is written out. From then on, the list.
    entries: Vec<Candidate>,
}

impl<'a> Candidates<'a> {
    pub fn new(logits: &'a [f32]) -> Self {
        Self { whole: Some(logits), entries: Vec::new() }
    }

    /// From some of the model's logits, with their ids.
    pub fn listed(top: impl Iterator<Item = (u32, f32)>) -> Result<Self, SamplingError> {
        let checked = |(token, logit): (u32, f32)| {
            let candidate = (logit < f32::INFINITY).then(|| Candidate::new(token, logit));
            candidate.ok_or(SamplingError::BadLogit { token, logit })
        };
        Ok(Self { whole: None, entries: top.map(checked).collect::<Result<_, _>>()? })
    }

    /// Changes the logits of the tokens in `amounts`, which is sorted by id with none twice.
    pub fn edit<T: Copy>(&mut self, amounts: &[(u32, T)], change: impl Fn(f32, T) -> f32) {
        if amounts.is_empty() {
            return;
        }
        let Some(logits) = self.whole else {
            for candidate in &mut self.entries {
                if let Ok(index) = amounts.binary_search_by_key(&candidate.id, |&(id, _)| id) {
                    candidate.change(|logit| change(logit, amounts[index].1));
                }
            }
            return;
        };
        let mut merged = Vec::with_capacity(self.entries.len() + amounts.len());
        let mut earlier = self.entries.iter().copied().peekable();
        for &(id, amount) in amounts {
            merged.extend(std::iter::from_fn(|| earlier.next_if(|edit| edit.id < id)));
            let unedited = || Candidate::new(id, logits[id as usize]);
            let mut edit = earlier.next_if(|edit| edit.id == id).unwrap_or_else(unedited);
            edit.change(|logit| change(logit, amount));
            merged.push(edit);
        }
        merged.extend(earlier);
        self.entries = merged;
    }

    /// Sorts, and keeps the first `count`.
    pub fn top_k(&mut self, count: usize) -> Result<(), SamplingError> {
        if let Some(logits) = self.whole.filter(|logits| count < logits.len()) {
            let best = scan::best(logits, &self.entries, count)?;
            // Masked tokens fill a short list, and only the written-out list has them.
            if best.len() == count {
                *self = Self { whole: None, entries: best };
                return Ok(());
            }
        }
        keep_best(self.list()?, count);
        Ok(())
    }

    /// The list, in which at least one candidate is unmasked.
    pub fn list(&mut self) -> Result<&mut Vec<Candidate>, SamplingError> {
        if let Some(logits) = self.whole.take() {
            scan::check(logits)?;
            let unedited = |(id, &logit)| Candidate::new(id as u32, logit);
            let all = logits.iter().enumerate().map(unedited).collect();
            for edit in std::mem::replace(&mut self.entries, all) {
                self.entries[edit.id as usize] = edit;
            }
        }
        if self.entries.iter().all(Candidate::is_masked) {
            return Err(SamplingError::AllMasked);
        }
        Ok(&mut self.entries)
    }
}
