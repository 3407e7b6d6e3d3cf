//! The file in which an operator leaves the active policy, for a server that it has not reached.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::config::PolicyRefusal;
use super::state::Entry;

pub struct PromotedFile {
    path: PathBuf,
    seen: Option<Vec<u8>>,
    /// The ids that pushes have replaced. A mount lags, and must not bring one back.
    replaced: HashSet<String>,
}

impl PromotedFile {
    /// What the file holds now is news only to a server with no active policy.
    pub fn follow(path: &Path, has_policy: bool) -> Self {
        let seen = std::fs::read(path).ok().filter(|_| has_policy);
        Self { path: path.into(), seen, replaced: HashSet::new() }
    }

    pub fn note_replaced(&mut self, id: &str) {
        self.replaced.insert(id.into());
    }

    /// The policy that should follow `active`, if the file has changed to one.
    pub fn change(&mut self, active: Option<&str>) -> Option<Result<Entry, PolicyRefusal>> {
        let bytes = std::fs::read(&self.path).ok().filter(|it| Some(it) != self.seen.as_ref())?;
        let entry: Entry = match serde_json::from_slice(self.seen.insert(bytes)) {
            Ok(entry) => entry,
            Err(cause) => {
                return Some(Err(PolicyRefusal(format!("{}: {cause}", self.path.display()))));
            }
        };
        if active == Some(&entry.id) {
            self.replaced.clear();
            return None;
        }
        (!self.replaced.contains(&entry.id)).then_some(Ok(entry))
    }
}
