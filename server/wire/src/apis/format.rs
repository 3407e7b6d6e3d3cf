//! `response_format`, and how an API's own spelling of a schema joins the sampler's fields.

use penstock_budget::Tally;
use serde_json::Value;

use crate::read::{
    Deferred, FieldError, Fields, FromFields, Json, Kind, Object, Read, Reading, object, refuse,
    words,
};
use crate::request::Sampling;
use crate::request::structured::{self, any_object};

words! {
    pub enum FormatKind { Text = "text", JsonObject = "json_object", JsonSchema = "json_schema", }
    else |word, known| format!("must be {known}, but is {word:?}")
}

object! {
    struct Format {
        kind as "type": Option<FormatKind>,
        schema: Option<Schema>,
        json_schema: Option<NamedSchema>,
    }
}

object! {
    /// A format with its schema beside its type.
    pub struct FlatFormat {
        kind as "type": FormatKind,
        schema: Option<BareSchema>,
    }
}

object! {
    pub struct Formatted {
        response_format: Option<Deferred<ResponseFormat>>,
    }
}

struct Schema(Value);

/// An object that is the schema itself.
pub struct BareSchema(Value);

/// Absent if it has only a name.
struct NamedSchema(Option<Value>);

/// The schema that `response_format` asks for.
pub struct ResponseFormat(Option<Value>);

/// The inner one is absent if plain text is asked for, and null if another field must have the schema.
pub type AskedSchema = Result<Option<Value>, FieldError>;

impl FlatFormat {
    /// The schema that it asks for.
    pub fn into_schema(self) -> Reading<Option<Value>> {
        match (self.kind, self.schema) {
            (FormatKind::Text, _) => Ok(None),
            (_, Some(schema)) => Ok(Some(schema.0)),
            (FormatKind::JsonObject, None) => Ok(Some(any_object())),
            (FormatKind::JsonSchema, None) => refuse("schema", "is required"),
        }
    }
}

pub fn asked_by(Deferred(format): Deferred<ResponseFormat>) -> AskedSchema {
    format.map(|format| format.0).map_err(|fault| fault.within("response_format"))
}

/// For a route that has no other way to ask for a format.
pub fn read(fields: &Fields, sampling: &mut Sampling) -> Reading<()> {
    let before = fields.tally.charged();
    let Some(format) = Formatted::from_fields(fields)?.response_format else { return Ok(()) };
    apply(asked_by(format), sampling, fields.tally.charged() - before, fields.tally)
}

/// A format that only asks for JSON leaves the schema of another field in force. `bytes` is the most
/// that the schema takes.
pub fn apply(
    schema: AskedSchema,
    sampling: &mut Sampling,
    bytes: usize,
    tally: &Tally,
) -> Reading<()> {
    let schema = match schema {
        Ok(Some(schema)) => schema,
        Ok(None) => return Ok(()),
        Err(fault) => {
            sampling.refuse("json_schema", fault);
            return Ok(());
        }
    };
    let is_vague = schema.is_null()
        || schema == any_object()
        || schema.as_object().is_some_and(Object::is_empty);
    let given = sampling.layer.json_schema.as_ref().and_then(|given| given.0.as_ref());
    let agrees = sampling.layer.grammar.is_none() && (is_vague || given == Some(&schema));
    match sampling.constraint_field() {
        Some(_) if agrees => {}
        None if schema.is_null() => {
            let fault = FieldError::new("response_format.json_schema.schema", "is required");
            sampling.refuse("json_schema", fault);
        }
        // As in llama-server, it replaces the sampler's own.
        None | Some("json_schema") if sampling.layer.grammar.is_none() => {
            sampling.set("json_schema", "json_schema", &schema, bytes, tally)?;
            sampling.bytes += bytes;
        }
        other => {
            let problem = format!("cannot be combined with {}", other.unwrap_or("grammar"));
            sampling.refuse("grammar", FieldError::new("response_format", problem));
        }
    }
    Ok(())
}

impl Read for ResponseFormat {
    fn read(json: Json) -> Reading<Self> {
        let Format { kind, schema, json_schema } = Format::read(json)?;
        let mut given = [json_schema.and_then(|it| it.0), schema.map(|it| it.0)];
        if kind == Some(FormatKind::JsonObject) {
            given.reverse();
        }
        let says_nothing = |schema: &Value| schema.as_object().is_some_and(Object::is_empty);
        let schema = given.into_iter().flatten().min_by_key(says_nothing);
        Ok(Self(match kind {
            None => schema,
            Some(FormatKind::Text) => None,
            Some(FormatKind::JsonObject) => Some(schema.unwrap_or_else(any_object)),
            Some(FormatKind::JsonSchema) => Some(schema.unwrap_or_default()),
        }))
    }

    fn schema() -> Value {
        Format::schema()
    }
}

impl Read for Schema {
    fn read(json: Json) -> Reading<Self> {
        structured::schema(json).map(Self)
    }

    fn schema() -> Value {
        Object::schema()
    }
}

impl Read for BareSchema {
    fn read(json: Json) -> Reading<Self> {
        if json.kind() == Kind::Object {
            json.exact().map(Self)
        } else {
            json.wrong_type("an object")
        }
    }

    fn schema() -> Value {
        Object::schema()
    }
}

impl Read for NamedSchema {
    fn read(json: Json) -> Reading<Self> {
        if json.kind() != Kind::Object {
            return Schema::read(json).map(|schema| Self(Some(schema.0)));
        }
        let fields = json.fields()?;
        let is_label = |(key, _)| ["name", "description", "strict", "schema"].contains(&key);
        let schema = match fields.get("schema") {
            Some(inner) => Some(Schema::read(inner).map_err(|error| error.within("schema"))?.0),
            None if fields.iter().all(is_label) => None,
            // Some clients leave out the wrapper.
            None => Some(json.exact()?),
        };
        Ok(Self(schema))
    }

    fn schema() -> Value {
        serde_json::json!({"type": "object", "properties": {"schema": Object::schema()}})
    }
}
