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

    /// The cause alone, for one who should not learn the server's paths.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

/// Why a graph cannot be built: a fault of the files, or of the shapes that their settings give.
pub(crate) enum Fault {
    File(Error),
    Shape(penstock_backend::Error),
}

pub(crate) type Built<T = ()> = Result<T, Fault>;

impl Fault {
    /// A fault of shapes is laid to `subject`.
    pub fn of(self, subject: &Path) -> Error {
        match self {
            Self::File(error) => error,
            Self::Shape(cause) => Error::new(subject, cause),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::File(error)
    }
}

impl From<penstock_backend::Error> for Fault {
    fn from(error: penstock_backend::Error) -> Self {
        Self::Shape(error)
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
