//! A request's sampler fields, which the parameter table declares.

use penstock_budget::Tally;
use penstock_policy::{Kind, Limits, PARAMETERS, Parameter, SamplingLayer, Stage};
use serde_json::{Value, json};

use super::structured::{self, Constraint, Structured};
use crate::read::{FieldError, Fields, Object, Read, ReadError, Reading, any_of, list_of};

#[derive(Default)]
pub struct Sampling {
    pub layer: SamplingLayer,
    /// The fields that could not be read. A fault does no harm where a lock overrules its field.
    pub faults: Vec<(&'static Parameter, FieldError)>,
    /// The most memory that a copy of the layer takes, as settings or as JSON.
    pub bytes: usize,
    /// The field that the grammar or schema came from, if that is not its own.
    pub constraint_source: Option<&'static str>,
    /// It may name an adapter.
    pub model: Option<String>,
    pub cache_salt: Option<String>,
    /// Options for the white space of a schema, which a later field may yet give.
    guidance: Option<Value>,
}

impl Sampling {
    /// Reads each row under those of its names that `is_read` picks.
    pub fn read(fields: &Fields, is_read: impl Fn(&str) -> bool) -> Reading<Self> {
        let mut sampling = Self::default();
        for row in PARAMETERS {
            let mut names = row.fields().filter(|name| is_read(name));
            if let Some((name, json)) = names.find_map(|name| Some((name, fields.get(name)?))) {
                let before = fields.tally.charged();
                let is_schema = row.kind() == Kind::JsonSchema;
                match if is_schema { structured::schema(json) } else { json.opaque() } {
                    Err(ReadError::Field(fault)) => sampling.refuse(row.field, fault.within(name)),
                    value => {
                        let (value, bytes) = (value?, fields.tally.charged() - before);
                        sampling.set(row.field, name, &value, bytes, fields.tally)?;
                        sampling.bytes += bytes;
                    }
                }
            }
        }
        if is_read("grammar") {
            sampling.read_structured(fields)?;
        }
        Ok(sampling)
    }

    fn read_structured(&mut self, fields: &Fields) -> Reading<()> {
        let before = fields.tally.charged();
        let Structured { constraint, guidance } = match Structured::read(fields) {
            Err(ReadError::Field(fault)) => {
                self.refuse("grammar", fault);
                return Ok(());
            }
            asked => asked?,
        };
        let bytes = fields.tally.charged() - before;
        (self.guidance, self.bytes) = (guidance, self.bytes + bytes);
        match (constraint, self.constraint_field()) {
            (Some(Constraint { path, .. }), Some(other)) => {
                self.refuse(
                    "grammar",
                    FieldError::new(path, format!("cannot be combined with {other}")),
                );
            }
            (Some(Constraint { path, row, value }), None) => {
                self.set(row, path, &value, bytes, fields.tally)?;
                self.constraint_source = Some(path);
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// The field that has asked for a grammar or a schema, with or without success.
    pub(crate) fn constraint_field(&self) -> Option<&'static str> {
        let is_asked = |row: &&str| {
            self.faults.iter().any(|(faulty, _)| faulty.field == *row)
                || *row == "grammar" && self.layer.grammar.is_some()
                || *row == "json_schema" && self.layer.json_schema.is_some()
        };
        self.constraint_source.or(["grammar", "json_schema"].into_iter().find(is_asked))
    }

    /// Call it once every field that can give a schema has been read.
    pub(crate) fn finish_schema(&mut self, tally: &Tally) -> Reading<()> {
        let schema = self.layer.json_schema.as_mut().and_then(|schema| schema.0.as_mut());
        let guided = schema.zip(self.guidance.take());
        guided.map_or(Ok(()), |(schema, guidance)| structured::guide(schema, guidance, tally))
    }

    /// Sets a row from the field `name`, whose value takes at most `bytes`.
    pub(crate) fn set(
        &mut self,
        row: &str,
        name: &str,
        value: &Value,
        bytes: usize,
        tally: &Tally,
    ) -> Reading<()> {
        // For the typed copy, or for an error that repeats the value.
        tally.make_room(2 * bytes)?;
        self.faults.retain(|(faulty, _)| faulty.field != row);
        if let Err(reason) = self.layer.read_field(by_field(row), value) {
            self.refuse(row, FieldError::new(name, reason));
        }
        Ok(())
    }

    pub(crate) fn refuse(&mut self, row: &str, fault: FieldError) {
        self.faults.push((by_field(row), fault));
    }

    pub(crate) fn schema() -> Value {
        let mut properties = Object::new();
        for row in PARAMETERS {
            properties.insert(row.field.into(), schema_of(row, row.help));
            for &alias in row.field_aliases {
                properties.insert(alias.into(), schema_of(row, &format!("As {}.", row.field)));
            }
        }
        // Chat has a switch of this name, so each route describes it.
        properties.shift_remove("logprobs");
        properties.extend(Structured::properties());
        json!({"type": "object", "properties": properties})
    }

    pub(crate) fn adapters_schema() -> Value {
        let properties =
            json!({"id": {"type": "integer", "minimum": 0}, "scale": {"type": "number"}});
        list_of(json!({"type": "object", "required": ["id", "scale"], "properties": properties}))
    }
}

fn by_field(field: &str) -> &'static Parameter {
    Parameter::by_field(field).expect("the table has this row")
}

fn schema_of(row: &Parameter, help: &str) -> Value {
    let (text, of_type) = (String::schema(), |name: &str| json!({"type": name}));
    let mut schema = match row.kind() {
        Kind::Number => of_type("number"),
        Kind::Integer | Kind::Window | Kind::Seed => of_type("integer"),
        Kind::Boolean => bool::schema(),
        Kind::Text | Kind::Grammar => text,
        Kind::Texts => json!({"type": ["array", "string"], "items": text}),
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
        Kind::JsonSchema => Object::schema(),
        Kind::Triggers => {
            let properties =
                json!({"type": {"enum": [0, 1, 2, 3]}, "value": text, "token": of_type("integer")});
            list_of(
                json!({"type": "object", "required": ["type", "value"], "properties": properties}),
            )
        }
        Kind::Adapters => Sampling::adapters_schema(),
        Kind::Tokens => list_of(of_type("integer")),
        Kind::BadWords => list_of(any_of([text, list_of(of_type("integer"))])),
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
