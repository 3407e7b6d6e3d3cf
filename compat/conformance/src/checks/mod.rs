//! The checks that the manifest names. Each states all that it depends on, so it holds under any
//! policy.

mod fields;
pub(crate) mod live;
mod routes;
pub mod script;

use serde_json::{Value, json};

use crate::callers::Caller;
use crate::outcome::Outcome;
use crate::plan::Check;
use crate::probes::Probe;
use crate::route::Route;
use crate::subject::{Subject, Task};

type Run = fn(&Subject) -> Outcome;

const WRITTEN_OUT: &[(&str, Run)] = &[
    ("route.props", routes::props),
    ("route.models", routes::models),
    ("route.tokenize", routes::tokenize),
    ("route.apply_template", routes::apply_template),
    ("route.completion", routes::completion),
    ("route.completions", routes::completions),
    ("route.chat", routes::chat),
    ("field.stream", fields::stream),
    ("field.n_predict", fields::n_predict),
    ("field.return_tokens", fields::return_tokens),
    ("field.n_probs", fields::n_probs),
    ("field.logit_bias", fields::logit_bias),
    ("field.ignore_eos", fields::ignore_eos),
    ("field.stop", fields::stop),
    ("field.grammar", fields::grammar),
    ("field.json_schema", fields::json_schema),
];

/// A value to try for each sampler field. The fields that scenarios are built with come first, so
/// that a fault in one of them heads the report.
fn samples() -> [(&'static str, Value); 27] {
    [
        ("top_k", json!(5)),
        ("temperature", json!(0.7)),
        ("seed", json!(42)),
        ("samplers", json!(["top_k", "temperature", "typ_p", "top_p"])),
        ("top_p", json!(0.6)),
        ("min_p", json!(0.6)),
        ("typical_p", json!(0.6)),
        ("top_n_sigma", json!(1.5)),
        ("min_keep", json!(3)),
        ("xtc_probability", json!(0.5)),
        ("xtc_threshold", json!(0.2)),
        ("dynatemp_range", json!(0.8)),
        ("dynatemp_exponent", json!(2)),
        ("repeat_penalty", json!(1.3)),
        ("presence_penalty", json!(0.8)),
        ("frequency_penalty", json!(0.8)),
        ("repeat_last_n", json!(3)),
        ("dry_multiplier", json!(0.8)),
        ("dry_base", json!(1.5)),
        ("dry_allowed_length", json!(1)),
        ("dry_penalty_last_n", json!(4)),
        ("dry_sequence_breakers", json!(["z"])),
        ("mirostat", json!(1)),
        ("mirostat_tau", json!(2.5)),
        ("mirostat_eta", json!(0.5)),
        ("adaptive_target", json!(0.3)),
        ("adaptive_decay", json!(0.5)),
    ]
}

pub(crate) fn all() -> Vec<Check<'static>> {
    let written_out = WRITTEN_OUT.iter().map(|&(name, run)| Check::new(name, run));
    let sampled = samples().map(|(field, value)| {
        Check::new(format!("field.{field}"), move |subject| sampler_field(subject, field, &value))
    });
    let health = Check::new("route.health", routes::health).by(Caller::Any);
    let of_text = written_out.chain(sampled).map(|check| check.only_for(Task::Generate));
    [health.for_any_model()].into_iter().chain(of_text).collect()
}

fn sampler_field(subject: &Subject, field: &'static str, value: &Value) -> Outcome {
    let trial = Probe::new(subject, Route::Native, field, value)?.first_trial(subject)?;
    trial.run_stated(subject, Route::Native)?;
    Ok(format!("{value} and {} each draw as predicted", trial.rival()))
}
