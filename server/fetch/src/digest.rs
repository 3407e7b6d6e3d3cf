//! The digests of files and of whole models.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde::{Deserialize, Serialize};

const BUFFER_BYTES: usize = 1 << 18;

/// One file of a model.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileDigest {
    pub name: String,
    pub sha256: String,
    pub bytes: u64,
}

/// What a source says that a file's bytes hash to.
#[derive(Clone)]
pub(crate) enum Checksum {
    Sha256(String),
    /// The hub names small files as git does.
    GitBlob(String),
}

impl Checksum {
    pub fn hex(&self) -> &str {
        match self {
            Self::Sha256(hex) | Self::GitBlob(hex) => hex,
        }
    }

    /// `sha256` is the file's own, which is known already.
    pub fn matches(&self, path: &Path, sha256: &str) -> io::Result<bool> {
        match self {
            Self::Sha256(hex) => Ok(hex == sha256),
            Self::GitBlob(hex) => {
                let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                context.update(format!("blob {}\0", path.metadata()?.len()).as_bytes());
                Ok(*hex == hash(path, context, |_| {})?)
            }
        }
    }
}

/// A lone file's SHA-256. For several, that of what `sha256sum` prints for them, ordered by name.
pub(crate) fn of_model(pieces: &[FileDigest]) -> String {
    if let [only] = pieces {
        return only.sha256.clone();
    }
    let mut pieces: Vec<_> = pieces.iter().collect();
    pieces.sort_by_key(|piece| &piece.name);
    let lines: Vec<_> = pieces.iter().map(|it| format!("{}  {}\n", it.sha256, it.name)).collect();
    of_bytes(lines.concat().as_bytes())
}

pub(crate) fn of_bytes(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&SHA256, bytes).as_ref())
}

pub(crate) fn of_file(path: &Path, on_read: impl FnMut(u64)) -> io::Result<String> {
    hash(path, Context::new(&SHA256), on_read)
}

pub(crate) fn is_sha256(text: &str) -> bool {
    is_hex(text, 64)
}

/// The form of a git commit, and of a git blob's name.
pub(crate) fn is_sha1(text: &str) -> bool {
    is_hex(text, 40)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn hash(path: &Path, mut context: Context, mut on_read: impl FnMut(u64)) -> io::Result<String> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; BUFFER_BYTES]);
    while let count @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..count]);
        on_read(count as u64);
    }
    Ok(hex(context.finish().as_ref()))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
