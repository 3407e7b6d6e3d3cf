//! The probabilities that a request can ask for, of the tokens that it draws or gives.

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

/// How likely a given token was. The numbers are those that drawing it would report.
#[derive(Debug, Clone, PartialEq)]
pub struct Score {
    pub token: u32,
    pub logprob: f32,
    /// 1 for the likeliest token.
    pub rank: usize,
    /// The likeliest tokens, in order.
    pub top: Vec<(u32, f32)>,
    /// The tokens that were asked for by id.
    pub named: Vec<(u32, f32)>,
}

impl Score {
    /// `token` and `named` must lie within `logits`.
    pub fn new(
        logits: &[f32],
        token: u32,
        count: usize,
        named: &[u32],
    ) -> Result<Self, SamplingError> {
        let (softmax, top) = LogSoftmax::with_top(logits, count)?;
        let (before, own) = (&logits[..token as usize], logits[token as usize]);
        // Among equals, the lower id ranks first.
        let above = logits.iter().filter(|&&logit| logit > own).count();
        let rank = 1 + above + before.iter().filter(|&&logit| logit == own).count();
        let named = named.iter().map(|&id| (id, softmax.of(id))).collect();
        Ok(Self { token, logprob: softmax.of(token), rank, top, named })
    }
}

struct LogSoftmax<'a> {
    logits: &'a [f32],
    offset: f64,
}

impl<'a> LogSoftmax<'a> {
    fn with_top(logits: &'a [f32], count: usize) -> Result<(Self, Vec<(u32, f32)>), SamplingError> {
        let count = count.min(logits.len());
        let best = scan::best(logits, &[], count.max(1))?;
        let highest = best.first().ok_or(SamplingError::AllMasked)?.logit;
        let offset = f64::from(highest) + libm::log(total_weight(logits, highest));
        let softmax = Self { logits, offset };
        let masked = (0..).zip(logits).filter(|(_, logit)| logit.is_infinite()).map(|(id, _)| id);
        let ids = best.iter().map(|candidate| candidate.id).chain(masked).take(count);
        let top = ids.map(|id| (id, softmax.of(id))).collect();
        Ok((softmax, top))
    }

    fn of(&self, id: u32) -> f32 {
        ((f64::from(self.logits[id as usize]) - self.offset) as f32).max(f32::MIN)
    }
}

impl Probabilities {
    pub(crate) fn raw(logits: &[f32], token: u32, count: usize) -> Result<Self, SamplingError> {
        let (softmax, top) = LogSoftmax::with_top(logits, count)?;
        Ok(Self { scale: ProbabilityScale::RawLog, chosen: softmax.of(token), top })
    }

    pub(crate) fn certain(token: u32) -> Self {
        Self { scale: ProbabilityScale::PostSampling, chosen: 1.0, top: vec![(token, 1.0)] }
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
