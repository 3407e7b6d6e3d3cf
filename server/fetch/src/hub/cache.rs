//! One repository's part of the hub cache. `blobs/` holds files by their hash,
//! `snapshots/<commit>/` links to them by name, and `refs/<revision>` holds a commit. We add
//! `listings/<commit>.json`, the repository's files, to tell a whole snapshot from part of one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::client::Listing;
use super::uri::HubUri;
use crate::digest::{self, FileDigest, is_sha256};
use crate::disk;
use crate::failure::{Failure, unreadable};
use crate::names::is_name;

/// A repository's folder is `models--owner--repo`.
pub(super) const PREFIX: &str = "models--";

pub(super) struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
    revision: String,
}

impl RepoCache {
    pub fn new(root: &Path, uri: &HubUri) -> Self {
        let name = format!("{PREFIX}{}", uri.repo.replace('/', "--"));
        Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(&name),
            revision: uri.revision.clone(),
        }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    /// The hub's list of files, from when this revision was last fetched.
    pub fn saved_listing(&self) -> Option<Listing> {
        let commit = self.commit()?;
        let files = serde_json::from_slice(&fs::read(self.listing_path(&commit)).ok()?).ok()?;
        Some(Listing { commit, files })
    }

    /// The files that the cache holds for this revision.
    pub fn present_files(&self) -> Option<Listing> {
        let commit = self.commit()?;
        let snapshot = self.snapshot(&commit);
        let (mut folders, mut files) = (vec![snapshot.clone()], Vec::new());
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).ok()?.flatten() {
                if entry.file_type().ok()?.is_dir() {
                    folders.push(entry.path());
                } else {
                    files.push(entry.path().strip_prefix(&snapshot).ok()?.to_str()?.to_owned());
                }
            }
        }
        Some(Listing { commit, files })
    }

    /// Points the revision at a snapshot that now has all that we need.
    pub fn record(&self, listing: &Listing) -> Result<(), Failure> {
        let files = serde_json::Value::from(listing.files.clone()).to_string();
        let moved = self.commit().as_ref() != Some(&listing.commit);
        let written = self.replace(&self.listing_path(&listing.commit), &files);
        // A read-only cache that already holds the model is of use without the listing.
        if moved {
            written?;
            self.replace(&self.folder.join("refs").join(&self.revision), &listing.commit)?;
        }
        Ok(())
    }

    /// A file of a snapshot. A blob that is named by its SHA-256 was checked as it came.
    pub fn piece(&self, commit: &str, name: &str) -> Result<FileDigest, Failure> {
        let path = self.snapshot(commit).join(name);
        let unreadable = |cause| unreadable(&path, &cause);
        let blob = fs::read_link(&path).unwrap_or_default();
        let sha256 = match blob.file_name().and_then(|tag| tag.to_str()) {
            Some(tag) if is_sha256(tag) => tag.to_owned(),
            _ => digest::of_file(&path, |_| {}).map_err(unreadable)?,
        };
        Ok(FileDigest {
            name: name.into(),
            sha256,
            bytes: path.metadata().map_err(unreadable)?.len(),
        })
    }

    pub fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<File, Failure> {
        disk::lock(&self.locks.join(format!("{name}.lock")), on_wait)
    }

    /// Gives a blob its name in a snapshot. The caller holds the blob's lock.
    pub fn link(&self, commit: &str, file: &str, hash: &str) -> Result<(), Failure> {
        disk::link(&self.folder, &self.snapshot(commit).join(file), hash)
    }

    fn commit(&self) -> Option<String> {
        let saved = fs::read_to_string(self.folder.join("refs").join(&self.revision));
        // A revision that is itself a commit has no ref.
        let commit = saved.as_deref().unwrap_or(&self.revision).trim();
        (is_name(commit) && self.snapshot(commit).is_dir()).then(|| commit.to_owned())
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join("listings").join(format!("{commit}.json"))
    }

    fn replace(&self, path: &Path, contents: &str) -> Result<(), Failure> {
        let _lock = self.lock("records", || {})?;
        disk::replace(path, &self.folder.join("record.incomplete"), contents)
    }
}
