//! Scenarios for the stages that drop candidates.

use serde_json::{Value, json};

use super::{Probe, Setup};
use crate::outcome::Outcome;

const MOST_CANDIDATES: usize = 2048;
/// Past this, llama-server's top-k misplaces logits as large as the scale, so it goes second.
const MOST_SCALED_CANDIDATES: usize = 128;
/// How many candidates must survive to show that top-k is off.
const CANDIDATES_WHEN_OFF: usize = 256;

/// Top-k and `min_keep`: a ladder a little longer than the count.
pub(super) fn count(setup: &Setup) -> Outcome<Probe> {
    let count = setup.count();
    let off = setup.field == "top_k" && (count == 0 || count >= setup.subject.vocabulary);
    let size = if off { CANDIDATES_WHEN_OFF } else { (count + 3).min(MOST_CANDIDATES) };
    // The lift leaves the other tokens no probability when top-k does not drop them.
    let logits = setup.ranked(size, |rank| 60.0 - rank / 512.0);
    let size = logits.len();
    // Min-p at 1 would leave one candidate, so `min_keep` decides how many stay.
    let (stages, min_p) =
        if setup.field == "min_keep" { (&["min_p"][..], 1) } else { (&[][..], 0) };
    let mut scenario = setup.scenario(logits, stages).set("min_p", min_p);
    if size > MOST_SCALED_CANDIDATES {
        scenario = scenario.set("samplers", [&["temperature", "top_k"], stages].concat());
    }

    let mut probe = setup.probe(setup.short_prompt()?, [scenario]);
    if off || count >= size {
        probe.rivals = vec![vec![json!(size - 1)]];
        probe.gap = (!off).then(|| format!("shown only to keep {size} candidates or more"));
    }
    Ok(probe)
}

pub(super) fn by_probability(setup: &Setup, stage: &str) -> Outcome<Probe> {
    Ok(setup.probe(setup.short_prompt()?, setup.ladders(&[stage])))
}

/// The more a ladder bends, the more deviations its last rungs lie from the first.
pub(super) fn top_n_sigma(setup: &Setup) -> Outcome<Probe> {
    let scenarios = [1.0, 1.3, 2.0, 3.0, 5.0, 8.0, 16.0, 32.0].map(|bend| {
        let logits = setup.ranked(64, |rank| 8.0 - rank / 512.0 - 4.0 * (rank / 64.0).powf(bend));
        setup.scenario(logits, &["top_n_sigma"])
    });
    Ok(setup.probe(setup.short_prompt()?, scenarios))
}

/// Two candidates. XTC drops the first when the second reaches the threshold.
pub(super) fn xtc(setup: &Setup) -> Outcome<Probe> {
    let pair = |second: f64| {
        let odds = (1.0 / second.clamp(1e-4, 0.499) - 1.0).ln();
        let logits = setup.ranked(2, |rank| 1.0 + odds * (1.0 - rank));
        setup.scenario(logits, &["xtc"]).set("xtc_probability", 1)
    };
    let mut probe = setup.probe(setup.short_prompt()?, [pair(0.3)]);
    if setup.field == "xtc_threshold" {
        let rivals = probe.rivals.iter().flatten().filter_map(Value::as_f64);
        probe.scenarios = rivals.map(|rival| pair(rival.midpoint(setup.number()))).collect();
    }
    Ok(probe)
}

/// For a chain that starts as every scenario's does, against the same with its last two swapped.
pub(super) fn order(setup: &Setup) -> Outcome<Probe> {
    let scenarios =
        setup.ladders(&[]).map(|scenario| scenario.with(json!({"top_p": 0.5, "typical_p": 0.5})));
    let mut swapped = setup.value.as_array().cloned().unwrap_or_default();
    if let [.., before_last, last] = &mut swapped[..] {
        std::mem::swap(before_last, last);
    }
    Ok(Probe {
        rivals: vec![vec![swapped.into()]],
        ..setup.probe(setup.short_prompt()?, scenarios)
    })
}
