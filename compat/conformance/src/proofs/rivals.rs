//! Values that a caller's default could be mistaken for, beyond the nearest ones.

use penstock_policy::{Kind, Parameter, Settings};
use serde_json::{Value, json};

use crate::fields::{NEVER, as_stated, grammar_of, is_random_seed_of};
use crate::probes::around;
use crate::subject::Subject;

/// The value that `field` would have if it were lost, `near`, and then one far off.
pub(super) fn to_try(subject: &Subject, field: &str, near: &Value) -> Vec<Value> {
    let has_own_rival = |row: &&Parameter| matches!(row.kind(), Kind::Grammar | Kind::Adapters);
    let Some(parameter) = Parameter::by_field(field).filter(|row| !has_own_rival(row)) else {
        return vec![near.clone()];
    };
    let lost = value_if_lost(subject, parameter, &subject.default_of(parameter));
    let far = far_from_default(subject, parameter).1;
    let mut rivals: Vec<_> = lost.into_iter().chain([near.clone(), far]).collect();
    // A request cannot state an empty list of breakers.
    rivals.retain(|rival| parameter.kind() != Kind::Texts || *rival != json!([]));
    rivals.dedup();
    rivals
}

/// What the layers beneath would give, unless it is the same.
pub(super) fn value_if_lost(
    subject: &Subject,
    parameter: &Parameter,
    value: &Value,
) -> Option<Value> {
    let built_in = Settings::default();
    let layers = subject.locks.iter().map(|locks| &locks.beneath).chain([&built_in]);
    let mut values =
        layers.map(|layer| as_stated(parameter, &parameter.request_value(layer), subject.context));
    values.find(|lost| lost != value && !is_random_seed_of(parameter, lost))
}

/// A value that switches a setting's stage off or, if it is off, on.
pub(super) fn far_from_default(subject: &Subject, parameter: &Parameter) -> (&'static str, Value) {
    let current = subject.default_of(parameter);
    let (first, second) = match (parameter.field, parameter.kind()) {
        (_, Kind::Grammar | Kind::JsonSchema) => {
            return ("grammar", grammar_of(&subject.plain[1].text).into());
        }
        (_, Kind::Adapters) => (json!([{"id": 0, "scale": 0.0}]), json!([{"id": 0, "scale": 1.0}])),
        (_, Kind::Chain) => (json!([]), json!(["top_k", "temperature"])),
        (_, Kind::Window) => (json!(0), json!(64)),
        (_, Kind::Boolean) => (json!(true), json!(false)),
        (_, Kind::Seed) => (json!(2), json!(3)),
        (_, Kind::LogitBias) => (json!([[subject.plain[1].id, 100]]), json!([])),
        ("mirostat", _) => (json!(2), json!(0)),
        ("min_keep" | "dry_allowed_length", _) => (json!(1000), json!(0)),
        ("xtc_threshold" | "dynatemp_range", _) => (json!(1.0), json!(0.0)),
        ("adaptive_target", _) => (json!(0.05), json!(-1.0)),
        ("dry_sequence_breakers", _) => (json!([subject.plain[0].text]), json!([NEVER])),
        (field, _) => {
            let sides = around(field, current.as_f64().unwrap_or_default());
            let farthest = sides.into_iter().filter_map(|mut side| side.pop()).next_back();
            return (parameter.field, farthest.unwrap_or(current));
        }
    };
    (parameter.field, if first == current { second } else { first })
}
