//! What constrains the output. The sampler compiles it; here it is only carried.

use serde_json::{Value, json};

use super::{
    Kind, MAX_DECLARED_GRAMMAR, Reading, Setting, Tokenize, check_length, declared_text, wrong_type,
};
use crate::flags::FlagValue;
use crate::{Parameter, numerals};

/// A grammar in GBNF, or none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gbnf(pub Option<String>);

/// A JSON schema for the output, or none. It carries its long [`numerals`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OutputSchema(pub Option<Value>);

/// What wakes a lazy grammar. The grammar then reads the output from the trigger on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GrammarTrigger {
    Token {
        id: u32,
        text: String,
    },
    Word(String),
    /// A regular expression found anywhere. Its first group that matched, if any, is the start.
    Pattern(String),
    /// A regular expression that matches all of the output so far.
    FullPattern(String),
}

pub(super) const REQUEST_ONLY: &str = "only a request can set this";

/// The line that begins a grammar in Lark, as in llama.cpp.
const LARK: &str = "%llguidance";
/// Says that nothing comes before the grammar's text. A chat turn puts its reasoning block there.
const ANSWER_ONLY: &str = "%before \"\"\n";

impl Gbnf {
    /// An answer that `pattern` matches from its start to its end.
    pub fn regex(pattern: &str) -> Self {
        Self(Some(format!("{ANSWER_ONLY}root ::= %regex {}", json!(pattern))))
    }

    /// An answer that is one of `choices`.
    pub fn choice<'a>(choices: impl IntoIterator<Item = &'a str>) -> Self {
        let literal =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
        let literals: Vec<_> = choices.into_iter().map(literal).collect();
        Self(Some(format!("{ANSWER_ONLY}root ::= {}", literals.join(" | "))))
    }

    /// An answer that fits `text`, which is GBNF if a line begins with `name ::=`, and else Lark.
    pub fn gbnf_or_lark(text: &str) -> Self {
        let is_name = |it: char| it.is_ascii_alphanumeric() || "-_ \t".contains(it);
        let is_gbnf = text.lines().any(|line| line.trim_start_matches(is_name).starts_with("::="));
        let mark = if is_gbnf || Self::is_lark(text) { "" } else { "%llguidance {}\n" };
        Self(Some(format!("{ANSWER_ONLY}{mark}{text}")))
    }

    pub fn is_lark(text: &str) -> bool {
        text.trim_start().starts_with(LARK)
    }

    /// `text` after whatever the regular expression `before` matches, if it is for the answer only.
    pub fn after(before: &str, text: &str) -> Option<Self> {
        let rules = text.strip_prefix(ANSWER_ONLY)?;
        Some(Self(Some(format!("%before {}\n{rules}", json!(before)))))
    }

    /// `text`, for an answer that has begun with `prefill`.
    pub fn continuing(prefill: &str, text: &str) -> Self {
        Self(Some(format!("%prefill {}\n{text}", json!(prefill))))
    }
}

impl Setting for Gbnf {
    const KIND: Kind = Kind::Grammar;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        let source = value.as_str().ok_or_else(|| wrong_type("string", value))?;
        // Many clients send an empty grammar with every request.
        Ok((!source.is_empty()).then(|| Self(Some(source.to_owned()))))
    }

    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        Ok(Self(Some(declared_text(value, MAX_DECLARED_GRAMMAR)?)))
    }

    fn from_flag(flag: FlagValue, _: Option<&Self>, row: &Parameter) -> Reading<Option<Self>> {
        Self::from_request(&json!(penstock_text::lossy(flag.raw)), row)
    }

    fn to_declaration(&self) -> Value {
        json!(self.0.as_deref().unwrap_or_default())
    }
}

