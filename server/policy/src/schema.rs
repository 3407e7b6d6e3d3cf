//! The structural schema of declared settings. It has no defaults, so that what a resource
//! leaves out stays open to the model's metadata.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::kinds::{
    MAX_COUNT, MAX_DECLARED_BIASES, MAX_DECLARED_GRAMMAR, MAX_DECLARED_MAGNITUDE,
    MAX_DECLARED_TEXT, declared_bounds,
};
use crate::layer::TWO_CONSTRAINTS;
use crate::tenant::{MAX_ADAPTERS, MAX_NAME};
use crate::{Kind, Limits, MAX_TENANTS, Parameter, SamplingLayer, Stage, Tenant};

impl JsonSchema for SamplingLayer {
    fn schema_name() -> Cow<'static, str> {
        "Sampling".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let properties: Map<_, _> =
            Parameter::in_sampling().map(|(name, row)| (name.into(), of_row(row).into())).collect();
        json_schema!({
            "type": "object",
            "description": "Sampler defaults, for requests that do not state their own.",
            "properties": properties,
            "x-kubernetes-validations": [
                {"rule": "!(has(self.grammar) && has(self.jsonSchema))", "message": TWO_CONSTRAINTS},
            ],
        })
    }
}

/// The schema of `reversePrompts`, for `#[schemars(schema_with = "...")]`.
pub fn reverse_prompts_schema(_: &mut SchemaGenerator) -> Schema {
    of_row(Parameter::reverse_prompts())
}

/// The schema of `tenants`, for `#[schemars(schema_with = "...")]`.
pub fn tenants_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "description": "Callers with keys, settings and limits of their own.",
        "items": Tenant::json_schema(generator),
        "maxItems": MAX_TENANTS,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    })
}

impl JsonSchema for Tenant {
    fn schema_name() -> Cow<'static, str> {
        "Tenant".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let described = |mut schema: Schema, help: &str| {
            schema.insert("description".into(), help.into());
            schema
        };
        let limit = |help: &str| {
            json!({
                "type": "integer", "format": "int64", "minimum": 1, "maximum": MAX_COUNT as i64,
                // Or the API server would drop a blank value, and leave no limit.
                "nullable": true,
                "description": help,
            })
        };
        let names: Vec<_> = Parameter::declarable().map(|(name, _)| name).collect();
        let longest = names.iter().map(|name| name.len()).max();
        json_schema!({
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {
                    "type": "string", "maxLength": MAX_NAME,
                    "pattern": "^[A-Za-z0-9][-._A-Za-z0-9]*$",
                    "description": "Names the Secret's entry that holds the tenant's keys, and \
                                    labels its metrics.",
                },
                "sampling": described(
                    SamplingLayer::json_schema(generator),
                    "The tenant's sampler defaults. A setting that is absent is the service's.",
                ),
                "reversePrompts": described(
                    reverse_prompts_schema(generator),
                    "Texts that end generation, in place of the service's.",
                ),
                "locked": {
                    "type": "array", "maxItems": names.len(), "x-kubernetes-list-type": "set",
                    "items": {"type": "string", "enum": names, "maxLength": longest},
                    "description": "Settings that a request cannot change, directly or through \
                                    another field. Locked reversePrompts add to a request's stops.",
                },
                "adapters": {
                    "type": "array", "maxItems": MAX_ADAPTERS, "x-kubernetes-list-type": "set",
                    "items": {
                        "type": "integer", "format": "int64", "minimum": 0,
                        "maximum": MAX_COUNT as i64,
                    },
                    "description": "The ids of the LoRA adapters that the tenant may use. When \
                                    absent, those that apply when its request names none.",
                },
                "limits": {
                    "type": "object",
                    "description": "What the tenant may use. Whatever is absent has no limit.",
                    "properties": {
                        "maxTokens": limit("The most tokens in one answer, which ends there."),
                        "concurrentRequests":
                            limit("The most requests at once. One more gets 429."),
                        "tokensPerMinute":
                            limit("Prompt and generated tokens. Past it, requests get 429."),
                    },
                },
            },
        })
    }
}

fn of_row(row: &Parameter) -> Schema {
    let (low, high) = declared_bounds(row);
    let mut help = row.help.to_owned();
    let mut schema = match row.kind() {
        Kind::Number => json_schema!({"type": "number", "minimum": low, "maximum": high}),
        Kind::Integer | Kind::Window | Kind::Seed => json_schema!({
            "type": "integer", "format": "int64", "minimum": low as i64, "maximum": high as i64,
        }),
        Kind::Boolean => json_schema!({"type": "boolean"}),
        Kind::Texts => json_schema!({"type": "array", "items": text(MAX_DECLARED_TEXT)}),
        Kind::Chain => {
            let names: Vec<_> = Stage::all().map(Stage::name).collect();
            let longest = names.iter().map(|name| name.len()).max();
            json_schema!({
                "type": "array", "items": {"type": "string", "enum": names, "maxLength": longest},
            })
        }
        Kind::LogitBias => {
            json_schema!({"type": "array", "items": bias(), "maxItems": MAX_DECLARED_BIASES})
        }
        Kind::Adapters => json_schema!({
            "type": "array", "items": adapter(), "minItems": 1,
            "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"],
        }),
        Kind::Grammar => text(MAX_DECLARED_GRAMMAR),
        Kind::JsonSchema => {
            help.push_str(" Give it as JSON text, which keeps the order of its properties.");
            text(MAX_DECLARED_GRAMMAR)
        }
        Kind::Triggers | Kind::Text | Kind::Tokens | Kind::BadWords => {
            unreachable!("only a request sets these")
        }
    };
    match row.limits {
        Limits::Items(most) => schema.insert("maxItems".into(), most.into()),
        Limits::Positive => schema.insert("exclusiveMinimum".into(), true.into()),
        _ => None,
    };
    schema.insert("description".into(), help.into());
    schema
}

fn text(longest: usize) -> Schema {
    json_schema!({"type": "string", "minLength": 1, "maxLength": longest})
}

fn adapter() -> Value {
    json!({
        "type": "object",
        "required": ["id", "scale"],
        "properties": {
            "id": {
                "type": "integer", "format": "int64", "minimum": 0, "maximum": MAX_COUNT as i64,
                "description": "The adapter's place among those that the server loaded, from 0.",
            },
            "scale": {
                "type": "number",
                "minimum": -MAX_DECLARED_MAGNITUDE, "maximum": MAX_DECLARED_MAGNITUDE,
                "description": "1 is the adapter as it was trained, and 0 is off.",
            },
        },
    })
}

fn bias() -> Value {
    let mut text = text(MAX_DECLARED_TEXT);
    text.insert("description".into(), "A text, each of whose tokens gets the bias.".into());
    json!({
        "type": "object",
        "properties": {
            "token": {
                "type": "integer", "format": "int64", "minimum": 0, "maximum": MAX_COUNT as i64,
                "description": "A token's id.",
            },
            "text": text,
            "bias": {
                "type": "number",
                "minimum": -MAX_DECLARED_MAGNITUDE, "maximum": MAX_DECLARED_MAGNITUDE,
                "description": "The amount to add to the logit.",
            },
            "ban": {
                "type": "boolean",
                "description": "True, in place of a bias, to rule the tokens out.",
            },
        },
        "x-kubernetes-validations": [
            {"rule": "has(self.token) != has(self.text)", "message": "give either token or text"},
            {
                "rule": "has(self.ban) ? self.ban && !has(self.bias) : has(self.bias)",
                "message": "give either bias or \"ban: true\"",
            },
        ],
    })
}
