//! For each sampler setting, scenarios in which it decides what is drawn.
//!
//! A scenario is a whole request but for one setting. Its biases are multiples of [`SCALE`], which
//! erases the model's logits. The chain then keeps only the biased tokens and divides the scale
//! out, so the stage under test sees logits of our choosing, on any model and any device.

mod filters;
mod history;
mod rivals;
mod selectors;
mod soft;
mod trial;

use serde_json::{Value, json};

pub(crate) use self::rivals::around;
use crate::fields::{Fields, SCALE, Token};
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::route::Route;
use crate::subject::Subject;

/// Logits above this lose the precision that a comparison needs.
const LARGEST_LOGIT: f64 = 200.0;

/// What a probe is built from.
struct Setup<'a> {
    subject: &'a Subject,
    route: Route,
    field: &'static str,
    value: &'a Value,
}

pub(crate) struct Probe {
    field: &'static str,
    value: Value,
    pub prompt: Prompt,
    scenarios: Vec<Fields>,
    /// Values to tell this one from. Each list is a direction in which it could be wrong, with the
    /// nearest value first.
    pub rivals: Vec<Vec<Value>>,
    /// Bounds the search for a seed in each scenario.
    most_seeds: u32,
    /// What the scenarios leave unproved.
    pub gap: Option<String>,
}

impl Probe {
    pub fn new(
        subject: &Subject,
        route: Route,
        field: &'static str,
        value: &Value,
    ) -> Outcome<Self> {
        let build = match field {
            "seed" => selectors::seed,
            "temperature" | "dynatemp_range" | "dynatemp_exponent" => selectors::temperature,
            "mirostat" => selectors::mirostat_version,
            "mirostat_tau" | "mirostat_eta" => selectors::mirostat,
            "adaptive_target" | "adaptive_decay" => selectors::adaptive_p,
            "top_k" | "min_keep" => filters::count,
            "top_p" => |setup: &Setup| filters::by_probability(setup, "top_p"),
            "min_p" => |setup: &Setup| filters::by_probability(setup, "min_p"),
            "typical_p" => |setup: &Setup| filters::by_probability(setup, "typ_p"),
            "top_n_sigma" => filters::top_n_sigma,
            "xtc_probability" | "xtc_threshold" => filters::xtc,
            "samplers" => filters::order,
            "repeat_penalty" | "presence_penalty" | "frequency_penalty" => history::penalty,
            "repeat_last_n" => history::repeat_window,
            "dry_multiplier" | "dry_base" | "dry_allowed_length" => history::dry,
            "dry_penalty_last_n" => history::dry_window,
            "dry_sequence_breakers" => history::dry_breakers,
            _ => return Err(CheckError::Unproved("the gate has no proof for this setting".into())),
        };
        build(&Setup { subject, route, field, value })
    }
}

impl Setup<'_> {
    fn number(&self) -> f64 {
        self.value.as_f64().unwrap_or_default()
    }

    fn count(&self) -> usize {
        self.number() as usize
    }

    fn short_prompt(&self) -> Outcome<Prompt> {
        self.subject.short_prompt(self.route)
    }

    /// A probe whose rivals are the numbers around the value.
    fn probe(&self, prompt: Prompt, scenarios: impl IntoIterator<Item = Fields>) -> Probe {
        Probe {
            field: self.field,
            value: self.value.clone(),
            prompt,
            scenarios: scenarios.into_iter().collect(),
            rivals: rivals::around(self.field, self.number()),
            most_seeds: u32::MAX,
            gap: None,
        }
    }

    /// A request in which `stages` see exactly these logits, which must be positive.
    fn scenario(&self, logits: impl IntoIterator<Item = (Token, f64)>, stages: &[&str]) -> Fields {
        let scaled = |(token, logit): (Token, f64)| (token, f64::from(logit as f32) * SCALE);
        let biases: Vec<_> = logits.into_iter().map(scaled).collect();
        self.subject.neutral().reporting(biases.len()).with(json!({
            "samplers": ([&["top_k", "temperature"], stages].concat()),
            "top_k": biases.len(),
            "temperature": SCALE,
            "logit_bias": biases,
        }))
    }

    /// Up to `size` tokens, whose logits are `logit(rank)`.
    fn ranked(&self, size: usize, logit: impl Fn(f64) -> f64) -> Vec<(Token, f64)> {
        let tokens = self.subject.some_tokens(size).into_iter();
        tokens.enumerate().map(|(rank, token)| (token, logit(rank as f64))).collect()
    }

    /// Scenarios of evenly spaced logits, from nearly flat to steep.
    fn ladders(&self, stages: &[&str]) -> [Fields; 6] {
        const RUNGS: usize = 64;
        [0.011, 0.023, 0.047, 0.11, 0.19, 0.37].map(|gap| {
            self.scenario(self.ranked(RUNGS, |rank| gap * (RUNGS as f64 - rank)), stages)
        })
    }
}
