//! The one place where a file's or a reply's bytes become text.

mod cut;

use std::borrow::Cow;
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

pub use self::cut::{has_lone_surrogates, replace_lone_surrogates};

/// UTF-8, or UTF-16 with a byte-order mark, as Windows PowerShell writes it. The mark is left out.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, is_damaged) = decode_lossy(bytes);
    if is_damaged { Err(not_text()) } else { Ok(text) }
}

/// As [`decode`], with U+FFFD where UTF-8 was cut inside a character.
pub fn decode_cut(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, is_damaged) = decode_lossy(bytes);
    if is_damaged && !cut::was_utf8(bytes) { Err(not_text()) } else { Ok(text) }
}

/// As [`decode`], with U+FFFD for what is not text. For what is only quoted or searched, and for a
/// value that a shell or a Secret took from a file, mark and all.
pub fn lossy(bytes: impl AsRef<[u8]>) -> String {
    decode_lossy(bytes.as_ref()).0.into_owned()
}

/// A text file, with `\n` at the end of each line. No text file holds a NUL.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let bytes = std::fs::read(path)?;
    let text = decode(&bytes)?;
    if text.contains('\0') { Err(not_text()) } else { Ok(text.replace("\r\n", "\n")) }
}

fn decode_lossy(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, is_damaged)
}

fn not_text() -> Error {
    Error::new(ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")
}
