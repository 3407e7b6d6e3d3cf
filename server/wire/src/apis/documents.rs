//! What is ranked: texts, and objects whose fields hold text.

use serde_json::{Value, json};

use crate::read::{Fields, Json, Kind, Object, Read, Reading, excerpt, insert, one_of, refuse};
use crate::request::{Document, refuse_media};

const TEXT: &str = "text";
/// Each is looked up in every document.
const MAX_RANK_FIELDS: usize = 64;

/// An object has no text until [`choose_texts`] gives it one.
impl Read for Document {
    fn read(json: Json) -> Reading<Self> {
        match json.kind() {
            Kind::String => Ok(Self { text: String::read(json)?, object: None }),
            Kind::Object => {
                refuse_media(&json.fields()?)?;
                Ok(Self { text: String::new(), object: Some(Object::read(json)?) })
            }
            _ => json.wrong_type("a string or an object"),
        }
    }

    fn schema() -> Value {
        let object = json!({"type": "object", "properties": {TEXT: String::schema()}});
        json!({"anyOf": [String::schema(), object]})
    }
}

/// The text of an object is the values of `rank_fields`, a line each, or else its `text`.
pub fn choose_texts(
    fields: &Fields,
    name_of: impl Fn(usize) -> String,
    documents: &mut [Document],
    rank_fields: &[String],
) -> Reading<()> {
    if rank_fields.len() > MAX_RANK_FIELDS {
        return refuse("rank_fields", format!("may have {MAX_RANK_FIELDS} entries at most"));
    }
    let mut names: Vec<_> = rank_fields.iter().map(String::as_str).collect();
    names.extend(names.is_empty().then_some(TEXT));
    for (index, Document { text, object }) in documents.iter_mut().enumerate() {
        let Some(object) = object else { continue };
        *text = text_of(fields, object, &names).map_err(|error| error.within(&name_of(index)))?;
        // Cohere's clients expect it in every document that is returned.
        if !object.get(TEXT).is_some_and(Value::is_string) {
            fields.tally.charge(text.len())?;
            insert(fields.tally, object, TEXT, text.as_str().into())?;
        }
    }
    Ok(())
}

fn text_of(fields: &Fields, object: &Object, names: &[&str]) -> Reading<String> {
    let values = names.iter().filter_map(|name| object.get(*name));
    let mut text = None;
    for value in values {
        add_lines(fields, value, &mut text)?;
    }
    let lacking = || {
        let names: Vec<_> = names.iter().map(|name| excerpt(name)).collect();
        refuse("", format!("has no text in {}; name its fields in rank_fields", one_of(&names)))
    };
    text.map_or_else(lacking, Ok)
}

fn add_lines(fields: &Fields, value: &Value, text: &mut Option<String>) -> Reading<()> {
    let mut add = |line: &str| {
        // For a text that grows by doubling.
        fields.tally.charge(3 * (line.len() + 1))?;
        match text {
            Some(text) => text.extend(["\n", line]),
            None => *text = Some(line.into()),
        }
        Ok(())
    };
    match value {
        Value::Null => Ok(()),
        Value::String(line) => add(line),
        Value::Bool(_) | Value::Number(_) => add(&value.to_string()),
        Value::Array(items) => items.iter().try_for_each(|item| add_lines(fields, item, text)),
        Value::Object(inner) => inner.values().try_for_each(|item| add_lines(fields, item, text)),
    }
}
