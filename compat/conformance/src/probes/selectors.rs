//! Scenarios for temperature, and for the ways to draw.

use serde_json::json;

use super::{Probe, Setup};
use crate::fields::SCALE;
use crate::outcome::{CheckError, Outcome};

/// Mirostat's lists are never cut to the biased tokens, so those stand this far above the rest.
const LIFT: f64 = 60.0;

pub(super) fn seed(setup: &Setup) -> Outcome<Probe> {
    let size = setup.subject.plain.len().min(64);
    let scenarios = [0.011, 0.013, 0.017].map(|gap| {
        setup.scenario(setup.ranked(size, |rank| 2.0 - gap * rank), &[]).set("n_predict", 3)
    });
    let rivals = vec![vec![json!(setup.count() ^ 2), json!(setup.count() ^ 4)]];
    Ok(Probe { rivals, ..setup.probe(setup.short_prompt()?, scenarios) })
}

/// Temperature is under test, so the repeat penalty divides the scale out in its place.
pub(super) fn temperature(setup: &Setup) -> Outcome<Probe> {
    let prompt = setup.short_prompt()?;
    let gap = if setup.field == "temperature" { setup.number().max(0.002) } else { 1.0 };
    let logits = prompt.seen().into_iter().zip([3.0, 2.0, 1.0].map(|rung| rung * gap));
    let scenario = setup.scenario(logits, &[]).with(json!({
        "samplers": ["top_k", "penalties", "temperature"],
        "repeat_penalty": SCALE,
        "repeat_last_n": prompt.history.len(),
        "temperature": 1,
        "dynatemp_range": if setup.field == "dynatemp_exponent" { 0.9 } else { 0.0 },
    }));
    Ok(setup.probe(prompt, [scenario]))
}

pub(super) fn mirostat_version(setup: &Setup) -> Outcome<Probe> {
    // Version 1 fits Zipf's law to the best hundred tokens.
    const SIZE: usize = 101;
    let logits = setup.ranked(SIZE, |rank| LIFT - 1.5 * (rank + 1.0).ln());
    if logits.len() < SIZE {
        return Err(CheckError::Unproved("the vocabulary is too small".into()));
    }
    let scenarios = [2, 3].map(|tau| setup.scenario(logits.clone(), &[]).set("mirostat_tau", tau));
    let others = (0..=2).rev().filter(|&version| version != setup.count());
    let rivals = others.map(|version| vec![json!(version)]).collect();
    Ok(Probe { rivals, ..setup.probe(setup.short_prompt()?, scenarios) })
}

pub(super) fn mirostat(setup: &Setup) -> Outcome<Probe> {
    // The learning rate shows only from the second token.
    let steps = if setup.field == "mirostat_eta" { 2 } else { 1 };
    let scenarios = [0.047, 0.11, 0.19, 0.37].map(|gap| {
        let scenario = setup.scenario(setup.ranked(64, |rank| LIFT - gap * rank), &[]);
        scenario.with(json!({"mirostat": 2, "mirostat_tau": 3, "n_predict": steps}))
    });
    Ok(setup.probe(setup.short_prompt()?, scenarios))
}

pub(super) fn adaptive_p(setup: &Setup) -> Outcome<Probe> {
    // The decay shows only from the second token.
    let steps = if setup.field == "adaptive_decay" { 2 } else { 1 };
    let scenarios = [0.7, 3.0].map(|gap| {
        let scenario = setup.scenario(setup.ranked(4, |rank| 10.0 - gap * rank), &["adaptive_p"]);
        scenario.with(json!({"adaptive_target": 0.3, "n_predict": steps}))
    });
    Ok(setup.probe(setup.short_prompt()?, scenarios))
}
