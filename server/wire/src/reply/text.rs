//! Tokens that become text only as they are written.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

const PIECE_BYTES: usize = 4096;

pub trait Vocabulary: Send + Sync {
    fn token_bytes(&self, id: u32) -> &[u8];

    fn is_control(&self, id: u32) -> bool;
}

/// The text of some tokens, control tokens included, with U+FFFD for what is not UTF-8.
pub struct Decoded {
    pub tokens: Arc<[u32]>,
    pub vocabulary: Arc<dyn Vocabulary>,
}

impl fmt::Display for Decoded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        for &id in &*self.tokens {
            bytes.extend_from_slice(self.vocabulary.token_bytes(id));
            if bytes.len() >= PIECE_BYTES {
                // A character has at most three bytes after its first, and is never cut.
                let starts = |at: &usize| bytes[*at] & 0xc0 != 0x80;
                let end = (bytes.len() - 3..bytes.len()).rfind(starts).unwrap_or(bytes.len());
                out.write_str(&String::from_utf8_lossy(&bytes[..end]))?;
                bytes.drain(..end);
            }
        }
        out.write_str(&String::from_utf8_lossy(&bytes))
    }
}

impl Serialize for Decoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bytes([u8; 256]);

    impl Vocabulary for Bytes {
        fn token_bytes(&self, id: u32) -> &[u8] {
            std::slice::from_ref(&self.0[id as usize])
        }

        fn is_control(&self, _: u32) -> bool {
            false
        }
    }

    #[test]
    fn a_text_that_is_written_in_pieces_is_the_text_decoded_whole() {
        let vocabulary = Arc::new(Bytes(std::array::from_fn(|byte| byte as u8)));
        let tail = ["é🌊".as_bytes(), b"\xf0\x9f\x80\x80\x80\x80\xe2\x82"].concat();
        for lead in PIECE_BYTES - tail.len()..PIECE_BYTES {
            let bytes = [&vec![b'a'; lead][..], &tail].concat();
            let tokens = bytes.iter().map(|&byte| u32::from(byte)).collect();
            let decoded = Decoded { tokens, vocabulary: vocabulary.clone() };
            assert!(decoded.to_string() == String::from_utf8_lossy(&bytes), "after {lead}");
        }
    }
}
