//! What routing knows of a prompt.

use penstock_text::replace_lone_surrogates;

use crate::hash::{chain, stable_hash};
use crate::pictures;
use crate::prompt::Prompt;

const BLOCK_BYTES: usize = 64;
/// A turn that adds more than this is routed by its opening alone. It bounds a router's work.
const MAX_BLOCKS: usize = 1024;
/// How much of a plain prompt, or of a chat's first user message, tells it from others.
const OPENING_BYTES: usize = 256;
/// A body that is larger without its pictures is routed by its first bytes.
const MAX_PARSED_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix {
    /// The same for every turn of a conversation.
    pub(crate) opening: u64,
    /// A hash of the text up to the end of each of its last whole blocks.
    pub(crate) blocks: Vec<u64>,
    /// The count of blocks before those.
    pub(crate) skipped: usize,
}

/// All that a gateway reads of a request to generate.
pub struct Outline {
    pub prefix: Prefix,
    pub is_streamed: bool,
}

impl Outline {
    /// The most memory that [`Self::read`] takes. Two bytes of JSON can be a token id of four, which
    /// is held twice, in buffers that double, beside a condensed and a mended copy of the body.
    pub fn cost(body_bytes: usize) -> usize {
        11 * body_bytes.min(MAX_PARSED_BYTES)
    }

    pub fn read(caller: &str, body: &[u8]) -> Self {
        let unparsed = |start: &[u8]| Self {
            prefix: Prefix::of_text(caller, start, start.len()),
            is_streamed: false,
        };
        let text =
            match str::from_utf8(body).map(|text| pictures::condensed(text, MAX_PARSED_BYTES)) {
                Ok(Ok(text)) => text,
                Ok(Err(start)) => return unparsed(&start),
                Err(_) => return unparsed(&body[..body.len().min(MAX_PARSED_BYTES)]),
            };
        let Ok(prompt) = serde_json::from_str::<Prompt>(&replace_lone_surrogates(&text)) else {
            return unparsed(text.as_bytes());
        };
        let is_streamed = prompt.stream == Some(true);
        let (text, opening) = prompt.flatten(OPENING_BYTES);
        Self { prefix: Prefix::new(caller, &text, &text[opening]), is_streamed }
    }
}

impl Prefix {
    pub fn of_text(caller: &str, text: &[u8], opening_bytes: usize) -> Self {
        Self::new(caller, text, &text[..opening_bytes.min(text.len())])
    }

    /// Caches are not shared between callers, so neither are prefixes.
    fn new(caller: &str, text: &[u8], opening: &[u8]) -> Self {
        let seed = stable_hash(caller.as_bytes());
        let chunks = text.as_chunks::<BLOCK_BYTES>().0;
        let hashes = chunks.iter().scan(seed, |hash, block| {
            *hash = chain(*hash, block);
            Some(*hash)
        });
        let skipped = chunks.len().saturating_sub(MAX_BLOCKS);
        let mut blocks = Vec::with_capacity(chunks.len() - skipped);
        blocks.extend(hashes.skip(skipped));
        Self { opening: chain(seed, opening), blocks, skipped }
    }

    /// For a request that has no prompt.
    pub fn arbitrary(number: u64) -> Self {
        Self { opening: number, blocks: Vec::new(), skipped: 0 }
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<u64>()
    }
}
