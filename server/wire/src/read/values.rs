//! The types that a field can have. Each knows how it is read, and its JSON schema.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::error::{FieldError, ReadError, Reading, refuse};
use super::json::{BLOCK_BYTES, Fields, Json, Kind};
use super::opaque::Object;

pub trait Read: Sized {
    fn read(json: Json) -> Reading<Self>;

    fn schema() -> Value;

    /// Its value where the field is absent or null. With none, the field is required.
    fn absent() -> Option<Self> {
        None
    }

    /// Reads the first of `names` that is given.
    fn field(fields: &Fields, names: &[&str]) -> Reading<Self> {
        match names.iter().find_map(|name| Some((name, fields.get(name)?))) {
            Some((name, json)) => json.named(name, Self::read),
            None => Self::absent().map_or_else(|| refuse(names[0], "is required"), Ok),
        }
    }
}

/// Some of an object's fields. Several such types may read one object.
pub trait FromFields: Sized {
    fn from_fields(fields: &Fields) -> Reading<Self>;
}

pub fn list_of(items: Value) -> Value {
    Value::from_iter([("type", "array".into()), ("items", items)])
}

/// For one of the document's named schemas.
pub fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

pub fn any_of(choices: impl Into<Value>) -> Value {
    json!({"anyOf": choices.into()})
}

/// `a, b or c`.
pub fn one_of(words: &[&str]) -> String {
    match words {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        _ => words.concat(),
    }
}

/// From each field's names, help, schema and whether it is required.
pub fn object_schema(fields: Vec<(&[&str], &str, Value, bool)>) -> Value {
    let (mut required, mut properties) = (Vec::new(), Object::new());
    for (names, help, mut schema, is_required) in fields {
        if !help.is_empty() {
            schema["description"] = help.trim().into();
        }
        required.extend(is_required.then_some(names[0]));
        properties.extend(names.iter().map(|&name| (name.into(), schema.clone())));
    }
    json!({"type": "object", "required": required, "properties": properties})
}

impl<T: Read> Read for Option<T> {
    fn read(json: Json) -> Reading<Self> {
        T::read(json).map(Some)
    }

    fn schema() -> Value {
        T::schema()
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<T: Read> Read for Vec<T> {
    fn read(json: Json) -> Reading<Self> {
        let mut list = Vec::new();
        json.each(|item| Ok(json.push(&mut list, T::read(item)?)?))?;
        Ok(list)
    }

    fn schema() -> Value {
        list_of(T::schema())
    }
}

/// A switch that is off unless it is given. `Option<bool>` tells the two apart.
impl Read for bool {
    fn read(json: Json) -> Reading<Self> {
        match json.kind() {
            Kind::Boolean => Ok(json.text == "true"),
            _ => json.wrong_type("a boolean"),
        }
    }

    fn schema() -> Value {
        json!({"type": "boolean"})
    }

    fn absent() -> Option<Self> {
        Some(false)
    }
}

impl Read for String {
    fn read(json: Json) -> Reading<Self> {
        let text = json.string()?;
        if let Cow::Borrowed(text) = text {
            json.tally.charge(text.len() + BLOCK_BYTES)?;
        }
        Ok(text.into_owned())
    }

    fn schema() -> Value {
        json!({"type": "string"})
    }
}

impl Read for Value {
    fn read(json: Json) -> Reading<Self> {
        json.opaque()
    }

    fn schema() -> Value {
        json!({})
    }
}

impl Read for Object {
    fn read(json: Json) -> Reading<Self> {
        match json.opaque()? {
            Value::Object(object) => Ok(object),
            _ => json.wrong_type("an object"),
        }
    }

    fn schema() -> Value {
        json!({"type": "object"})
    }
}

/// A whole number whose upper limit depends on the server. Fractions truncate, and booleans count
/// as 0 or 1.
#[derive(Clone, Copy)]
pub struct Bounded<const MIN: i32>(i64);

impl<const MIN: i32> Bounded<MIN> {
    pub fn up_to(self, field: &str, max: usize) -> Reading<i32> {
        let Self(value) = self;
        if (i64::from(MIN)..=max as i64).contains(&value) {
            return Ok(value as i32);
        }
        refuse(field, format!("Value must be between {MIN} <= value <= {max}, but got {value}"))
    }
}

impl<const MIN: i32> Read for Bounded<MIN> {
    fn read(json: Json) -> Reading<Self> {
        let whole = || json.text.parse().ok();
        let fraction = || json.text.parse::<f64>().ok().map(|number| number as i64);
        match json.kind() {
            Kind::Boolean => Ok(Self(bool::read(json)?.into())),
            _ => whole()
                .or_else(fraction)
                .map_or_else(|| json.wrong_type("a number"), |n| Ok(Self(n))),
        }
    }

    fn schema() -> Value {
        json!({"type": "integer", "minimum": MIN, "maximum": i32::MAX})
    }
}

#[derive(Clone, Copy)]
pub struct AtLeast<const MIN: i32>(pub i32);

impl<const MIN: i32> AtLeast<MIN> {
    /// Absent if it is negative.
    pub fn count(self) -> Option<usize> {
        self.0.try_into().ok()
    }
}

impl<const MIN: i32> Read for AtLeast<MIN> {
    fn read(json: Json) -> Reading<Self> {
        let Bounded(value) = Bounded::<MIN>::read(json)?;
        // Clients send their own largest number for "no limit".
        Bounded::<MIN>(value.min(i32::MAX.into())).up_to("", i32::MAX as usize).map(Self)
    }

    fn schema() -> Value {
        Bounded::<MIN>::schema()
    }
}

/// A string in a short form of something, or else its long form.
pub enum Either<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<Short: Read, Long: Read> Read for Either<Short, Long> {
    fn read(json: Json) -> Reading<Self> {
        match json.kind() {
            Kind::String => Short::read(json).map(Self::Short),
            _ => Long::read(json).map(Self::Long),
        }
    }

    fn schema() -> Value {
        any_of([Short::schema(), Long::schema()])
    }
}

/// A field whose fault counts only if no lock overrules the field.
pub struct Deferred<T>(pub Result<T, FieldError>);

impl<T: Read> Read for Deferred<T> {
    fn read(json: Json) -> Reading<Self> {
        match T::read(json) {
            Err(ReadError::Field(fault)) => Ok(Self(Err(fault))),
            outcome => outcome.map(|value| Self(Ok(value))),
        }
    }

    fn schema() -> Value {
        T::schema()
    }
}

/// Text that is accepted, and not looked at.
pub struct Ignored;

impl Read for Ignored {
    fn read(_: Json) -> Reading<Self> {
        Ok(Self)
    }

    fn schema() -> Value {
        String::schema()
    }

    fn absent() -> Option<Self> {
        Some(Self)
    }
}
