//! Arguments that stand each in a [tag](crate::syntax::TagLayout), as Qwen3-Coder's and GLM's do.
//! A string has no quotes, so only the schema tells `7` from `"7"`.

use std::collections::HashMap;

use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::outline::Outline;
use crate::schema::{kinds, list, memory_of};

/// Beside these, an `enum` of strings says all that there is to say.
const PLAIN_KEYWORDS: [&str; 5] = ["enum", "type", "title", "description", "default"];
const MAX_CHOICES: usize = 64;

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub is_required: bool,
    /// It stands for every name that the others do not have.
    pub is_other: bool,
    pub form: Form,
    /// What the value must fit, where its form does not say it all.
    pub schema: Option<Value>,
}

/// How a value is written.
#[derive(Debug, Clone, PartialEq)]
pub enum Form {
    /// One of these strings, or any text if there are none.
    Text(Vec<String>),
    /// Any text. It is a string unless it is JSON of one of these other types.
    TextOr(Vec<&'static str>),
    /// A listed value. It is a string if it is no JSON, or is one of these.
    OneOf(Vec<Value>),
    Json,
}

impl Parameter {
    /// Each set of parameters that the tool takes.
    pub fn sets_of(tool: &Tool) -> Vec<Vec<Self>> {
        let root = Value::from(tool.parameters.clone());
        // Parameters can share a large definition, and each looks through it.
        let mut steps = memory_of(&root);
        let mut parameter = |name: Option<&str>, is_required, schemas: &[&Value]| {
            let (form, needs_schema) =
                Form::of(schemas, &Outline::of(schemas, &root, &mut steps), tool.strict);
            let (name, is_other) = (name.unwrap_or_default().into(), name.is_none());
            (
                Self { name, is_required, is_other, form, schema: Some(json!({"allOf": schemas})) },
                needs_schema,
            )
        };
        let each = kinds(&root, tool.strict).into_iter().map(|kind| {
            let named =
                kind.properties.iter().map(|it| (Some(it.name), it.is_required, &it.schemas));
            let all = named.chain(kind.others.iter().map(|schemas| (None, false, schemas)));
            all.map(|(name, is_required, schemas)| parameter(name, is_required, schemas)).collect()
        });
        let sets: Vec<Vec<_>> = each.collect();
        // The parser does not know which set a call is from, so a name must be read in one way.
        let mut readings = HashMap::new();
        for (Self { name, is_other, form, .. }, _) in sets.iter().flatten() {
            let first =
                readings.entry((name.clone(), *is_other)).or_insert_with(|| Some(form.clone()));
            first.take_if(|first| !first.reads_as(form));
        }
        let finish = |(parameter, needs_schema): (Self, bool)| match readings
            [&(parameter.name.clone(), parameter.is_other)]
        {
            Some(_) => Self { schema: parameter.schema.filter(|_| needs_schema), ..parameter },
            None => Self { form: Form::Json, ..parameter },
        };
        sets.into_iter().map(|set| set.into_iter().map(finish).collect()).collect()
    }
}

impl Form {
    /// With whether the schemas say more than the form does.
    fn of(schemas: &[&Value], outline: &Outline, is_strict: bool) -> (Self, bool) {
        let (others, is_limited) = (outline.others(), outline.limits_strings);
        if let Some(choices) = plain_choices(schemas).filter(|_| others.is_empty()) {
            (Self::Text(choices), false)
        } else if others.is_empty() {
            (Self::Text(Vec::new()), is_limited)
        } else if !outline.has_strings() {
            (Self::Json, true)
        } else if !outline.has_open_strings && !outline.has_containers() {
            (Self::OneOf(outline.lookalikes.iter().copied().cloned().collect()), true)
        } else if !is_strict || others == ["null"] {
            (Self::TextOr(others), is_limited && !outline.has_containers())
        } else {
            (Self::Json, true)
        }
    }

    fn reads_as(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Text(_), Self::Text(_))) || self == other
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
            Self::Json => true,
        });
        json.map_or_else(|| Value::from(text).to_string(), String::from)
    }
}

fn plain_choices(schemas: &[&Value]) -> Option<Vec<String>> {
    let [schema] = schemas else { return None };
    let listed = list(schema, "enum");
    let is_plain = schema.as_object()?.keys().all(|key| PLAIN_KEYWORDS.contains(&key.as_str()));
    let choices = listed.iter().map(|choice| choice.as_str().map(String::from));
    (is_plain && (1..=MAX_CHOICES).contains(&listed.len())).then(|| choices.collect())?
}
