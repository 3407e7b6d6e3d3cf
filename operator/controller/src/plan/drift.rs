//! Whether a child needs a write. What others added, and what the API server filled in or
//! respelled, is no drift.

use serde::Serialize;
use serde_json::{Value, json};

use super::output::Action;
use crate::quantity;
use crate::render::Child;

pub fn repair(wanted: Child, found: Option<&impl Serialize>) -> Option<Action> {
    let holds = found.is_some_and(|found| contains(&json!(found), &wanted.object));
    (!holds).then_some(Action::Apply(wanted))
}

fn contains(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, wanted)| match (&**key, wanted) {
            ("limits" | "requests", Value::Object(amounts)) => {
                amounts.iter().all(|(name, wanted)| same_amount(&found[key][name], wanted))
            }
            ("divisor", _) if same_amount(&found[key], wanted) => true,
            _ => contains(&found[key], wanted),
        }),
        // A list of objects may have gained a sidecar or a variable. A list of words may not.
        (Value::Array(found), Value::Array(wanted)) if wanted.iter().all(Value::is_object) => {
            wanted.iter().all(|wanted| found.iter().any(|found| contains(found, wanted)))
        }
        // The API server leaves empty values out.
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, _) => wanted == "" || wanted == false || wanted == 0,
        _ => found == wanted,
    }
}

/// The API server stores `0.5` as `500m` and `1024Mi` as `1Gi`, and rounds up to a thousandth.
fn same_amount(found: &Value, wanted: &Value) -> bool {
    let amounts = amount(found).zip(amount(wanted));
    amounts.is_some_and(|(found, wanted)| (found - wanted).abs() < 0.000_999 + wanted * 1e-12)
}

fn amount(quantity: &Value) -> Option<f64> {
    quantity::amount(quantity.as_str()?)
}
