/// The way out, once a model's file has changed under its reader.
pub const REPLACE_BY_RENAMING: &str =
    "start again, and next time replace it by renaming a new file over it";

/// Why a model cannot be loaded or a step cannot run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A tensor does not fit the operation that uses it.
    #[error("{subject}: {problem}")]
    Shape { subject: String, problem: String },
    #[error("cannot reserve {bytes} bytes for {purpose}: {cause}")]
    Memory { purpose: &'static str, bytes: usize, cause: String },
    /// The device cannot do what was asked of it.
    #[error("{0}")]
    Device(String),
    #[error(
        "the model's file was changed or cut short while it was served; {}",
        REPLACE_BY_RENAMING
    )]
    FileChanged,
    /// The caller broke a rule of the `Backend` trait.
    #[error("invalid step: {0}")]
    Step(String),
}

impl Error {
    pub fn nothing_queued() -> Self {
        Self::Step("none is queued".into())
    }

    pub fn no_run(lane: usize) -> Self {
        Self::Step(format!("lane {lane} has no run"))
    }

    pub(crate) fn shape(subject: &str, problem: String) -> Self {
        Self::Shape { subject: subject.to_owned(), problem }
    }
}
