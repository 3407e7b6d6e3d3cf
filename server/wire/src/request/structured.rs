//! The constraints of vLLM and `SGLang`, which become the sampler's grammar or schema.

use penstock_policy::Gbnf;
use serde_json::{Value, json};

use crate::read::{
    Fields, Json, Kind, Object, Read, ReadError, Reading, any_of, excerpt, insert, one_of, refuse,
};

const NESTED: &str = "structured_outputs";

#[derive(Clone, Copy)]
enum Form {
    Schema,
    AnyObject,
    Regex,
    Choice,
    Grammar,
}

/// Each constraint by its path. Those within `structured_outputs` come first.
const CONSTRAINTS: [(&str, Form); 12] = [
    ("structured_outputs.json", Form::Schema),
    ("structured_outputs.json_object", Form::AnyObject),
    ("structured_outputs.regex", Form::Regex),
    ("structured_outputs.choice", Form::Choice),
    ("structured_outputs.grammar", Form::Grammar),
    ("guided_json", Form::Schema),
    ("guided_json_object", Form::AnyObject),
    ("guided_regex", Form::Regex),
    ("guided_choice", Form::Choice),
    ("guided_grammar", Form::Grammar),
    ("regex", Form::Regex),
    ("ebnf", Form::Grammar),
];
const SPACE_PATTERNS: [&str; 2] =
    ["structured_outputs.whitespace_pattern", "guided_whitespace_pattern"];
const NO_SPACE: &str = "structured_outputs.disable_any_whitespace";
/// An object that lists its properties gets no others anyway, and there is one back end.
const ALREADY_SO: [&str; 2] =
    ["structured_outputs.disable_additional_properties", "structured_outputs.disable_fallback"];

/// The sampler's field that a constraint sets, and the value that a request would give it.
pub struct Constraint {
    /// The field that it was asked by.
    pub path: &'static str,
    pub row: &'static str,
    pub value: Value,
}

#[derive(Default)]
pub struct Structured {
    pub constraint: Option<Constraint>,
    /// The options for a schema's white space, whichever field has the schema.
    pub guidance: Option<Value>,
}

impl Structured {
    pub fn read(fields: &Fields) -> Reading<Self> {
        let nested = fields.get(NESTED).map(Json::fields).transpose();
        let nested = nested.map_err(|error| error.within(NESTED))?;
        nested.as_ref().map(check_keys).transpose()?;
        let get = |path: &str| match key_within(path) {
            Some(key) => nested.as_ref()?.get(key),
            None => fields.get(path),
        };
        let mut asked = Self::default();
        for (path, form) in CONSTRAINTS {
            let value = get(path).map(|json| form.read(json)).transpose();
            let Some((row, value)) = value.map_err(|error| error.within(path))?.flatten() else {
                continue;
            };
            if let Some(other) = asked.constraint.replace(Constraint { path, row, value }) {
                return refuse(path, format!("cannot be combined with {}", other.path));
            }
        }
        for path in SPACE_PATTERNS {
            let pattern = get(path).map(String::read).transpose().map_err(|it| it.within(path))?;
            let guidance = pattern.map(|text| Value::from_iter([("whitespace_pattern", text)]));
            asked.guidance = asked.guidance.or(guidance);
        }
        if get(NO_SPACE).map_or(Ok(false), bool::read).map_err(|it| it.within(NO_SPACE))? {
            asked.guidance = Some(json!({"whitespace_flexible": false}));
        }
        Ok(asked)
    }

    pub fn properties() -> Object {
        let (mut flat, mut nested) = (Object::new(), Object::new());
        for (path, schema) in paths() {
            match key_within(path) {
                Some(key) => nested.insert(key.into(), schema),
                None => flat.insert(path.into(), schema),
            };
        }
        let description = "One constraint on the answer, as in vLLM.";
        let schema = json!({"type": "object", "properties": nested, "description": description});
        flat.insert(NESTED.into(), schema);
        flat
    }
}

