//! The file in which an operator leaves the active policy, for a server that it has not reached.

use std::path::{Path, PathBuf};

use super::config::PolicyRefusal;
use super::state::Entry;

pub struct PromotedFile {
    path: PathBuf,
    seen: Option<Vec<u8>>,
}

impl PromotedFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), seen: None }
    }

    /// What it holds, if that has changed since the last call.
    pub fn change(&mut self) -> Option<Result<Entry, PolicyRefusal>> {
        let bytes = std::fs::read(&self.path).ok().filter(|it| Some(it) != self.seen.as_ref())?;
        let entry = serde_json::from_slice(self.seen.insert(bytes));
        Some(entry.map_err(|cause| PolicyRefusal(format!("{}: {cause}", self.path.display()))))
    }
}
