//! Text to tokens and back, with llama-server's rules for special tokens in either format.

mod bpe;
mod byte_level;
mod charsmap;
mod encoder;
mod end_tokens;
mod from_folder;
mod from_gguf;
mod infill;
mod markers;
mod merges;
mod normalizer;
mod pre_tokenizer;
mod roles;
mod sentencepiece;
mod spellings;
mod token;
mod unigram;
mod windows;
mod wordpiece;
mod words;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use self::encoder::{Encoder, Parts};
use self::markers::{Fragment, Markers};
pub use self::roles::InfillTokens;
use self::roles::Roles;
use self::token::TokenTable;
pub use self::token::{TokenId, TokenKind, VocabularyKind};
use crate::error::Error;
use crate::source::Source;

/// What encoding takes for one window of a long word, and for a pattern's tables.
const LEAST_MEMORY: usize = 4 << 20;
/// A byte can be a token of four bytes, in a list with room to double, beside copies of the text.
const MEMORY_PER_BYTE: usize = 16;

pub struct Tokenizer {
    kind: VocabularyKind,
    tokens: TokenTable,
    markers: Markers,
    normalized_markers: Markers,
    encoder: Encoder,
    roles: Roles,
}

impl Tokenizer {
    /// Opens the tokenizer of a GGUF file or a Hugging Face folder. No weights are needed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load(&Source::open(path.as_ref())?)
    }

    pub(crate) fn load(source: &Source) -> Result<Self, Error> {
        let Parts { kind, tokens, markers, normalized_markers, encoder, roles } = match source {
            Source::Gguf(gguf) => from_gguf::load(&gguf.metadata)?,
            Source::Folder(folder) => from_folder::load(folder)?,
        };
        let tokens = TokenTable::new(&tokens).map_err(|it| source.metadata().error(it))?;
        Ok(Self { kind, tokens, markers, normalized_markers, encoder, roles })
    }

    /// Adds unused tokens for the rows of an embedding table that is longer than the vocabulary.
    /// Added tokens that have no row, such as one for images in a text model, are dropped.
    pub(crate) fn padded_to(mut self, rows: usize) -> Result<Self, String> {
        let (size, end) = (self.tokens.len(), rows as TokenId);
        let mut added = self.added_bos().into_iter().chain(self.added_eos());
        if added.any(|id| id >= end)
            || (end..size as TokenId).any(|id| self.token_kind(id) == TokenKind::Text)
        {
            return Err(format!("the tokenizer has {size} tokens, but the weights only {rows}"));
        }
        self.roles.keep_below(end);
        self.markers.keep_below(end);
        self.normalized_markers.keep_below(end);
        self.tokens.resize(rows);
        Ok(self)
    }

    /// `add_special` adds the BOS and EOS tokens if the model asks for them. `parse_special` reads
    /// the text of a control token as that token.
    pub fn encode(&self, text: &str, add_special: bool, parse_special: bool) -> Vec<TokenId> {
        let mut ids = Vec::new();
        ids.extend(self.added_bos().filter(|_| add_special));
        for (index, fragment) in self.markers.split(text, parse_special).enumerate() {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text(text) => self.encode_text(text, index == 0, &mut ids),
            }
        }
        ids.extend(self.added_eos().filter(|_| add_special));
        ids
    }

    fn encode_text(&self, text: &str, is_first: bool, ids: &mut Vec<TokenId>) {
        let text = self.encoder.normalize(text);
        for (index, fragment) in self.normalized_markers.split(&text, false).enumerate() {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text(text) => self.encoder.encode(text, is_first && index == 0, ids),
            }
        }
    }

    /// A rendered conversation. It gains no end token, after which a model would say nothing.
    pub fn encode_conversation(&self, text: &str) -> Vec<TokenId> {
        self.added_bos().into_iter().chain(self.encode(text, false, true)).collect()
    }

    /// The most that [`Self::encode`] allocates for any text of this length, its result included.
    pub fn encode_cost(&self, text_bytes: usize) -> usize {
        let per_byte = MEMORY_PER_BYTE * self.encoder.growth();
        text_bytes.saturating_mul(per_byte).saturating_add(LEAST_MEMORY)
    }

    /// The tokens' bytes, joined. Control tokens count only under `render_special`.
    pub fn decode_bytes(&self, ids: &[TokenId], render_special: bool) -> Vec<u8> {
        let shown = ids.iter().filter(|&&id| render_special || !self.is_control(id));
        shown.flat_map(|&id| self.token_bytes(id)).copied().collect()
    }

    /// As [`Self::decode_bytes`], with U+FFFD for bytes that are not UTF-8.
    pub fn decode(&self, ids: &[TokenId], render_special: bool) -> String {
        String::from_utf8_lossy(&self.decode_bytes(ids, render_special)).into_owned()
    }

    pub fn vocabulary_size(&self) -> usize {
        self.tokens.len()
    }

    pub fn vocabulary_kind(&self) -> VocabularyKind {
        self.kind
    }

    /// The token's raw bytes, control tokens included. An id past the vocabulary has none.
    pub fn token_bytes(&self, id: TokenId) -> &[u8] {
        self.tokens.bytes(id)
    }

    pub fn token_kind(&self, id: TokenId) -> TokenKind {
        self.tokens.kind(id)
    }

    pub fn is_control(&self, id: TokenId) -> bool {
        self.token_kind(id) == TokenKind::Control
    }

    pub fn bos(&self) -> Option<TokenId> {
        self.roles.bos
    }

    pub fn eos(&self) -> Option<TokenId> {
        self.roles.eos
    }

    /// The token that `add_special` puts first.
    pub fn added_bos(&self) -> Option<TokenId> {
        self.roles.bos.filter(|_| self.roles.adds_bos)
    }

    /// The token that `add_special` puts last.
    pub fn added_eos(&self) -> Option<TokenId> {
        self.roles.eos.filter(|_| self.roles.adds_eos)
    }

    /// The tokens that go before the first text of a pair, between the two, and after the second.
    pub fn around_a_pair(&self) -> [Vec<TokenId>; 3] {
        let end = Vec::from_iter(self.added_eos());
        let between = end.repeat(if self.roles.doubles_separator { 2 } else { 1 });
        [Vec::from_iter(self.added_bos()), between, end]
    }

    /// The texts of the special tokens, under the names by which a chat template knows them.
    /// `bos_token` and `eos_token` are always among them, and are empty if there is no such token.
    pub fn named_tokens(&self) -> BTreeMap<String, String> {
        let ends = [("bos_token", self.bos()), ("eos_token", self.eos())];
        let ends = ends.map(|(name, id)| (name.into(), self.decode(id.as_slice(), true)));
        ends.into_iter().chain(self.roles.named.clone()).collect()
    }

    /// Every token that ends a generation, in order of id.
    pub fn end_tokens(&self) -> &[TokenId] {
        &self.roles.ends
    }

    /// Those that the model declares, or else those known by their text. It scans the vocabulary.
    pub fn infill_tokens(&self) -> InfillTokens {
        infill::find(&self.tokens, self.roles.infill)
    }

    /// Tokens that the model says must never be drawn.
    pub fn suppressed_tokens(&self) -> &[TokenId] {
        &self.roles.suppressed
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({:?}, {} tokens)", self.kind, self.tokens.len())
    }
}
