//! A saved slot on disk, within a seal. All numbers are little-endian.
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The count of tokens. Its top bit says that a salt follows, the next that snapshots do, and the third that pictures do. |
//! | 32 or none | The digest of `cache_salt` |
//! | 44 or none | Of the snapshots: the probe's digest, the mark in 4 bytes, and the size of its state in 8 |
//! | that size | The window and the recurrent state at the mark |
//! | 36 or none | Of the pictures: the probe's digest, and the count of tiles |
//! | 52 each | A tile: its picture's digest, then in 4 bytes each its index, rows, start, and its grid's width and height or zeros |
//! | 4 each | The tokens |
//! | the rest | What the engine exported of them |

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use penstock_engine::{
    CacheSalt, EngineInfo, PlacedTile, SavedPictures, SavedSlot, Snapshots, TileId,
};
use penstock_picture::{Digest, Size};
use tempfile::NamedTempFile;

use crate::sealed::{DAMAGED, SEAL_BYTES, Seal};

const SEAL: Seal =
    Seal { magic: b"PENSLOT\n", version: 1, foreign: "it is not a slot that Penstock saved" };
const SALTED: u32 = 1 << 31;
const HAS_SNAPSHOTS: u32 = 1 << 30;
const HAS_PICTURES: u32 = 1 << 29;
const TILE_BYTES: usize = 52;

/// Of its file, in bytes, but for a salt and the heads of the snapshots and the pictures.
pub(crate) fn size(saved: &SavedSlot) -> u64 {
    let at_mark = saved.snapshots.as_ref().map_or(0, |it| it.at_mark.len());
    let tiles = saved.pictures.as_ref().map_or(0, |it| it.tiles.len() * TILE_BYTES);
    size_of_parts(saved.tokens.len(), saved.kv.len() + at_mark + tiles)
}

/// The same for a full context.
pub(crate) fn largest(engine: &EngineInfo) -> u64 {
    size_of_parts(engine.context_size, engine.saved_slot_bytes())
}

fn size_of_parts(tokens: usize, state_bytes: usize) -> u64 {
    (SEAL_BYTES + 4 + 4 * tokens + state_bytes) as u64
}

/// Whether the file begins as a saved slot does.
pub(crate) fn is_one(path: &Path) -> bool {
    let mut magic = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *SEAL.magic
}

/// Replaces the file all at once, and returns its size.
pub fn write(path: &Path, saved: &SavedSlot) -> io::Result<u64> {
    let mut count = saved.tokens.len() as u32 | saved.salt.map_or(0, |_| SALTED);
    let (mut head, mut state) = (Vec::new(), &[][..]);
    if let Some(Snapshots { probe, mark, at_mark }) = &saved.snapshots {
        let (mark, size) = ((*mark as u32).to_le_bytes(), (at_mark.len() as u64).to_le_bytes());
        (count, head, state) =
            (count | HAS_SNAPSHOTS, [&probe[..], &mark, &size].concat(), at_mark);
    }
    count |= saved.pictures.as_ref().map_or(0, |_| HAS_PICTURES);
    let pictures = saved.pictures.as_ref().map(pictures_bytes).unwrap_or_default();
    let salt = saved.salt.as_ref().map_or(&[][..], |salt| &salt.0);
    let tokens: Vec<u8> = saved.tokens.iter().copied().flat_map(u32::to_le_bytes).collect();
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    SEAL.write(
        &[&count.to_le_bytes(), salt, &head, state, &pictures, &tokens, &saved.kv],
        &mut file,
    )?;
    file.as_file().sync_all()?;
    Ok(file.persist(path)?.metadata()?.len())
}

fn pictures_bytes(SavedPictures { probe, tiles }: &SavedPictures) -> Vec<u8> {
    let mut bytes = [&probe[..], &(tiles.len() as u32).to_le_bytes()].concat();
    for PlacedTile { id, start, grid } in tiles {
        let Size { width, height } = grid.unwrap_or(Size::new(0, 0));
        let numbers = [id.index, id.rows, *start, width, height];
        bytes.extend(id.picture.0);
        bytes.extend(numbers.into_iter().flat_map(|number| (number as u32).to_le_bytes()));
    }
    bytes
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
    let snapshots = (count & HAS_SNAPSHOTS != 0).then(|| parse_snapshots(&mut rest).ok_or(DAMAGED));
    let pictures = (count & HAS_PICTURES != 0).then(|| parse_pictures(&mut rest).ok_or(DAMAGED));
    let count = (count & !(SALTED | HAS_SNAPSHOTS | HAS_PICTURES)) as usize;
    let (tokens, kv) = rest.split_at_checked(4 * count).ok_or(DAMAGED)?;
    let tokens = tokens.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let (snapshots, pictures) = (snapshots.transpose()?, pictures.transpose()?);
    Ok(SavedSlot { tokens, kv: kv.to_vec(), salt, snapshots, pictures })
}

fn parse_snapshots(rest: &mut &[u8]) -> Option<Snapshots> {
    let probe = rest.split_off(..32)?.try_into().ok()?;
    let mark = parse_number(rest)?;
    let size = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
    Some(Snapshots { probe, mark, at_mark: rest.split_off(..size.try_into().ok()?)?.to_vec() })
}

fn parse_pictures(rest: &mut &[u8]) -> Option<SavedPictures> {
    let probe = rest.split_off(..32)?.try_into().ok()?;
    let tiles = (0..parse_number(rest)?).map(|_| {
        let picture = Digest(rest.split_off(..32)?.try_into().ok()?);
        let [index, rows, start, width, height] = [(); 5].map(|()| parse_number(rest));
        let grid = Some(Size::new(width?, height?)).filter(|grid| grid.area() > 0);
        let id = Arc::new(TileId { picture, index: index?, rows: rows? });
        Some(PlacedTile { id, start: start?, grid })
    });
    Some(SavedPictures { probe, tiles: tiles.collect::<Option<_>>()? })
}

fn parse_number(rest: &mut &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize)
}
