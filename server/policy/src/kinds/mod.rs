//! The types that parameters have, and how each is read and written.

mod adapters;
mod bias;
mod chain;
mod grammar;
mod number;
mod reasoning;
mod simple;
mod tokens;

use serde_json::Value;

pub use self::adapters::AdapterUse;
pub use self::bias::{BiasTarget, LogitBias, TokenBias};
pub use self::chain::Stage;
pub use self::grammar::{Gbnf, GrammarTrigger, OutputSchema};
#[cfg(feature = "schema")]
pub(crate) use self::number::declared_bounds;
pub use self::number::{Mirostat, Window};
pub use self::reasoning::Budget;
pub use self::simple::Seed;
pub use self::tokens::BadWord;
use crate::flags::FlagValue;
use crate::{Limits, Parameter};

/// Counts are 32-bit signed integers on the wire.
pub(crate) const MAX_COUNT: f64 = i32::MAX as f64;
// A resource's schema needs a bound on everything, and a policy file takes the same ones.
pub(crate) const MAX_DECLARED_MAGNITUDE: f64 = 1e6;
pub(crate) const MAX_DECLARED_TEXT: usize = 256;
pub(crate) const MAX_DECLARED_GRAMMAR: usize = 65_536;
pub(crate) const MAX_DECLARED_BIASES: usize = 1024;

/// The model's tokenizer, adding no special tokens. The flag says whether to parse their text.
pub type Tokenize<'a> = &'a dyn Fn(&str, bool) -> Vec<u32>;

/// A value, or the reason to refuse it. The caller adds the name.
pub(crate) type Reading<T> = Result<T, String>;

/// The shape of a parameter's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Number,
    Integer,
    Window,
    Seed,
    Boolean,
    Texts,
    Chain,
    LogitBias,
    Grammar,
    JsonSchema,
    Triggers,
    Text,
    Adapters,
    Tokens,
    BadWords,
}

/// A type that a row can have. A reader that returns `None` leaves the lower layers' value.
pub(crate) trait Setting: Clone + 'static {
    const KIND: Kind;

    fn from_request(value: &Value, row: &Parameter) -> Reading<Option<Self>>;
    fn from_declaration(value: &Value, row: &Parameter) -> Reading<Self>;
    /// `earlier` is what previous flags set, for lists to add to.
    fn from_flag(flag: FlagValue, earlier: Option<&Self>, row: &Parameter)
    -> Reading<Option<Self>>;
    fn to_declaration(&self) -> Value;

    fn to_request(&self, _row: &Parameter) -> Value {
        self.to_declaration()
    }

    fn echo(&self, row: &Parameter, _tokenize: Tokenize) -> Value {
        self.to_request(row)
    }

    /// What holds whatever the source.
    fn check(&self, _row: &Parameter) -> Reading<()> {
        Ok(())
    }
}

/// llama-server's words for a request field of the wrong type.
fn wrong_type(expected: &str, value: &Value) -> String {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    format!("type must be {expected}, but is {found}")
}

/// The words for a declared value of the wrong type.
pub(crate) fn expected(what: &str, value: &Value) -> String {
    match value {
        // JSON has no NaN or infinity, so YAML's arrive as null.
        Value::Null => format!("expected {what}, but found no finite value"),
        Value::String(text) => format!("expected {what}, but found the text {text:?}"),
        _ => format!("expected {what}, but found {value}"),
    }
}

fn check_length(length: usize, row: &Parameter) -> Reading<()> {
    match row.limits {
        Limits::Items(most) if length > most => {
            Err(format!("has {length} entries, and at most {most} are allowed"))
        }
        _ => Ok(()),
    }
}

fn declared_text(value: &Value, longest: usize) -> Reading<String> {
    let text = value.as_str().ok_or_else(|| expected("text in quotes", value))?;
    match text.chars().count() {
        0 => Err("the text is empty; fill it in or remove it".into()),
        length if length > longest => {
            Err(format!("the text has {length} characters, and at most {longest} are allowed"))
        }
        _ => Ok(text.to_owned()),
    }
}

fn declared_list<T>(
    value: &Value,
    example: &str,
    entry: impl Fn(&Value) -> Reading<T>,
) -> Reading<Vec<T>> {
    let entries =
        value.as_array().ok_or_else(|| expected(&format!("a list such as {example}"), value))?;
    let numbered =
        |(index, value)| entry(value).map_err(|reason| format!("entry {}: {reason}", index + 1));
    entries.iter().enumerate().map(numbered).collect()
}
