//! How one check ends.

use std::fmt::Display;

/// What a check showed, in a few words, or why it did not.
pub(crate) type Outcome<T = String> = Result<T, CheckError>;

#[derive(Clone, Debug)]
pub(crate) enum CheckError {
    /// The server did the wrong thing.
    Failed(Failure),
    /// The rest of the policy leaves the setting without effect.
    Inert(String),
    /// Nothing was wrong, but the check could not show what it set out to.
    Unproved(String),
    /// There is something to know, and nothing to judge.
    Reported(String),
    /// The check does not concern this kind of model, and nobody asked for it.
    Skipped,
    /// The gate's own code failed.
    Crashed(String),
    /// The server could not be asked, which says nothing about it.
    Inconclusive(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub request: String,
    pub expected: String,
    pub came: String,
    /// Empty if no one request shows it.
    pub curl: String,
}

impl CheckError {
    /// A failure that no one request shows.
    pub fn failure(what: impl Display, expected: impl Display, came: impl Display) -> Self {
        let (expected, came) = (excerpt(expected, 300), excerpt(came, 300));
        Self::Failed(Failure { request: excerpt(what, 200), expected, came, curl: String::new() })
    }
}

impl Display for CheckError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Failed(Failure { request, expected, came, .. }) => {
                write!(formatter, "{request}: expected {expected}, but came {came}")
            }
            Self::Inert(text)
            | Self::Unproved(text)
            | Self::Reported(text)
            | Self::Crashed(text)
            | Self::Inconclusive(text) => formatter.write_str(text),
            Self::Skipped => formatter.write_str("it does not concern this model"),
        }
    }
}

/// A server's words without the key, whether they quote it as it is or as JSON.
pub(crate) fn hide(text: &str, key: Option<&str>) -> String {
    let Some(key) = key else { return text.into() };
    let quoted = serde_json::Value::from(key).to_string();
    text.replace(&quoted[1..quoted.len() - 1], "[key]").replace(key, "[key]")
}

/// The start of a text that may be long, on one line and safe to print.
pub(crate) fn excerpt(text: impl Display, limit: usize) -> String {
    let mut line = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit - "...".len()));
        line.push_str("...");
    }
    line
}
