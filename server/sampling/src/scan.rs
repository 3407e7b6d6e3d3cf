//! Passes over all of a step's logits. These loops set the sampler's speed.

use crate::SamplingError;
use crate::candidate::{Candidate, MASKED, keep_best};

/// Logits are tested this many at a time, without branches, so that the test vectorizes.
const BLOCK: usize = 64;

/// Whether any logit is above `floor`, or is NaN.
#[expect(clippy::neg_cmp_op_on_partial_ord, reason = "the negation is what catches NaN")]
#[expect(clippy::needless_bitwise_bool, reason = "a lazy operator is a branch")]
fn any_above(logits: &[f32], floor: f32) -> bool {
    logits.iter().fold(false, |any, &logit| any | !(logit <= floor))
}

/// Refuses NaN and positive infinity. Negative infinity is a mask.
pub(crate) fn check(logits: &[f32]) -> Result<(), SamplingError> {
    if any_above(logits, f32::MAX) {
        (0..).zip(logits).try_for_each(|(token, &logit)| check_one(token, logit))?;
    }
    Ok(())
}

fn check_one(token: u32, logit: f32) -> Result<(), SamplingError> {
    if logit <= f32::MAX { Ok(()) } else { Err(SamplingError::BadLogit { token, logit }) }
}

/// The `count` best unmasked candidates, best first, or as many as there are. `edits`, sorted by
/// id, stand in for their tokens' logits. This checks the logits in the same pass.
pub(crate) fn best(
    logits: &[f32],
    edits: &[Candidate],
    count: usize,
) -> Result<Vec<Candidate>, SamplingError> {
    let capacity = 2 * count;
    let mut kept = Vec::with_capacity(capacity);
    // Ids only rise, so a logit that merely equals the floor has already lost the tie.
    let mut floor = MASKED;
    for (first, block) in (0..).step_by(BLOCK).zip(logits.chunks(BLOCK)) {
        if block.first_chunk::<BLOCK>().is_some_and(|whole| !any_above(whole, floor)) {
            continue;
        }
        for (id, &logit) in (first..).zip(block) {
            if logit <= floor {
                continue;
            }
            check_one(id, logit)?;
            if edits.binary_search_by_key(&id, |edit| edit.id).is_err() {
                kept.push(Candidate::new(id, logit));
            }
            if kept.len() == capacity {
                floor = kept.select_nth_unstable_by_key(count - 1, Candidate::rank).1.logit;
                kept.truncate(count);
            }
        }
    }
    kept.extend(edits.iter().filter(|edit| edit.logit >= floor && !edit.is_masked()));
    keep_best(&mut kept, count);
    Ok(kept)
}