impl OutputSchema {
    fn parse(text: &str) -> Reading<Self> {
        match serde_json::from_str(&numerals::carried(&penstock_text::lossy(text))) {
            Ok(schema @ Value::Object(_)) => Ok(Self(Some(schema))),
            Ok(other) => Err(format!("a schema's {}", wrong_type("object", &other))),
            Err(error) => Err(format!("the schema is not JSON ({error} of the schema)")),
        }
    }
}

impl Setting for OutputSchema {
    const KIND: Kind = Kind::JsonSchema;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        if !value.is_object() {
            return Err(wrong_type("object", value));
        }
        Ok(Some(Self(Some(value.clone()))))
    }

    /// A resource holds the schema as text, because stored objects lose the order of their keys,
    /// and that order is the order of the output. A policy file may use either form.
    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        let text = if value.is_object() { &json!(value.to_string()) } else { value };
        Self::parse(&declared_text(text, MAX_DECLARED_GRAMMAR)?)
    }

    fn from_flag(flag: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Self::parse(flag.raw).map(Some)
    }

    fn to_declaration(&self) -> Value {
        json!(self.0.as_ref().map(numerals::written))
    }

    fn to_request(&self, _: &Parameter) -> Value {
        json!(self.0)
    }

    fn echo(&self, _: &Parameter, _: Tokenize) -> Value {
        let mut schema = json!(self.0);
        numerals::replace(&mut schema, &mut |text| text.parse::<f64>().ok().into());
        schema
    }
}

impl GrammarTrigger {
    fn from_entry(entry: &Value) -> Reading<Self> {
        let form = "a trigger has a string 'value' and a 'type': 0 (with a 'token' id), \
                    1 (word), 2 (pattern) or 3 (full pattern)";
        let text = entry["value"].as_str().ok_or(form)?.to_owned();
        let id = entry["token"].as_u64().and_then(|id| u32::try_from(id).ok());
        match (entry["type"].as_u64(), id) {
            (Some(0), Some(id)) => Ok(Self::Token { id, text }),
            (Some(1), _) => Ok(Self::Word(text)),
            (Some(2), _) => Ok(Self::Pattern(text)),
            (Some(3), _) => Ok(Self::FullPattern(text)),
            _ => Err(form.into()),
        }
    }

    /// Its word or pattern.
    pub fn text(&self) -> &str {
        let (Self::Token { text, .. }
        | Self::Word(text)
        | Self::Pattern(text)
        | Self::FullPattern(text)) = self;
        text
    }

    /// A word that is a single token triggers on that token.
    #[must_use]
    pub fn resolve(&self, tokenize: Tokenize) -> Self {
        match self {
            Self::Word(text) => match tokenize(text, true)[..] {
                [id] => Self::Token { id, text: text.clone() },
                _ => self.clone(),
            },
            _ => self.clone(),
        }
    }

    fn to_entry(&self) -> Value {
        match self {
            Self::Token { id, text } => json!({"type": 0, "value": text, "token": id}),
            Self::Word(text) => json!({"type": 1, "value": text}),
            Self::Pattern(text) => json!({"type": 2, "value": text}),
            Self::FullPattern(text) => json!({"type": 3, "value": text}),
        }
    }
}

impl Setting for Vec<GrammarTrigger> {
    const KIND: Kind = Kind::Triggers;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        let entries = value.as_array().ok_or_else(|| wrong_type("array", value))?;
        entries.iter().map(GrammarTrigger::from_entry).collect::<Reading<_>>().map(Some)
    }

    fn from_declaration(_: &Value, _: &Parameter) -> Reading<Self> {
        Err(REQUEST_ONLY.into())
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err(REQUEST_ONLY.into())
    }

    fn to_declaration(&self) -> Value {
        self.iter().map(GrammarTrigger::to_entry).collect()
    }

    fn echo(&self, _: &Parameter, tokenize: Tokenize) -> Value {
        self.iter().map(|trigger| trigger.resolve(tokenize).to_entry()).collect()
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        check_length(self.len(), row)
    }
}
