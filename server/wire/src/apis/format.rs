//! `response_format`, and how an API's own spelling of a schema joins the sampler's fields.

use penstock_budget::Tally;
use serde_json::{Value, json};

use super::parts::required;
use crate::read::{Deferred, FieldError, Json, Object, Read, Reading, object, words};
use crate::request::Sampling;

words! {
    pub enum FormatKind { Text = "text", JsonObject = "json_object", JsonSchema = "json_schema", }
    else |word, known| format!("must be {known}, but is {word:?}")
}

object! {
    struct Format {
        kind as "type": Option<FormatKind>,
        schema: Option<Value>,
        json_schema: Option<NamedSchema>,
    }
}

object! {
    struct NamedSchema {
        schema: Value,
    }
}

object! {
    /// A format with its schema beside its type.
    pub struct FlatFormat {
        kind as "type": FormatKind,
        schema: Option<Object>,
    }
}

/// The schema that `response_format` asks for.
pub struct ResponseFormat(Option<Value>);

/// The inner one is absent if plain text is asked for.
pub type AskedSchema = Result<Option<Value>, FieldError>;

impl FlatFormat {
    /// The schema that it asks for.
    pub fn into_schema(self) -> Reading<Option<Value>> {
        match (self.kind, self.schema) {
            (FormatKind::Text, _) => Ok(None),
            (FormatKind::JsonObject, _) => Ok(Some(any_object())),
            (FormatKind::JsonSchema, schema) => Ok(Some(required(schema, "schema")?.into())),
        }
    }
}

pub fn asked_by(Deferred(format): Deferred<ResponseFormat>) -> AskedSchema {
    format.map(|format| format.0).map_err(|fault| fault.within("response_format"))
}

/// `bytes` is the most that the schema takes.
pub fn apply(
    schema: AskedSchema,
    sampling: &mut Sampling,
    bytes: usize,
    tally: &Tally,
) -> Reading<()> {
    match schema {
        Ok(Some(_)) if sampling.layer.grammar.is_some() => {
            let conflict = FieldError::new("response_format", "cannot be combined with grammar");
            sampling.refuse("grammar", conflict);
        }
        Ok(Some(schema)) => {
            sampling.set("json_schema", "json_schema", &schema, bytes, tally)?;
            sampling.bytes += bytes;
        }
        Err(fault) => sampling.refuse("json_schema", fault),
        Ok(None) => {}
    }
    Ok(())
}

fn any_object() -> Value {
    json!({"type": "object"})
}

impl Read for ResponseFormat {
    fn read(json: Json) -> Reading<Self> {
        let Format { kind, schema, json_schema } = Format::read(json)?;
        Ok(Self(match kind {
            None | Some(FormatKind::Text) => None,
            Some(FormatKind::JsonObject) => {
                Some(schema.filter(|schema| *schema != json!({})).unwrap_or_else(any_object))
            }
            Some(FormatKind::JsonSchema) => {
                Some(required(json_schema, "json_schema.schema")?.schema)
            }
        }))
    }

    fn schema() -> Value {
        let mut schema = Format::schema();
        schema["properties"]["json_schema"]["properties"]["schema"] = Object::schema();
        schema
    }
}
