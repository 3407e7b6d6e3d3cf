//! Arguments as Qwen3-Coder writes them: `<parameter=KEY>`, a value on lines of its own, and
//! `</parameter>`. A string has no quotes, so only the schema tells `7` from `"7"`.

use std::collections::HashMap;

use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::schema::{Property, alternatives, objects, standing_alone};

pub const OPEN: &str = " <parameter=";
/// The first character occurs in it only once, and in no JSON value.
pub const CLOSE: &str = "\n</parameter>";
pub const END: &str = " </function>";

const TYPES: [&str; 7] = ["string", "null", "boolean", "integer", "number", "array", "object"];
/// Keywords that text without quotes is not held to.
const STRING_LIMITS: [&str; 4] = ["pattern", "format", "minLength", "maxLength"];

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub is_required: bool,
    pub form: Form,
}

/// How a value is written.
#[derive(Debug, Clone, PartialEq)]
pub enum Form {
    /// One of these strings, or any text if there are none.
    Text(Vec<String>),
    /// Any text. It is a string unless it is JSON of one of these other types.
    TextOr(Vec<&'static str>),
    /// One of these values, of which only some are strings.
    OneOf(Vec<Value>),
    /// JSON that fits this schema.
    Json(Value),
}

impl Parameter {
    /// Each set of parameters that the tool takes, with the required ones first.
    pub fn sets_of(tool: &Tool) -> Vec<Vec<Self>> {
        let root = Value::from(tool.parameters.clone());
        let objects = objects(&root);
        let form = |schema: &Value| Form::of(schema, &root, tool.strict);
        // The parser does not know which set a call is from, so a name must be read in one way.
        let mut readings = HashMap::new();
        for property in objects.iter().flatten() {
            let form = form(&property.schema);
            let first = readings.entry(property.name).or_insert_with(|| Some(form.clone()));
            first.take_if(|first| !first.reads_as(&form));
        }
        let set = |properties: &Vec<Property>| {
            let parameter = |Property { name, schema, is_required }: &Property| Self {
                name: (*name).into(),
                is_required: *is_required,
                form: match readings[name] {
                    Some(_) => form(schema),
                    None => Form::Json(standing_alone(schema, &root, tool.strict)),
                },
            };
            let mut set: Vec<_> = properties.iter().map(parameter).collect();
            set.sort_by_key(|parameter| !parameter.is_required);
            set
        };
        objects.iter().map(set).collect()
    }
}

impl Form {
    fn of(schema: &Value, root: &Value, is_strict: bool) -> Self {
        // The values that the schema lists, and the types of which it allows more.
        let (mut listed, mut open, mut is_limited) = (Vec::new(), Vec::new(), false);
        let mut is_combined = false;
        for node in alternatives(schema, root) {
            let values = node["enum"].as_array().map(Vec::as_slice);
            if let Some(values) = values.or(node.get("const").map(std::slice::from_ref)) {
                listed.extend_from_slice(values);
                continue;
            }
            is_combined |= node.get("allOf").is_some();
            is_limited |= STRING_LIMITS.iter().any(|keyword| node.get(keyword).is_some());
            for name in types_of(node) {
                match name {
                    "null" => listed.push(Value::Null),
                    "boolean" => listed.extend([json!(true), json!(false)]),
                    _ => open.push(name),
                }
            }
        }
        let all_types = listed.iter().map(type_of).chain(open.iter().copied());
        let others: Vec<_> = all_types.filter(|&name| name != "string").collect();
        let is_free = open.contains(&"string") && !is_combined && !(is_strict && is_limited);
        let is_choice = open.is_empty() && listed.iter().any(Value::is_string);
        if is_free && others.is_empty() {
            Self::Text(Vec::new())
        } else if is_free && (!is_strict || others == ["null"]) {
            Self::TextOr(others)
        } else if is_choice && others.is_empty() {
            Self::Text(listed.iter().map(spelling).collect())
        } else if is_choice {
            Self::OneOf(listed)
        } else {
            Self::Json(standing_alone(schema, root, is_strict))
        }
    }

    fn reads_as(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Text(_), Self::Text(_)) | (Self::Json(_), Self::Json(_)))
            || self == other
    }

    /// The JSON that `text` spells. It is not parsed and printed, which would round its numbers.
    pub fn read(&self, text: &str) -> String {
        // Templates show earlier calls in Python's spelling, which a model may copy.
        let spelled = [("True", "true"), ("False", "false"), ("None", "null")];
        let json =
            spelled.iter().find(|(python, _)| text == *python).map_or(text, |(_, json)| json);
        let json = serde_json::from_str(json).ok().map(serde_json::value::RawValue::get);
        let has_type = |json: &str, name: &str| match json.as_bytes()[0] {
            b'"' => false,
            b'{' => name == "object",
            b'[' => name == "array",
            b'n' => name == "null",
            b't' | b'f' => name == "boolean",
            _ => name == "number" || name == "integer" && !json.contains(['.', 'e', 'E']),
        };
        let json = json.filter(|json| match self {
            Self::Text(_) => false,
            Self::TextOr(types) => types.iter().any(|name| has_type(json, name)),
            Self::OneOf(values) => values.iter().all(|listed| listed != text),
            Self::Json(_) => true,
        });
        json.map_or_else(|| Value::from(text).to_string(), String::from)
    }
}

/// A value as it stands between its tags.
pub fn spelling(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn types_of(node: &Value) -> Vec<&'static str> {
    let is_allowed = |name: &&str| match &node["type"] {
        Value::String(only) => only == name,
        Value::Array(list) => list.iter().any(|listed| listed == name),
        _ if node.get("properties").is_some() => *name == "object",
        _ if node.get("items").is_some() => *name == "array",
        _ => true,
    };
    TYPES.into_iter().filter(is_allowed).collect()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
