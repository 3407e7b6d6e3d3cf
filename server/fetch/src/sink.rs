//! Where a download's bytes go: into a file, or only through a hash.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use ring::digest::{Context, SHA256};

use crate::digest::{self, Checksum};
use crate::failure::{Failure, unreadable, unwritable, write_to};

pub(crate) trait Sink {
    /// How many bytes it has taken.
    fn held(&self) -> u64;

    /// Goes on from `start`, which is 0 or all that it holds.
    fn begin(&mut self, start: u64) -> Result<(), Failure>;

    fn append(&mut self, bytes: &[u8]) -> Result<(), Failure>;

    fn discard(&mut self) -> Result<(), Failure>;

    /// The SHA-256 of what it holds, and whether that meets `checksum`.
    fn finish(&mut self, checksum: Option<&Checksum>) -> Result<(String, bool), Failure>;
}

/// The caller holds a lock on it, and renames it afterwards.
pub(crate) struct PartialFile<'a> {
    path: &'a Path,
    file: Option<File>,
}

impl<'a> PartialFile<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, file: None }
    }
}

impl Sink for PartialFile<'_> {
    fn held(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    fn begin(&mut self, start: u64) -> Result<(), Failure> {
        self.file = Some(write_to(self.path, || {
            let file = File::options().create(true).append(true).open(self.path)?;
            file.set_len(start).map(|()| file)
        })?);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let file = self.file.as_mut().expect("an attempt begins before it appends");
        file.write_all(bytes).map_err(|cause| unwritable(self.path, &cause))
    }

    fn discard(&mut self) -> Result<(), Failure> {
        self.file = None;
        write_to(self.path, || File::create(self.path).and_then(|_| fs::remove_file(self.path)))
    }

    fn finish(&mut self, checksum: Option<&Checksum>) -> Result<(String, bool), Failure> {
        let synced = self.file.take().map_or(Ok(()), |file| file.sync_all());
        synced.map_err(|cause| unwritable(self.path, &cause))?;
        let unreadable = |cause| unreadable(self.path, &cause);
        let sha256 = digest::of_file(self.path, |_| {}).map_err(unreadable)?;
        let is_right = checksum.map_or(Ok(true), |checksum| checksum.matches(self.path, &sha256));
        Ok((sha256, is_right.map_err(unreadable)?))
    }
}

/// It keeps nothing, so that pinning a model takes no room.
pub(crate) struct Hashed {
    context: Context,
    bytes: u64,
}

impl Default for Hashed {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), bytes: 0 }
    }
}

impl Sink for Hashed {
    fn held(&self) -> u64 {
        self.bytes
    }

    fn begin(&mut self, start: u64) -> Result<(), Failure> {
        if start == 0 { self.discard() } else { Ok(()) }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    fn discard(&mut self) -> Result<(), Failure> {
        *self = Self::default();
        Ok(())
    }

    fn finish(&mut self, checksum: Option<&Checksum>) -> Result<(String, bool), Failure> {
        let sha256 = digest::hex(self.context.clone().finish().as_ref());
        let is_right = checksum.is_none_or(|checksum| checksum.hex() == sha256);
        Ok((sha256, is_right))
    }
}
