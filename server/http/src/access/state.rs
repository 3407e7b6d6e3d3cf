//! Pushed policies, as they are sent and as they are stored.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::config::PolicyRefusal;

const VERSION: u64 = 1;
const MAX_ID_BYTES: usize = 128;

/// Both keys must be given, if only as null, so that a slip cannot drop a policy.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pushed {
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) active: Option<Entry>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) candidate: Option<Entry>,
    /// The ids that pushes have replaced since the promoted file last caught up. A mount lags, and
    /// must not bring one back. They are stored, and never sent.
    #[serde(skip)]
    pub(super) replaced: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub id: String,
    /// A policy file's text.
    pub policy: String,
}

impl Pushed {
    /// An id travels in a header, so it is plain.
    pub(super) fn check_ids(&self) -> Result<(), PolicyRefusal> {
        let is_plain = |id: &str| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_graphic())
        };
        if !self.active.iter().chain(&self.candidate).all(|entry| is_plain(&entry.id)) {
            let form = format!("an id has 1 to {MAX_ID_BYTES} ASCII characters, and no spaces");
            return Err(PolicyRefusal(form));
        }
        match self.active.as_ref().zip(self.candidate.as_ref()) {
            Some((one, other)) if one.id == other.id && one.policy != other.policy => {
                Err(PolicyRefusal(format!("two different policies have the id {}", one.id)))
            }
            _ => Ok(()),
        }
    }

    /// A file that does not exist, or is empty, holds no policy.
    pub(super) fn load(path: &Path) -> Result<Self, PolicyRefusal> {
        let refuse = |cause: &dyn std::error::Error| PolicyRefusal(cause.to_string());
        let bytes = match std::fs::read(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(refuse(&cause)),
            read => read.unwrap_or_default(),
        };
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let stored: Value = serde_json::from_slice(&bytes).map_err(|cause| refuse(&cause))?;
        let version = &stored["version"];
        if version != VERSION {
            let cause =
                format!("it has version {version}, and this server reads version {VERSION}");
            return Err(PolicyRefusal(cause));
        }
        let replaced = BTreeSet::deserialize(&stored["replaced"]).unwrap_or_default();
        let policies = Self::deserialize(&stored["policies"]).map_err(|cause| refuse(&cause))?;
        Ok(Self { replaced, ..policies })
    }

    /// Replaces the file all at once, unless it says this already.
    pub(super) fn store(&self, path: &Path) -> io::Result<()> {
        let text =
            json!({"version": VERSION, "policies": self, "replaced": self.replaced}).to_string();
        if std::fs::read(path).is_ok_and(|stored| stored == text.as_bytes()) {
            return Ok(());
        }
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
