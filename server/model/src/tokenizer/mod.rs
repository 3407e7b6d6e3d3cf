//! Text to tokens and back, with llama-server's rules for special tokens in either format.

mod bpe;
mod byte_level;
mod end_tokens;
mod from_folder;
mod from_gguf;
mod infill;
mod markers;
mod sentencepiece;
mod wordpiece;
mod words;

use std::fmt;
use std::path::Path;

use self::bpe::Bpe;
pub use self::infill::InfillTokens;
use self::markers::{Fragment, Markers};
use self::sentencepiece::SentencePiece;
use self::wordpiece::WordPiece;
use crate::error::Error;
use crate::source::Source;

pub type TokenId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// Ordinary text, or a single byte of it.
    Text,
    /// Read from text only under `parse_special`, and shown only on request.
    Control,
    /// Added to the vocabulary as a whole: always read from text as one token, and always shown.
    UserDefined,
    /// Padding, with no text.
    Unused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VocabularyKind {
    /// Pieces of characters, with a token for each byte to fall back on.
    SentencePiece,
    /// Pieces of bytes.
    ByteLevelBpe,
    /// Pieces of normalized words.
    WordPiece,
}

#[derive(Clone)]
struct Token {
    /// The text that it stands for, which need not be whole characters.
    bytes: Vec<u8>,
    kind: TokenKind,
}

impl Token {
    const UNUSED: Self = Self { bytes: Vec::new(), kind: TokenKind::Unused };

    fn text(vocabulary: VocabularyKind, spelling: &str) -> Self {
        let bytes = match vocabulary {
            VocabularyKind::SentencePiece => sentencepiece::decode(spelling),
            VocabularyKind::ByteLevelBpe => byte_level::decode(spelling),
            VocabularyKind::WordPiece => wordpiece::decode(spelling),
        };
        Self { bytes, kind: TokenKind::Text }
    }
}

/// Encodes text that holds no special tokens.
enum Encoder {
    Bpe(Box<Bpe>),
    SentencePiece(SentencePiece),
    WordPiece(Box<WordPiece>),
}

/// The tokens that have a job.
#[derive(Default)]
struct Roles {
    bos: Option<TokenId>,
    eos: Option<TokenId>,
    adds_bos: bool,
    adds_eos: bool,
    ends: Vec<TokenId>,
    suppressed: Vec<TokenId>,
    infill: InfillTokens,
}

pub struct Tokenizer {
    kind: VocabularyKind,
    tokens: Vec<Token>,
    markers: Markers,
    encoder: Encoder,
    roles: Roles,
}

impl Tokenizer {
    /// Opens the tokenizer of a GGUF file or a Hugging Face folder. No weights are needed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load(&Source::open(path.as_ref())?)
    }

    pub(crate) fn load(source: &Source) -> Result<Self, Error> {
        match source {
            Source::Gguf(gguf) => from_gguf::load(&gguf.metadata),
            Source::Folder(folder) => from_folder::load(folder),
        }
    }

    /// Adds unused tokens for the rows of an embedding table that is longer than the vocabulary.
    /// Added tokens that have no row, such as one for images in a text model, are dropped.
    pub(crate) fn padded_to(mut self, rows: usize) -> Result<Self, String> {
        let size = self.tokens.len();
        let Roles { bos, eos, ends, suppressed, .. } = &self.roles;
        let has_job =
            |id| bos.iter().chain(eos).chain(ends).chain(suppressed).any(|&job| job == id);
        if (rows as TokenId..size as TokenId)
            .any(|id| self.token_kind(id) == TokenKind::Text || has_job(id))
        {
            return Err(format!("the tokenizer has {size} tokens, but the weights only {rows}"));
        }
        self.markers.keep_below(rows as TokenId);
        self.tokens.resize(rows, Token::UNUSED);
        Ok(self)
    }

    /// `add_special` adds the BOS and EOS tokens if the model asks for them. `parse_special` reads
    /// the text of a control token as that token.
    pub fn encode(&self, text: &str, add_special: bool, parse_special: bool) -> Vec<TokenId> {
        let mut ids = Vec::new();
        ids.extend(self.added_bos().filter(|_| add_special));
        for (index, fragment) in self.markers.split(text, parse_special).into_iter().enumerate() {
            match (fragment, &self.encoder) {
                (Fragment::Token(id), _) => ids.push(id),
                (Fragment::Text(text), Encoder::Bpe(bpe)) => bpe.encode(text, index == 0, &mut ids),
                (Fragment::Text(text), Encoder::SentencePiece(spm)) => spm.encode(text, &mut ids),
                (Fragment::Text(text), Encoder::WordPiece(wpm)) => wpm.encode(text, &mut ids),
            }
        }
        ids.extend(self.added_eos().filter(|_| add_special));
        ids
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
        self.tokens.get(id as usize).map_or(&[], |token| &token.bytes)
    }

    pub fn token_kind(&self, id: TokenId) -> TokenKind {
        self.tokens.get(id as usize).map_or(TokenKind::Unused, |token| token.kind)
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

    /// Every token that ends a generation, in order of id.
    pub fn end_tokens(&self) -> &[TokenId] {
        &self.roles.ends
    }

    /// Tokens that the model says must never be drawn.
    pub fn suppressed_tokens(&self) -> &[TokenId] {
        &self.roles.suppressed
    }
}

/// Those of `ids` that name a token. Lists are often copied from a larger model, or hold -1.
fn known_ids(ids: Option<Vec<i64>>, size: usize) -> Vec<TokenId> {
    let ids = ids.into_iter().flatten().filter_map(|id| TokenId::try_from(id).ok());
    ids.filter(|&id| (id as usize) < size).collect()
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({:?}, {} tokens)", self.kind, self.tokens.len())
    }
}
