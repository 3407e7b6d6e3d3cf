//! Keeps a path that a caller names within a folder.

use std::path::{Path, PathBuf};

/// The plain file at `named` and its length, unless `..` or a link leads out of `folder`, which is
/// canonical.
pub fn file(folder: &Path, named: &Path) -> Option<(PathBuf, u64)> {
    let file = named.canonicalize().ok().filter(|file| file.starts_with(folder))?;
    let length = file.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
    Some((file, length))
}