impl Form {
    /// The sampler's field and its value, unless this asks for nothing.
    fn read(self, json: Json) -> Reading<Option<(&'static str, Value)>> {
        if json.text == r#""""# {
            return Ok(None);
        }
        let grammar = |write: &dyn Fn() -> Gbnf| {
            // Escapes may lengthen it, and it is copied as it is put together.
            json.tally.charge(3 * json.text.len())?;
            json.tally.make_room(24 * json.text.len())?;
            Ok(Some(("grammar", write().0.into())))
        };
        match self {
            Self::Schema => Ok(Some(("json_schema", schema(json)?))),
            Self::AnyObject => Ok(bool::read(json)?.then(|| ("json_schema", any_object()))),
            Self::Regex => json.string().and_then(|text| grammar(&|| Gbnf::regex(&text))),
            Self::Grammar => json.string().and_then(|text| grammar(&|| Gbnf::gbnf_or_lark(&text))),
            Self::Choice => match Vec::<String>::read(json)? {
                choices if choices.is_empty() => refuse("", "is empty; list at least one text"),
                choices => grammar(&|| Gbnf::choice(choices.iter().map(String::as_str))),
            },
        }
    }

    fn schema(self) -> Value {
        let (mut schema, help) = match self {
            Self::Schema => (any_of([Object::schema(), String::schema()]), "As json_schema."),
            Self::AnyObject => (bool::schema(), "The answer is any JSON object."),
            Self::Regex => (String::schema(), "A pattern that all of the answer matches."),
            Self::Choice => (Vec::<String>::schema(), "The answer is one of these texts."),
            Self::Grammar => (String::schema(), "A grammar for the answer, in GBNF or Lark."),
        };
        schema["description"] = help.into();
        schema
    }
}

/// A schema as an object, as JSON text, or under `schema` beside a name, as `OpenAI` wraps it.
pub fn schema(json: Json) -> Reading<Value> {
    let text = (json.kind() == Kind::String).then(|| json.string()).transpose()?;
    let mut value = match text.as_deref().filter(|text| text.trim_start().starts_with('{')) {
        Some(text) => match json.with_text(text).exact() {
            Err(ReadError::Syntax(cause)) => return refuse("", format!("is not JSON: {cause}")),
            parsed => parsed?,
        },
        None => json.exact()?,
    };
    Ok(value.get_mut("schema").filter(|it| it.is_object()).map(Value::take).unwrap_or(value))
}

pub fn any_object() -> Value {
    json!({"type": "object"})
}

/// Puts a request's options for white space where the grammar reads them.
pub fn guide(schema: &mut Value, guidance: Value, tally: &penstock_budget::Tally) -> Reading<()> {
    let Some(schema) = schema.as_object_mut() else { return Ok(()) };
    if schema.is_empty() {
        schema.insert("type".into(), "object".into());
    }
    // Its table may have to double.
    tally.make_room(256 * schema.len())?;
    Ok(insert(tally, schema, "x-guidance", guidance)?)
}

fn paths() -> impl Iterator<Item = (&'static str, Value)> {
    let constraints = CONSTRAINTS.into_iter().map(|(path, form)| (path, form.schema()));
    let switches = [NO_SPACE].into_iter().chain(ALREADY_SO).map(|path| (path, bool::schema()));
    constraints.chain(SPACE_PATTERNS.map(|path| (path, String::schema()))).chain(switches)
}

fn key_within(path: &str) -> Option<&str> {
    path.strip_prefix(NESTED)?.strip_prefix('.')
}

/// A key that went unread would leave the answer free. vLLM's own types add some that begin with `_`.
fn check_keys(nested: &Fields) -> Reading<()> {
    let known: Vec<_> = paths().filter_map(|(path, _)| key_within(path)).collect();
    let mut given = nested.iter().filter(|(_, value)| value.kind() != Kind::Null);
    match given.find(|(key, _)| !known.contains(key) && !key.starts_with('_')) {
        Some((key, _)) => refuse(
            &format!("{NESTED}.{}", excerpt(key)),
            format!("is not implemented; use {}", one_of(&known[..5])),
        ),
        None => Ok(()),
    }
}
