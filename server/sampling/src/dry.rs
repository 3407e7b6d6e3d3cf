//! DRY: a penalty on each token that would extend a repeat, growing with the repeat's length.

use std::collections::BTreeMap;

use penstock_policy::Settings;

use crate::breakers::Breakers;
use crate::candidates::Candidates;
use crate::math;
use crate::pieces::Pieces;

/// The natural logarithm of the largest f32.
const LN_OF_MAX: f32 = 88.722_84;

pub(crate) fn apply(
    candidates: &mut Candidates,
    settings: &Settings,
    breakers: &Breakers,
    pieces: &dyn Pieces,
    history: &[u32],
) {
    let window = &history[history.len().saturating_sub(settings.dry_penalty_last_n.capacity())..];
    let allowed = settings.dry_allowed_length;
    let unbroken = breakers.tokens_since_last(window, pieces);
    if window.len() <= allowed || unbroken < allowed {
        return;
    }
    let mut longest = BTreeMap::new();
    for (back, matched) in suffix_matches(window).into_iter().enumerate().skip(1) {
        let length = matched.min(unbroken);
        if length >= allowed {
            let so_far = longest.entry(window[window.len() - back]).or_insert(length);
            *so_far = length.max(*so_far);
        }
    }
    let cap = exponent_cap(settings.dry_base);
    let penalty = |length: usize| {
        let growth = libm::pow(settings.dry_base.into(), (length - allowed).min(cap) as f64);
        (f64::from(settings.dry_multiplier) * growth) as f32
    };
    let penalties: Vec<_> = (longest.into_iter())
        .filter(|&(token, _)| !breakers.is_whole(token))
        .map(|(token, length)| (token, penalty(length)))
        .collect();
    candidates.edit(&penalties, |logit, penalty| logit - penalty);
}

/// The highest power of `base` that an f32 holds.
fn exponent_cap(base: f32) -> usize {
    let cap = if base > 1.000_001 { (LN_OF_MAX / math::ln(base)) as usize } else { 0 };
    if cap > 0 { cap } else { usize::MAX }
}

/// Entry `back` is the length of the longest common suffix of `window` and of `window` without its
/// last `back` tokens. This is the Z-algorithm, read backwards, so it takes linear time.
fn suffix_matches(window: &[u32]) -> Vec<usize> {
    let length = window.len();
    let from_end = |back: usize| window[length - 1 - back];
    let mut lengths = vec![0; length];
    // The match that reaches furthest back so far.
    let (mut start, mut end) = (0, 0);
    for back in 1..length {
        let mut matched = if back < end { lengths[back - start].min(end - back) } else { 0 };
        while back + matched < length && from_end(matched) == from_end(back + matched) {
            matched += 1;
        }
        if back + matched > end {
            (start, end) = (back, back + matched);
        }
        lengths[back] = matched;
    }
    lengths
}
