//! What a parameter's schema says of its types, behind references and combinations.

use penstock_policy::numerals;
use serde_json::Value;

use crate::schema::{choices, list, target};

const TYPES: [&str; 7] = ["string", "null", "boolean", "integer", "number", "array", "object"];
const STRING: u8 = 1;
const NULL: u8 = 2;
const INTEGER: u8 = 8;
const NUMBER: u8 = 16;
const CONTAINERS: u8 = 96;
const EVERY_TYPE: u8 = 127;
/// Keywords that can rule a string out.
const STRING_LIMITS: [&str; 8] =
    ["enum", "const", "pattern", "format", "minLength", "maxLength", "not", "if"];
const MAX_DEPTH: usize = 32;
/// Of one parameter. Listed strings that are also JSON are rare, and short.
const MAX_LOOKALIKES: usize = 8;

pub struct Outline<'a> {
    /// A bit for each of [`TYPES`].
    types: u8,
    /// Whether it allows strings that it does not list.
    pub has_open_strings: bool,
    pub limits_strings: bool,
    /// The strings that it lists and that could be read as another value.
    pub lookalikes: Vec<&'a Value>,
}

impl<'a> Outline<'a> {
    /// Of a value that fits all of `schemas`. Each of `steps` lets it look at one part.
    pub fn of(schemas: &[&'a Value], root: &'a Value, steps: &mut usize) -> Self {
        let each = schemas.iter().map(|schema| Self::read(schema, root, MAX_DEPTH, steps));
        each.fold(Self::with(EVERY_TYPE), Self::and)
    }

    pub fn has_strings(&self) -> bool {
        self.types & STRING != 0
    }

    pub fn has_containers(&self) -> bool {
        self.types & CONTAINERS != 0
    }

    /// The types other than `string`.
    pub fn others(&self) -> Vec<&'static str> {
        (1..TYPES.len()).filter(|bit| self.types >> bit & 1 == 1).map(|bit| TYPES[bit]).collect()
    }

    fn with(types: u8) -> Self {
        let has_open_strings = types & STRING != 0;
        Self { types, has_open_strings, limits_strings: false, lookalikes: Vec::new() }
    }

    fn read(node: &'a Value, root: &'a Value, depth: usize, steps: &mut usize) -> Self {
        let listed = node.get("const").map_or(list(node, "enum"), std::slice::from_ref);
        let Some(left) =
            steps.checked_sub(1 + listed.len() + list(node, "type").len()).filter(|_| depth > 0)
        else {
            return Self::with(if node["type"].is_string() { own_types(node) } else { EVERY_TYPE });
        };
        *steps = left;
        let limits_strings = STRING_LIMITS.iter().any(|keyword| !node[keyword].is_null());
        let mut outline = Self { limits_strings, ..Self::with(own_types(node)) };
        if !listed.is_empty() {
            let types = listed.iter().fold(0, |types, value| types | type_of(value));
            let lookalikes = listed.iter().filter(|it| it.as_str().is_some_and(is_lookalike));
            let lookalikes = lookalikes.take(MAX_LOOKALIKES).collect();
            outline =
                outline.and(Self { types, has_open_strings: false, limits_strings, lookalikes });
        }
        let most = *steps;
        let mut inner = |part| Self::read(part, root, depth - 1, steps);
        let all = list(node, "allOf").iter().chain(target(node, root)).take(most);
        outline = all.map(&mut inner).fold(outline, Self::and);
        let either = choices(node).iter().take(most).map(inner).reduce(Self::or);
        outline = either.into_iter().fold(outline, Self::and);
        if node["nullable"] == true { outline.or(Self::with(NULL)) } else { outline }
    }

    /// Where they contradict each other, the first prevails.
    fn and(self, other: Self) -> Self {
        match self.types & other.types {
            0 => Self { limits_strings: true, ..self },
            types => Self {
                types,
                has_open_strings: self.has_open_strings && other.has_open_strings,
                ..self.or(other)
            },
        }
    }

    fn or(mut self, other: Self) -> Self {
        self.types |= other.types;
        self.has_open_strings |= other.has_open_strings;
        self.limits_strings |= other.limits_strings;
        self.lookalikes.extend(other.lookalikes);
        self.lookalikes.truncate(MAX_LOOKALIKES);
        self
    }
}

fn is_lookalike(text: &str) -> bool {
    let words = ["null", "true", "false", "None", "True", "False"];
    text.len() < 24 && (words.contains(&text) || text.parse::<serde_json::Number>().is_ok())
}

fn named(name: &str) -> u8 {
    let bit = TYPES.iter().position(|known| known.eq_ignore_ascii_case(name));
    bit.map_or(EVERY_TYPE, |bit| if 1 << bit == NUMBER { NUMBER | INTEGER } else { 1 << bit })
}

fn own_types(node: &Value) -> u8 {
    match &node["type"] {
        Value::String(name) => named(name),
        Value::Array(names) if !names.is_empty() => {
            names.iter().fold(0, |types, name| types | name.as_str().map_or(NULL, named))
        }
        _ if !node["properties"].is_null() => named("object"),
        _ if !node["items"].is_null() || !node["prefixItems"].is_null() => named("array"),
        _ if !node["pattern"].is_null() => STRING,
        _ => EVERY_TYPE,
    }
}

fn type_of(value: &Value) -> u8 {
    named(match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) if numerals::of(value).is_some() => "number",
        Value::Object(_) => "object",
    })
}
