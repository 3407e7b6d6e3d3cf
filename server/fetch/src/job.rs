//! One fetch: what it is for, and what it gives.

use std::path::PathBuf;

use crate::digest::{self, FileDigest};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::source::Source;

/// A model whose bytes are known.
#[derive(Debug, PartialEq, Eq)]
pub struct Pinned {
    /// A source that gives these bytes or none.
    pub uri: String,
    /// In hexadecimal.
    pub sha256: String,
    pub bytes: u64,
    /// What to open, unless the download was skipped.
    pub path: Option<PathBuf>,
}

/// What to open for a source, whose digest may be unknown.
#[derive(Debug)]
pub struct Located {
    pub path: PathBuf,
    /// With the commit or the manifest that it came from, if the source has such a thing.
    pub uri: String,
    /// The sizes and tags of a source that has neither, when its headers were read.
    pub(crate) stamp: Option<String>,
}

impl Located {
    pub fn new(path: PathBuf, uri: String) -> Self {
        Self { path, uri, stamp: None }
    }
}

impl From<Pinned> for Located {
    fn from(pinned: Pinned) -> Self {
        Self::new(pinned.path.unwrap_or_default(), pinned.uri)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Whatever the cache holds will do.
    Open,
    /// A reference that can move is looked up again.
    Pull,
    /// As `Pull`, but the bytes are wanted only for their digest.
    Pin,
}

pub(crate) struct Job<'a> {
    pub source: &'a Source<'a>,
    pub goal: Goal,
    pub settings: &'a Settings,
    pub progress: &'a Progress,
    pub like_llama_server: bool,
    pub wants_projector: bool,
}

impl Pinned {
    pub(crate) fn of(
        pieces: &[FileDigest],
        path: Option<PathBuf>,
        uri: impl FnOnce(&str) -> String,
    ) -> Self {
        let sha256 = digest::of_model(pieces);
        let bytes = pieces.iter().fold(0, |sum: u64, piece| sum.saturating_add(piece.bytes));
        Self { uri: uri(&sha256), sha256, bytes, path }
    }
}

/// What the cache holds stands in while the source cannot be asked.
pub(crate) fn stale<T>(cached: T, cause: &str) -> T {
    tracing::warn!("using the cached model: {}", cause.escape_debug());
    cached
}
