//! Writes that are safe in a cache that other processes, on other machines, use at the same time.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::failure::{Failure, write_to};

/// Waits until no other process holds the lock. Dropping the file frees it, and so does a crash.
pub(crate) fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File, Failure> {
    write_to(path, || {
        let file = File::options().create(true).append(true).open(path)?;
        if file.try_lock().is_err() {
            on_wait();
            file.lock()?;
        }
        Ok(file)
    })
}

/// Readers see the old contents or the new, never a part. The caller holds a lock on `draft`.
pub(crate) fn replace(path: &Path, draft: &Path, contents: &str) -> Result<(), Failure> {
    write_to(path, || {
        let mut file = File::create(draft)?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)
    })
}

/// Gives `blobs/<blob>` of `root` the name `link`, which lies below `root`. The caller holds a lock.
pub(crate) fn link(root: &Path, link: &Path, blob: &str) -> Result<(), Failure> {
    if link.is_file() {
        return Ok(());
    }
    // Relative, so that the cache can be mounted anywhere.
    let depth = link.components().count() - root.components().count() - 1;
    let target = format!("{}blobs/{blob}", "../".repeat(depth));
    write_to(link, || {
        let _ = fs::remove_file(link);
        // Some volumes have no links.
        std::os::unix::fs::symlink(target, link)
            .or_else(|_| fs::rename(root.join("blobs").join(blob), link))
    })
}
