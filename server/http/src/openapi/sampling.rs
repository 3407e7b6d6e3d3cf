//! The parameter table, as the fields of a request.

use penstock_policy::{Kind, Limits, PARAMETERS, Parameter, Stage};
use serde_json::{Map, Value, json};

use super::requests::{any_of, list, named, object, of_type};

pub fn schema() -> Value {
    let mut properties = Map::new();
    for row in PARAMETERS {
        properties.insert(row.field.into(), of_row(row, row.help));
        for &alias in row.field_aliases {
            properties.insert(alias.into(), of_row(row, &format!("As {}.", row.field)));
        }
    }
    // Chat has a switch of this name, so each route describes it.
    properties.shift_remove("logprobs");
    object(&[], properties.into())
}

fn of_row(row: &Parameter, help: &str) -> Value {
    let text = || of_type("string");
    let mut schema = match row.kind() {
        Kind::Number => of_type("number"),
        Kind::Integer | Kind::Window | Kind::Seed => of_type("integer"),
        Kind::Boolean => of_type("boolean"),
        Kind::Text | Kind::Grammar => text(),
        Kind::Texts => json!({"type": ["array", "string"], "items": text()}),
        Kind::Chain => {
            let names: Vec<_> = Stage::all().map(Stage::name).collect();
            json!({"type": ["array", "string"], "items": {"enum": names}})
        }
        Kind::LogitBias => {
            let bias = any_of([of_type("number"), json!({"const": false})]);
            let target = json!({"type": ["integer", "string"]});
            let pair = json!({"type": "array", "prefixItems": [target, bias], "minItems": 2});
            json!({"type": ["array", "object"], "items": pair, "additionalProperties": bias})
        }
        Kind::JsonSchema => of_type("object"),
        Kind::Triggers => list(object(
            &["type", "value"],
            json!({"type": {"enum": [0, 1, 2, 3]}, "value": text(), "token": of_type("integer")}),
        )),
        Kind::Adapters => named("Adapters"),
    };
    // A value past any other limit is moved, and so is valid.
    match row.limits {
        Limits::Refuse(low, high) => {
            (schema["minimum"], schema["maximum"]) = (low.into(), high.into());
        }
        Limits::Positive => schema["exclusiveMinimum"] = 0.into(),
        Limits::Items(most) => schema["maxItems"] = most.into(),
        _ => {}
    }
    schema["description"] = help.into();
    schema
}
