//! Where a caller's saved slots are, and how much disk they may take.

use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use penstock_engine::SavedSlot;
use penstock_wire::FieldError;

use crate::context::Context;
use crate::error::ApiError;
use crate::slot_file;

const DEFAULT_LIMIT: u64 = 4 << 30;
/// Files count in whole units, which bounds their number too.
const UNIT: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 255;

/// A name that cannot lead out of its folder, nor into another caller's, which starts with a dot.
#[derive(Clone)]
pub struct FileName(String);

impl FileName {
    pub fn new(name: &str) -> Result<Self, FieldError> {
        let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len())
            && !name.starts_with('.')
            && !name.contains(|c: char| c.is_control() || c == '/' || c == '\\');
        let problem = "must be a plain file name, with no folder and no leading dot";
        is_plain.then(|| Self(name.into())).ok_or(FieldError::new("filename", problem))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One caller's part of `--slot-save-path`. Its methods block.
pub struct SlotFolder {
    own: PathBuf,
    /// Where its files were while the server had another number of keys.
    former: Option<PathBuf>,
    limit: u64,
}

impl SlotFolder {
    pub fn of(context: &Context) -> Result<Self, ApiError> {
        let root = context.config.slot_folder.as_ref().ok_or_else(|| {
            ApiError::NotSupported("Slot actions are off; give --slot-save-path".into())
        })?;
        let (own, former) = context.caller.slot_folders(root);
        let full = slot_file::largest(context.engine.info());
        let limit = context.config.slot_limit.unwrap_or(DEFAULT_LIMIT.max(counted(full)));
        Ok(Self { own, former, limit })
    }

    /// The path to restore from.
    pub fn find(&self, FileName(name): &FileName) -> PathBuf {
        let own = self.own.join(name);
        let former = self.former.as_ref().filter(|_| !own.exists());
        former.map_or(own, |folder| folder.join(name))
    }

    /// Returns the file's size. Hold `Caller::turn_to_save`, or two could pass the limit together.
    pub fn save(&self, FileName(name): &FileName, saved: &SavedSlot) -> Result<u64, ApiError> {
        // Only the kind, as the whole error may quote a path.
        let failed = |cause: io::Error| {
            ApiError::Internal(format!("Cannot save {name:?}: {}", cause.kind()))
        };
        let path = self.own.join(name);
        let needed = counted(slot_file::size(saved));
        let (others, replaced) = self.used(&path).map_err(failed)?;
        // A caller that is past the limit can still shrink its files.
        if others + needed > self.limit && needed > replaced {
            let [needed, others, limit] = [needed, others, self.limit].map(|bytes| bytes / UNIT);
            return Err(ApiError::Invalid(format!(
                "Cannot save {name:?}: it needs {needed} MiB, and your other saved slots take \
                 {others} of the {limit} MiB that --slot-save-limit allows; save over one of them"
            )));
        }
        slot_file::write(&path, saved).map_err(failed)
    }

    /// What the other slots take, and what the one at `path` does. The folder may hold other files
    /// too, such as the model.
    fn used(&self, path: &Path) -> io::Result<(u64, u64)> {
        let entries = match std::fs::read_dir(&self.own) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok((0, 0)),
            entries => entries?,
        };
        let size = |entry: &DirEntry| {
            let found = entry.metadata().ok().filter(std::fs::Metadata::is_file)?;
            slot_file::is_one(&entry.path()).then(|| counted(found.len()))
        };
        let (mut others, mut replaced) = (0, 0);
        for entry in entries {
            let entry = entry?;
            let total = if entry.path() == path { &mut replaced } else { &mut others };
            *total += size(&entry).unwrap_or_default();
        }
        Ok((others, replaced))
    }
}

fn counted(bytes: u64) -> u64 {
    bytes.next_multiple_of(UNIT)
}
