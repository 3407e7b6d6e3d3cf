//! The stages that work on a list. The chain calls each only when its setting turns it on.

use penstock_policy::Settings;

use crate::candidate::{Candidate, MASKED, highest_logit, keep_best, softmax, sort, sort_first};
use crate::math;
use crate::random::Generator;

pub(crate) fn top_n_sigma(list: &mut [Candidate], sigmas: f32) {
    let logits = || list.iter().filter(|entry| !entry.is_masked()).map(|entry| entry.logit);
    let count = logits().count() as f32;
    let mean = logits().sum::<f32>() / count;
    let squares = logits().fold(0.0, |sum: f32, logit| {
        let distance = f64::from(logit - mean);
        (f64::from(sum) + distance * distance) as f32
    });
    let floor = highest_logit(list) - sigmas * (squares / count).sqrt();
    for candidate in list.iter_mut().filter(|candidate| candidate.logit < floor) {
        candidate.logit = MASKED;
    }
}

pub(crate) fn typical(list: &mut Vec<Candidate>, mass: f32, min_keep: usize) {
    sort(list);
    softmax(list);
    let entropy = entropy(list);
    // These distances are never negative, so their bits sort as they do.
    list.sort_by_cached_key(|entry| {
        ((-math::ln(entry.probability) - entropy).abs().to_bits(), entry.id)
    });
    let mut sum = 0.0;
    let passed = list.iter().position(|candidate| {
        sum += candidate.probability;
        sum > mass
    });
    if let Some(last) = passed {
        list.truncate(min_keep.max(last + 1));
    }
}

pub(crate) fn top_p(list: &mut Vec<Candidate>, mass: f32, min_keep: usize) {
    softmax(list);
    // The mass is nearly always among the first few, so the list is sorted only as far as it is read.
    let (mut sorted, mut sum) = (0, 0.0);
    for index in 0..list.len() {
        if index == sorted {
            let more = 256 + 8 * sorted;
            sort_first(&mut list[sorted..], more);
            sorted += more;
        }
        sum += list[index].probability;
        if sum >= mass && index + 1 >= min_keep {
            return list.truncate(index + 1);
        }
    }
}

pub(crate) fn min_p(list: &mut Vec<Candidate>, share: f32, min_keep: usize) {
    let floor = highest_logit(list) + math::ln(share);
    let survives = |candidate: &Candidate| candidate.logit >= floor;
    if list.iter().filter(|candidate| survives(candidate)).take(min_keep).count() < min_keep {
        keep_best(list, min_keep);
    } else {
        list.retain(survives);
    }
}

pub(crate) fn xtc(list: &mut Vec<Candidate>, settings: &Settings, generator: &mut Generator) {
    if list.len() < 2 || generator.coarse_uniform() > settings.xtc_probability {
        return;
    }
    sort(list);
    softmax(list);
    let likely =
        |entry: &&Candidate| entry.probability >= settings.xtc_threshold && !entry.is_masked();
    let removed = list.iter().take_while(likely).count().saturating_sub(1);
    if list.len() - removed >= settings.min_keep {
        list.drain(..removed);
    }
}

pub(crate) fn temperature(list: &mut [Candidate], temperature: f32) {
    let highest = highest_logit(list);
    // A temperature so low that the logits overflow is greedy too.
    if temperature > 0.0 && (highest / temperature).is_finite() {
        for candidate in list {
            candidate.change(|logit| logit / temperature);
        }
        return;
    }
    let best = list.iter().position(|candidate| candidate.logit == highest);
    for (_, candidate) in list.iter_mut().enumerate().filter(|(index, _)| Some(*index) != best) {
        candidate.logit = MASKED;
    }
}

pub(crate) fn dynamic_temperature(list: &mut [Candidate], settings: &Settings) {
    if list.len() < 2 {
        return;
    }
    sort(list);
    softmax(list);
    let low = (settings.temperature - settings.dynatemp_range).max(0.0);
    let high = settings.temperature + settings.dynatemp_range;
    let spread = entropy(list) / -math::ln(1.0 / list.len() as f32);
    temperature(list, low + (high - low) * math::pow(spread, settings.dynatemp_exponent));
}

fn entropy(list: &[Candidate]) -> f32 {
    let possible = list.iter().map(|entry| entry.probability).filter(|&chance| chance > 0.0);
    possible.fold(0.0, |entropy, chance| entropy - chance * math::ln(chance))
}
