//! Why a body cannot be read.

use penstock_budget::Refusal;

const MAX_EXCERPT_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Field '{field}': {problem}")]
pub struct FieldError {
    field: String,
    problem: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("The request body is not valid JSON: {0}")]
    Syntax(String),
    /// It is about the body as a whole.
    #[error("{0}")]
    Body(String),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Memory(#[from] Refusal),
}

pub type Reading<T> = Result<T, ReadError>;

impl FieldError {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// Names the field by its path from the enclosing one.
    pub(crate) fn within(self, parent: &str) -> Self {
        Self { field: joined_path(parent, &self.field), ..self }
    }
}

impl ReadError {
    pub fn long_text(length: usize, most: usize) -> Self {
        Self::Body(format!("A text has {length} bytes, and may have {most} at this context size"))
    }

    pub(crate) fn within(self, parent: &str) -> Self {
        match self {
            Self::Field(error) => error.within(parent).into(),
            other => other,
        }
    }
}

pub(super) fn joined_path(parent: &str, field: &str) -> String {
    let dot = if field.is_empty() || field.starts_with('[') { "" } else { "." };
    format!("{parent}{dot}{field}")
}

/// With no `field`, the problem is with the value that is being read.
pub fn refuse<T>(field: &str, problem: impl Into<String>) -> Reading<T> {
    Err(FieldError::new(field, problem).into())
}

/// As much of a client's text as an error repeats.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_EXCERPT_BYTES)]
}

pub fn unimplemented(word: &str, known: &str) -> String {
    format!("{word:?} is not implemented; use {known}")
}
