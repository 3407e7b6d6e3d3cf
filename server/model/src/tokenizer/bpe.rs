//! Byte-pair encoding. It gives the tokens that the `tokenizers` crate gives.

use hashbrown::HashMap;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::merges::Merges;
use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::sentencepiece::byte_tokens;
use super::spellings::Spellings;
use super::token::TokenId;
use super::windows;

pub(super) struct Bpe {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    letters: HashMap<char, TokenId>,
    /// For each byte of a character that has no token.
    byte_tokens: Option<Vec<TokenId>>,
    merges: Merges,
    /// Kept only if words are taken whole.
    words: Option<Spellings>,
    /// Bytes that have no token, as the byte-level alphabet spells them. They are dropped, and
    /// their neighbours do not merge across the gap.
    holes: Vec<char>,
}

/// The parts of a [`Bpe`].
pub(super) struct BpeConfig<'a> {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    pub vocabulary: Spellings,
    pub merges: Vec<(&'a str, &'a str)>,
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// The vocabulary is in characters, with `<0xNN>` tokens for the rest, and not in bytes.
    pub byte_fallback: bool,
}

impl Bpe {
    pub fn new(config: BpeConfig) -> Result<Self, String> {
        let BpeConfig { normalizer, pre_tokenizer, vocabulary, merges, .. } = config;
        let letters: HashMap<_, _> = vocabulary.letters().collect();
        let is_hole = |letter: &char| !config.byte_fallback && !letters.contains_key(letter);
        Ok(Self {
            normalizer,
            pre_tokenizer,
            holes: ByteLevel::alphabet().into_iter().filter(is_hole).collect(),
            letters,
            byte_tokens: config.byte_fallback.then(|| byte_tokens(&vocabulary)).transpose()?,
            merges: Merges::new(&merges, &vocabulary)?,
            words: config.whole_words.then_some(vocabulary),
        })
    }

    pub fn encode(&self, text: &str, is_first: bool, ids: &mut Vec<TokenId>) {
        self.pre_tokenizer.for_each_word(text, is_first, &mut |word| {
            for part in word.split(&self.holes[..]) {
                windows::encode(part, ids, |window| self.merge(window));
            }
        });
    }

    fn merge(&self, text: &str) -> Vec<(TokenId, usize)> {
        if let Some(id) = self.words.as_ref().and_then(|words| words.id(text)) {
            return vec![(id, 0)];
        }
        let mut tokens = Vec::with_capacity(text.len());
        for (start, letter) in text.char_indices() {
            if let Some(&id) = self.letters.get(&letter) {
                tokens.push((id, start));
            } else if let Some(byte_tokens) = &self.byte_tokens {
                let bytes = text[start..start + letter.len_utf8()].bytes();
                tokens.extend(bytes.map(|byte| byte_tokens[usize::from(byte)]).zip(start..));
            }
        }
        self.merges.apply(&mut tokens);
        tokens
    }
}
