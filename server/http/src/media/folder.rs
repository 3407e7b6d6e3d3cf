//! `file://` URLs, within `--media-path`.

use std::fs::File;
use std::path::{Component, Path};

use penstock_budget::Tally;
use rustix::fs::{Mode, OFlags};

use super::{MediaError, receive};
use crate::confined;

/// As in llama-server, all that follows `file://` is a path from the folder, with nothing escaped.
pub fn read(folder: &Path, path: &str, tally: &Tally) -> Result<Vec<u8>, MediaError> {
    let (file, length) = open(folder, Path::new(path)).ok_or(MediaError::NotInFolder)?;
    receive(file, Some(length), tally, |_| MediaError::NotInFolder)
}

fn open(folder: &Path, path: &Path) -> Option<(File, u64)> {
    // A path that left the folder and came back would tell what is outside.
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return None;
    }
    let (path, _) = confined::file(folder, &folder.join(path))?;
    // It may have become a pipe or a link since.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&path, flags, Mode::empty()).ok()?);
    let length = file.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
    Some((file, length))
}
