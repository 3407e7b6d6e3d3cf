use std::fmt::Display;
use std::path::Path;

/// Why a model cannot be fetched or opened: the file or URI at fault, then the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {problem}")]
pub struct Error {
    subject: String,
    problem: String,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(subject: impl AsRef<Path>, problem: impl Display) -> Self {
        Self {
            subject: one_line(&subject.as_ref().to_string_lossy()),
            problem: one_line(&problem.to_string()),
        }
    }
}

/// Errors quote files and servers, whose text must not start a line or drive a terminal.
fn one_line(text: &str) -> String {
    let show = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect()
}

/// The start of a value from a file, which may be of any length.
pub fn excerpt(value: impl Display) -> String {
    let mut text = value.to_string();
    if let Some((end, _)) = text.char_indices().nth(80) {
        text.replace_range(end.., "...");
    }
    text
}
