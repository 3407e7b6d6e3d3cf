//! One token with its logit, and what is done to lists of them.

use crate::math;

/// The logit of a token that stays in the list but cannot be drawn.
pub(crate) const MASKED: f32 = f32::NEG_INFINITY;

/// No logit here is ever NaN or positive infinity.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub id: u32,
    pub logit: f32,
    /// As of the last softmax.
    pub probability: f32,
}

impl Candidate {
    pub fn new(id: u32, logit: f32) -> Self {
        Self { id, logit, probability: 0.0 }
    }

    pub fn is_masked(&self) -> bool {
        self.logit == MASKED
    }

    /// Sorts by falling logit, then by rising id.
    pub fn rank(&self) -> u64 {
        // Adding zero makes -0 and +0 one value.
        let bits = (self.logit + 0.0).to_bits();
        let falling = if bits >> 31 == 0 { bits ^ 0x7fff_ffff } else { bits };
        u64::from(falling) << 32 | u64::from(self.id)
    }

    /// A masked logit stays masked, and one that overflows stays finite.
    pub fn change(&mut self, change: impl FnOnce(f32) -> f32) {
        if !self.is_masked() {
            self.logit = change(self.logit).min(f32::MAX);
        }
    }
}

pub(crate) fn sort(list: &mut [Candidate]) {
    list.sort_unstable_by_key(Candidate::rank);
}

/// Puts the best `count` first, in order, and leaves the rest in any order.
pub(crate) fn sort_first(list: &mut [Candidate], count: usize) {
    let count = count.min(list.len());
    if count < list.len() {
        list.select_nth_unstable_by_key(count, Candidate::rank);
    }
    sort(&mut list[..count]);
}

pub(crate) fn keep_best(list: &mut Vec<Candidate>, count: usize) {
    sort_first(list, count);
    list.truncate(count);
}

pub(crate) fn highest_logit(list: &[Candidate]) -> f32 {
    list.iter().fold(MASKED, |high, next| if next.logit > high { next.logit } else { high })
}

/// Sets each probability to `exp(logit - highest)`, not yet normalized.
pub(crate) fn weigh(list: &mut [Candidate]) {
    let highest = highest_logit(list);
    for candidate in list {
        candidate.probability = math::exp(candidate.logit - highest);
    }
}

/// The sum runs in f32 and in list order, as llama-server's does.
pub(crate) fn softmax(list: &mut [Candidate]) {
    weigh(list);
    let total: f32 = list.iter().map(|candidate| candidate.probability).sum();
    for candidate in list {
        candidate.probability /= total;
    }
}
