//! How a schema is to be enforced, which its keyword `x-guidance` may say.

use serde_json::Value;

/// llama-server's rule. Unbounded white space lets a model pad an answer for ever.
const SPACE: &str = r" |\n{1,2}[ \t]{0,20}";

#[derive(Clone)]
pub(in crate::grammar) struct Options {
    /// What cannot be enforced is loosened, and not refused.
    pub is_lenient: bool,
    pub has_any_order: bool,
    pub has_long_numbers: bool,
    /// A pattern for the white space that may stand between two tokens.
    pub space: String,
    /// The value is no container, and this text follows it. A string then has no quotes.
    pub until: Option<String>,
    pub notation: Notation,
}

/// How a model was taught to write the values of a call.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::grammar) enum Notation {
    Json,
    /// A value that is no container may also be `True`, `False` or `None`.
    PythonWords,
    /// An object as keyword arguments in parentheses, whose values are Python's or JSON.
    Python,
    /// Keys are bare, and strings stand unescaped between two of Gemma 4's token for a quote.
    Gemma,
}

impl Options {
    pub fn of(schema: &Value, has_long_numbers: bool) -> Self {
        let given = &schema["x-guidance"];
        let usual_space = if given["whitespace_flexible"] == false { "" } else { SPACE };
        Self {
            is_lenient: Self::is_lenient(schema),
            has_any_order: given["any_order"] == true,
            has_long_numbers: given["long_numbers"].as_bool().unwrap_or(has_long_numbers),
            space: given["whitespace_pattern"].as_str().unwrap_or(usual_space).into(),
            until: given["until"].as_str().filter(|end| !end.is_empty()).map(String::from),
            notation: match given["notation"].as_str() {
                Some("python_words") => Notation::PythonWords,
                Some("python") => Notation::Python,
                Some("gemma") => Notation::Gemma,
                _ => Notation::Json,
            },
        }
    }

    pub fn is_lenient(schema: &Value) -> bool {
        schema["x-guidance"]["lenient"] == true
    }

    pub fn has_own_space(&self) -> bool {
        self.space != SPACE
    }
}

/// How much of a schema one attempt at it enforces.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Whole,
    /// All that it says, without the types and lengths that are usually taken as meant.
    Literal,
    /// All but that the alternatives of `oneOf` exclude each other.
    OneAsAny,
    /// Values at this depth are held only to their types, and those above to few alternatives.
    To(usize),
}
