//! The probabilities that a request can ask for with `n_probs`.

use crate::candidate::{Candidate, keep_best};
use crate::{SamplingError, math, scan};

/// What the numbers in [`Probabilities`] are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbabilityScale {
    /// Natural logarithms of the softmax of the model's own logits. Impossible is `f32::MIN`.
    RawLog,
    /// Probabilities among the candidates of the final draw. Impossible tokens are left out.
    PostSampling,
}

/// How likely the drawn token and its best alternatives were.
#[derive(Debug, Clone, PartialEq)]
pub struct Probabilities {
    pub scale: ProbabilityScale,
    pub chosen: f32,
    /// Up to `n_probs` tokens, the likeliest first.
    pub top: Vec<(u32, f32)>,
}

impl Probabilities {
    pub(crate) fn raw(logits: &[f32], token: u32, count: usize) -> Result<Self, SamplingError> {
        let count = count.min(logits.len());
        let best = scan::best(logits, &[], count)?;
        let highest = best.first().ok_or(SamplingError::AllMasked)?.logit;
        let offset = f64::from(highest) + libm::log(total_weight(logits, highest));
        let log = |id: u32| ((f64::from(logits[id as usize]) - offset) as f32).max(f32::MIN);
        let masked = (0..).zip(logits).filter(|(_, logit)| logit.is_infinite()).map(|(id, _)| id);
        let ids = best.iter().map(|candidate| candidate.id).chain(masked).take(count);
        let top = ids.map(|id| (id, log(id))).collect();
        Ok(Self { scale: ProbabilityScale::RawLog, chosen: log(token), top })
    }

    pub(crate) fn post_sampling(list: &mut Vec<Candidate>, token: u32, count: usize) -> Self {
        list.retain(|candidate| candidate.probability > 0.0);
        let drawn = list.iter().find(|candidate| candidate.id == token);
        let chosen = drawn.map_or(0.0, |candidate| candidate.probability);
        keep_best(list, count);
        let top = list.iter().map(|candidate| (candidate.id, candidate.probability)).collect();
        Self { scale: ProbabilityScale::PostSampling, chosen, top }
    }
}

/// Sums in a fixed number of lanes, so the order is the same at any vector width.
fn total_weight(logits: &[f32], highest: f32) -> f64 {
    const LANES: usize = 16;
    let mut sums = [0.0; LANES];
    for chunk in logits.chunks(LANES) {
        for (sum, &logit) in sums.iter_mut().zip(chunk) {
            *sum += f64::from(math::exp(logit - highest));
        }
    }
    sums.iter().sum()
}
