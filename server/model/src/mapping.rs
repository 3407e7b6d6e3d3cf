//! Model files, mapped into memory.
//!
//! Another program may write into a file while it is mapped. So whoever has read from one asks
//! afterwards whether it has changed, and uses nothing of it if so.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::SystemTime;

use memmap2::Mmap;
use penstock_backend::tensor::checksum;
use penstock_backend::{REPLACE_BY_RENAMING, TensorBytes};

use crate::error::{Error, Result};
use crate::truncation::TruncationGuard;

const BUFFER_BYTES: usize = 1 << 20;
const MOST_READERS: usize = 8;

pub(crate) struct MappedFile {
    path: PathBuf,
    file: File,
    /// Before `map`, so that it is dropped first.
    guard: TruncationGuard,
    map: Mmap,
    known: Mutex<Known>,
}

/// The file as it was when it last held the bytes that were opened.
struct Known {
    stamp: Stamp,
    checksum: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    written: (u64, SystemTime),
    /// No program can set this back. But a rename or a change of owner moves it too.
    touched: (i64, i64),
}

impl Stamp {
    fn of(facts: &Metadata) -> io::Result<Self> {
        let touched = (facts.ctime(), facts.ctime_nsec());
        Ok(Self { written: (facts.len(), facts.modified()?), touched })
    }
}

impl MappedFile {
    /// Maps the file, unless it is one of the things that a failed download leaves behind.
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| unreadable(path, &cause);
        // Opening a pipe would wait for ever.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(Error::new(path, "is not a regular file"));
        }
        let file = File::open(path).map_err(unreadable)?;
        let stamp = file.metadata().and_then(|facts| Stamp::of(&facts)).map_err(unreadable)?;
        #[allow(unsafe_code)]
        // SAFETY: the mapping is read-only, and the guard keeps it readable. If its bytes change,
        // what was made of them is thrown away.
        let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
        let guard = TruncationGuard::new(&map).map_err(unreadable)?;
        if let Some(problem) = failed_download(&map) {
            return Err(Error::new(path, problem));
        }
        let known = Mutex::new(Known { stamp, checksum: None });
        Ok(Self { path: path.to_owned(), file, guard, map, known })
    }

    /// All of a small file.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.map.len()];
        let read = self.file.read_exact_at(&mut bytes, 0);
        self.check_unwritten()?;
        read.map(|()| bytes).map_err(|cause| unreadable(&self.path, &cause))
    }

    /// Its size, and when it was written.
    pub fn version(&self) -> (u64, SystemTime) {
        self.known().stamp.written
    }

    /// Fails if anything may have been written since the file was opened, or last verified.
    pub fn check_unwritten(&self) -> Result<()> {
        if self.stamp()?.written != self.version() || self.guard.was_cut() {
            return Err(self.changed());
        }
        Ok(())
    }

    /// Reads it all, once. From then on [`Self::verify`] goes by its bytes and not by its times.
    pub fn known_checksum(&self) -> Result<u64> {
        if let Some(sum) = self.known().checksum {
            return Ok(sum);
        }
        let sum = self.checksum()?;
        self.check_unwritten()?;
        self.known().checksum = Some(sum);
        Ok(sum)
    }

    /// Fails unless it still holds the bytes that were opened.
    pub fn verify(&self) -> Result<()> {
        let (now, mut known) = (self.stamp()?, self.known());
        if let Some(sum) = known.checksum.filter(|_| now != known.stamp) {
            if now.written.0 != known.stamp.written.0 || self.checksum()? != sum {
                return Err(self.changed());
            }
            known.stamp = now;
        }
        drop(known);
        self.check_unwritten()
    }

    /// It reads through buffers, so that the file takes none of the process's memory.
    pub fn checksum(&self) -> Result<u64> {
        let sums_of = |starts: &[usize]| {
            let (mut buffer, mut sums) = (vec![0; BUFFER_BYTES.min(self.map.len())], Vec::new());
            for &start in starts {
                let part = &mut buffer[..BUFFER_BYTES.min(self.map.len() - start)];
                self.file.read_exact_at(part, start as u64)?;
                sums.extend(checksum(part).to_le_bytes());
            }
            io::Result::Ok(sums)
        };
        let starts: Vec<_> = (0..self.map.len()).step_by(BUFFER_BYTES).collect();
        let readers = thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
        let sums: io::Result<Vec<_>> = thread::scope(|scope| {
            let runs = starts.chunks(starts.len().div_ceil(readers));
            let readers: Vec<_> = runs.map(|run| scope.spawn(move || sums_of(run))).collect();
            readers.into_iter().map(|reader| reader.join().expect("it only reads")).collect()
        });
        Ok(checksum(&sums.map_err(|cause| unreadable(&self.path, &cause))?.concat()))
    }

    fn stamp(&self) -> Result<Stamp> {
        let stamp = self.file.metadata().and_then(|facts| Stamp::of(&facts));
        stamp.map_err(|cause| unreadable(&self.path, &cause))
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn changed(&self) -> Error {
        self.error(format!("was changed or cut short while it was open; {REPLACE_BY_RENAMING}"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(&self.path, problem)
    }

    /// The error for a file that ends before `what` does.
    pub fn cut_short(&self, what: &str) -> Error {
        let size = self.map.len();
        self.error(format!(
            "is cut short or damaged: it ends after {size} bytes, before the end of {what}; \
             download it again"
        ))
    }
}

impl std::fmt::Debug for MappedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::new(path, format!("cannot be read: {cause}"))
}

fn failed_download(bytes: &[u8]) -> Option<&'static str> {
    let start = bytes[..bytes.len().min(64)].trim_ascii_start().to_ascii_lowercase();
    if bytes.is_empty() {
        Some("is empty; download it again")
    } else if start.starts_with(b"version https://git-lfs") {
        Some("is a Git LFS pointer, not the file itself; run `git lfs pull`")
    } else if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        Some("is an HTML page, not a model file; download the file itself, not the page about it")
    } else {
        None
    }
}

impl TensorBytes for MappedFile {
    fn bytes(&self) -> &[u8] {
        &self.map
    }

    #[cfg(unix)]
    fn release(&self, range: Range<usize>) {
        // Reading one page can map a whole huge page, which brings back what was let go beside it.
        const HUGE_PAGE: usize = 2 << 20;
        let end = range.end.saturating_add(HUGE_PAGE).min(self.map.len());
        let range = range.start.saturating_sub(HUGE_PAGE).min(end)..end;
        let advice = memmap2::UncheckedAdvice::DontNeed;
        #[allow(unsafe_code)]
        // SAFETY: the range lies in a read-only mapping of a file, so a dropped page comes back
        // from the file when it is next read. If the hint fails, the pages merely stay.
        let _ = unsafe { self.map.unchecked_advise_range(advice, range.start, range.len()) };
    }
}
