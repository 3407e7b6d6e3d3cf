//! The pictures of a body, which are set aside as it is read.

use std::cell::RefCell;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};

use super::error::{Reading, joined_path};

/// The most of a data URL that may come before its data.
const MAX_HEADER_BYTES: usize = 256;
/// Whole groups of four digits.
const CHUNK_BYTES: usize = 4096;
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// A picture as it was sent. Nothing has looked at its file yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PictureSource {
    /// Its path in the body, such as `messages[1].content[0]`.
    pub field: String,
    pub data: PictureData,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PictureData {
    File(Vec<u8>),
    /// Of any scheme but `data`.
    Url(String),
}

/// In the order in which they were read.
pub struct Pictures<'a> {
    pub(super) list: RefCell<Vec<PictureSource>>,
    /// What stands for one in a `prompt_string`.
    pub marker: &'a str,
}

/// A JSON string's own text, without its quotes and with its escapes.
#[derive(Clone)]
pub struct Escaped<'a>(pub &'a str);

impl<'a> Pictures<'a> {
    pub fn new(marker: &'a str) -> Self {
        Self { list: RefCell::default(), marker }
    }

    pub fn into_list(self) -> Vec<PictureSource> {
        self.list.into_inner()
    }

    pub fn field(&self, index: usize) -> String {
        self.list.borrow()[index].field.clone()
    }

    pub fn file_bytes(&self) -> usize {
        let bytes = |source: &PictureSource| match &source.data {
            PictureData::File(file) => file.capacity(),
            PictureData::Url(_) => 0,
        };
        self.list.borrow().iter().map(bytes).sum()
    }

    /// Puts `parent` before the path of each picture that `read` adds.
    pub(super) fn within<T>(
        &self,
        parent: impl Fn() -> String,
        read: impl FnOnce() -> Reading<T>,
    ) -> Reading<T> {
        let first = self.list.borrow().len();
        let value = read()?;
        for source in &mut self.list.borrow_mut()[first..] {
            source.field = joined_path(&parent(), &source.field);
        }
        Ok(value)
    }
}

impl Escaped<'_> {
    /// What stands between `data:` and the comma of a data URL, in lower case, and what follows.
    pub fn data_url(&self) -> Option<(String, Self)> {
        let (mut rest, mut header) = (self.clone(), String::new());
        for byte in rest.by_ref().take(MAX_HEADER_BYTES) {
            if byte == b',' {
                return Some((header.trim().strip_prefix("data:")?.into(), rest));
            }
            header.push(byte.to_ascii_lowercase().into());
        }
        None
    }

    /// Base64 has no colon.
    pub fn has_scheme(&self) -> bool {
        self.clone().take(MAX_HEADER_BYTES).any(|byte| byte == b':')
    }

    /// The capacity of what [`Self::decode`] gives.
    pub fn decoded_bytes(&self) -> usize {
        base64::decoded_len_estimate(self.0.len()) + 3
    }

    /// Base64 in either alphabet, with any white space and any padding. The text is never copied whole.
    pub fn decode(self) -> Option<Vec<u8>> {
        let mut file = Vec::with_capacity(self.decoded_bytes());
        if LENIENT.decode_vec(self.0, &mut file).is_ok() {
            return Some(file);
        }
        file.clear();
        let mut letters = self.filter(|byte| !byte.is_ascii_whitespace());
        let (mut chunk, mut length) = ([0; CHUNK_BYTES], 0);
        for letter in letters.by_ref().take_while(|&letter| letter != b'=') {
            chunk[length] = match letter {
                b'-' => b'+',
                b'_' => b'/',
                _ => letter,
            };
            length = (length + 1) % CHUNK_BYTES;
            if length == 0 {
                LENIENT.decode_vec(chunk, &mut file).ok()?;
            }
        }
        LENIENT.decode_vec(&chunk[..length], &mut file).ok()?;
        letters.all(|letter| letter == b'=').then_some(file)
    }
}

/// Its characters, with `?` for each that is not ASCII.
impl Iterator for Escaped<'_> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let (letter, length) = match self.0.as_bytes() {
            [b'\\', b'u', ..] => (u8::from_str_radix(self.0.get(2..6)?, 16).unwrap_or(b'?'), 6),
            [b'\\', b'n' | b'r' | b't' | b'f', ..] => (b' ', 2),
            [b'\\', b'/', ..] => (b'/', 2),
            [b'\\', _, ..] => (b'?', 2),
            [letter @ ..0x80, ..] => (*letter, 1),
            _ => (b'?', self.0.chars().next()?.len_utf8()),
        };
        self.0 = self.0.get(length..)?;
        Some(if letter.is_ascii() { letter } else { b'?' })
    }
}
