//! A saved slot on disk, within a seal. All numbers are little-endian.
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The count of tokens. Its top bit says that a salt follows. |
//! | 32 or none | The digest of `cache_salt` |
//! | 4 each | The tokens |
//! | the rest | Their keys and values |

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use penstock_engine::{CacheSalt, SavedSlot};
use tempfile::NamedTempFile;

use crate::sealed::{DAMAGED, SEAL_BYTES, Seal};

const SEAL: Seal =
    Seal { magic: b"PENSLOT\n", version: 1, foreign: "it is not a slot that Penstock saved" };
const SALTED: u32 = 1 << 31;

/// Of the file for this many tokens, in bytes, but for a salt.
pub(crate) fn size(tokens: usize, kv_bytes_per_token: usize) -> u64 {
    (SEAL_BYTES + 4 + tokens * (4 + kv_bytes_per_token)) as u64
}

/// Whether the file begins as a saved slot does.
pub(crate) fn is_one(path: &Path) -> bool {
    let mut magic = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *SEAL.magic
}

/// Replaces the file all at once, and returns its size.
pub fn write(path: &Path, saved: &SavedSlot) -> io::Result<u64> {
    let count = saved.tokens.len() as u32 | saved.salt.map_or(0, |_| SALTED);
    let salt = saved.salt.as_ref().map_or(&[][..], |salt| &salt.0);
    let tokens: Vec<u8> = saved.tokens.iter().copied().flat_map(u32::to_le_bytes).collect();
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    SEAL.write(&[&count.to_le_bytes(), salt, &tokens, &saved.kv], &mut file)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path)?.metadata()?.len())
}

/// Reads no more than `length` bytes, which is what the file had when it was reserved for.
pub(crate) fn read(path: &Path, length: u64) -> io::Result<SavedSlot> {
    if !is_one(path) {
        File::open(path)?;
        return Err(io::Error::other(SEAL.foreign));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    File::open(path)?.take(length).read_to_end(&mut bytes)?;
    parse(&bytes).map_err(io::Error::other)
}

pub fn parse(bytes: &[u8]) -> Result<SavedSlot, String> {
    let (count, mut rest) = SEAL.open(bytes)?.split_first_chunk().ok_or(DAMAGED)?;
    let (count, mut salt) = (u32::from_le_bytes(*count), None);
    if count & SALTED != 0 {
        let (digest, after) = rest.split_first_chunk().ok_or(DAMAGED)?;
        (salt, rest) = (Some(CacheSalt(*digest)), after);
    }
    let (tokens, kv) = rest.split_at_checked(4 * (count & !SALTED) as usize).ok_or(DAMAGED)?;
    let tokens = tokens.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    Ok(SavedSlot { tokens, kv: kv.to_vec(), salt })
}
