//! Byte-pair encoding, with the `tokenizers` crate's merges.

use tokenizers::Model;
use tokenizers::models::bpe::{BPE, BpeBuilder, Merges, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::token::TokenId;
use super::windows;
use crate::error::excerpt;

pub(super) struct Bpe {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    model: BPE,
    /// Bytes that have no token, as the byte-level alphabet spells them. They are dropped, and
    /// their neighbours do not merge across the gap.
    holes: Vec<char>,
}

/// The parts of a [`Bpe`].
pub(super) struct BpeConfig {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    pub vocabulary: Vocab,
    pub merges: Merges,
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// The vocabulary is in characters, with `<0xNN>` tokens for the rest, and not in bytes.
    pub byte_fallback: bool,
}

impl Bpe {
    pub fn new(config: BpeConfig) -> Result<Self, String> {
        let BpeConfig { normalizer, pre_tokenizer, vocabulary, merges, .. } = config;
        let is_hole =
            |letter: &char| !config.byte_fallback && !vocabulary.contains_key(&letter.to_string());
        let holes = ByteLevel::alphabet().into_iter().filter(is_hole).collect();
        let model = BpeBuilder::new()
            .vocab_and_merges(vocabulary, merges)
            // Long words would fill the cache with 80 MB, for good.
            .cache_capacity(0)
            .ignore_merges(config.whole_words)
            .byte_fallback(config.byte_fallback)
            .build()
            .map_err(|cause| format!("the merges do not fit the vocabulary: {}", excerpt(cause)))?;
        Ok(Self { normalizer, pre_tokenizer, model, holes })
    }

    pub fn encode(&self, text: &str, is_first: bool, ids: &mut Vec<TokenId>) {
        let merge = |text: &str| {
            let tokens = self.model.tokenize(text);
            let tokens = tokens.expect("only an unknown-token setting fails, and we use none");
            tokens.iter().map(|token| (token.id, token.offsets.0)).collect()
        };
        self.pre_tokenizer.for_each_word(text, is_first, &mut |word| {
            word.split(&self.holes[..]).for_each(|part| windows::encode(part, ids, merge));
        });
    }
}

/// A merge as both formats write it: two spellings with a space between.
pub(super) fn parse_merge(merge: &str) -> Result<(String, String), String> {
    match merge.split_once(' ') {
        Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
        None => Err(format!("the merge {:?} is not two tokens", excerpt(merge))),
    }
}
