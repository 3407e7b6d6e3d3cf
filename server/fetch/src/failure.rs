//! Why a fetch failed, and whether trying again can help.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use penstock_model::Error;

use crate::names::without_secrets;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The server gave no answer, or said that it is unwell.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Permanent(String),
}

impl Failure {
    /// The same, said of a part of the source.
    pub fn of(self, part: &str) -> Self {
        match self {
            Self::Transient(cause) => Self::Transient(format!("{part}: {cause}")),
            Self::Permanent(cause) => Self::Permanent(format!("{part}: {cause}")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct FetchError {
    pub(crate) error: Error,
    is_transient: bool,
}

impl FetchError {
    pub(crate) fn new(source: &str, failure: &Failure) -> Self {
        let is_transient = matches!(failure, Failure::Transient(_));
        Self { error: Error::new(without_secrets(source), failure), is_transient }
    }

    /// Whether the same fetch may succeed later, with nothing changed on this side.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }
}

pub(crate) fn permanent(cause: impl Display) -> Failure {
    Failure::Permanent(cause.to_string())
}

pub(crate) fn offline() -> Failure {
    Failure::Transient("is not cached, and --offline or HF_HUB_OFFLINE is set".into())
}

/// Makes the folder of `path`, then runs `write`.
pub(crate) fn write_to<T>(
    path: &Path,
    write: impl FnOnce() -> io::Result<T>,
) -> Result<T, Failure> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| write()).map_err(|cause| unwritable(path, &cause))
}

pub(crate) fn unwritable(path: &Path, cause: &io::Error) -> Failure {
    let path = path.display();
    // A volume can be cleared or grown with no change to what was asked.
    if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
        return Failure::Transient(format!(
            "cannot write {path}: {cause}; make room, and it resumes"
        ));
    }
    permanent(format!("cannot write {path}: {cause}; set HF_HOME to a writable folder"))
}

pub(crate) fn unreadable(path: &Path, cause: &io::Error) -> Failure {
    permanent(format!("cannot read {}: {cause}", path.display()))
}
