//! Gives a JSON schema the meaning that it has in llama-server.

use std::collections::HashSet;

use penstock_budget::Tally;
use serde_json::{Map, Value, json};

use super::expansion::{self, Expansion};
use super::size::Size;
use crate::{SamplingError, json_size};

/// For a typical part of a schema.
const SYMBOLS_PER_NODE: usize = 5;
const MAX_REFERENCES: usize = 2000;
/// llama-server's rule. Unbounded white space lets a model pad an answer for ever.
const SPACE: &str = r" |\n{1,2}[ \t]{0,20}";

/// Keywords whose value is one schema or a list of them, and those whose value names schemas.
const NESTED: [&str; 6] =
    ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];
const NAMED: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// The two spellings of a list of items.
const TUPLE: [&str; 2] = ["prefixItems", "items"];
/// The type of a schema that has the keyword, and names none.
const IMPLIED_TYPES: [(&str, &str); 4] =
    [("properties", "object"), ("items", "array"), ("prefixItems", "array"), ("pattern", "string")];

pub(super) struct Prepared {
    pub schema: Value,
    pub size: Size,
}

/// It charges `tally` for all that the library will make of the schema, but its symbols and lexer.
pub(super) fn prepare(
    schema: &Value,
    field: &'static str,
    tally: &Tally,
) -> Result<Prepared, SamplingError> {
    let refuse = |reason| SamplingError::Grammar { field, reason };
    let largest_schema = json_size::in_memory(schema);
    tally.charge(largest_schema)?;
    let schema = adapt(schema).map_err(refuse)?;
    let Expansion { bytes, nodes, depth } = expansion::of(&schema).map_err(refuse)?;
    tally.charge(bytes)?;
    Ok(Prepared { schema, size: Size { depth, symbols: nodes * SYMBOLS_PER_NODE, largest_schema } })
}

fn adapt(schema: &Value) -> Result<Value, String> {
    let references = count_references(schema);
    if references > MAX_REFERENCES {
        return Err(format!(
            "it has {references} references, and at most {MAX_REFERENCES} are allowed"
        ));
    }
    let (mut schema, mut combines) = (schema.clone(), false);
    visit(&mut schema, &mut |node| combines |= combines_objects(node));
    // Closing one part of a combined object would rule out the properties of the other parts.
    if !combines {
        visit(&mut schema, &mut close_object);
    }
    visit(&mut schema, &mut close_tuple);
    visit(&mut schema, &mut imply_type);
    visit(&mut schema, &mut put_required_first);
    let top = schema.as_object_mut().ok_or("a schema must be a JSON object")?;
    if top.is_empty() {
        top.insert("type".into(), json!("object"));
    }
    let lenient = top.get("x-guidance").is_some_and(|options| options["lenient"] == true);
    let options = json!({
        "whitespace_pattern": SPACE,
        "coerce_one_of": true,
        "json_allow_general_unicode_escapes": true,
        "lenient": lenient,
    });
    top.insert("x-guidance".into(), options);
    Ok(schema)
}

/// A reference may point anywhere in the document, so this looks under every key.
fn count_references(value: &Value) -> usize {
    match value {
        Value::Array(list) => list.iter().map(count_references).sum(),
        Value::Object(node) => {
            usize::from(node.contains_key("$ref"))
                + node.values().map(count_references).sum::<usize>()
        }
        _ => 0,
    }
}

/// An object that lists its properties gets no others, unless it says so.
fn close_object(node: &mut Map<String, Value>) {
    let Some(Value::Object(properties)) = node.get("properties") else { return };
    let mut required = node.get("required").and_then(Value::as_array).into_iter().flatten();
    if required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name))) {
        node.entry("additionalProperties").or_insert(json!(false));
    }
}

/// An array that lists its items has all of them and no others, unless it says otherwise.
fn close_tuple(node: &mut Map<String, Value>) {
    let Some(length) = TUPLE.iter().find_map(|&key| Some(node.get(key)?.as_array()?.len())) else {
        return;
    };
    let others = ["minItems", "maxItems", "additionalItems"];
    if TUPLE.iter().chain(&others).filter(|&&key| node.contains_key(key)).count() == 1 {
        node.extend(["minItems", "maxItems"].map(|key| (key.to_owned(), json!(length))));
    }
}

fn imply_type(node: &mut Map<String, Value>) {
    if let Some((_, name)) = IMPLIED_TYPES.iter().find(|(key, _)| node.contains_key(*key)) {
        node.entry("type").or_insert(json!(name));
    }
}

fn put_required_first(node: &mut Map<String, Value>) {
    let required = node.get("required").and_then(Value::as_array).into_iter().flatten();
    let required: HashSet<_> = required.filter_map(Value::as_str).map(str::to_owned).collect();
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        let mut listed: Vec<_> = std::mem::take(properties).into_iter().collect();
        listed.sort_by_key(|(name, _)| !required.contains(name));
        properties.extend(listed);
    }
}

fn combines_objects(node: &Map<String, Value>) -> bool {
    let parts = |key| node.get(key).and_then(Value::as_array).map_or(0, Vec::len);
    let single = ["properties", "$ref", "anyOf", "oneOf"].map(|key| node.contains_key(key));
    parts("allOf") + single.into_iter().filter(|&present| present).count() > 1
}

fn visit(schema: &mut Value, action: &mut dyn FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(list) => list.iter_mut().for_each(|entry| visit(entry, action)),
        Value::Object(node) => {
            action(node);
            for (keyword, value) in node {
                match value {
                    _ if NESTED.contains(&keyword.as_str()) => visit(value, action),
                    Value::Object(named) if NAMED.contains(&keyword.as_str()) => {
                        named.values_mut().for_each(|entry| visit(entry, action));
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
