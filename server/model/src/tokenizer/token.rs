//! The entries of a vocabulary.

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
    /// Pieces of characters, with one token for all that is unknown.
    Unigram,
}

#[derive(Clone)]
pub(super) struct Token {
    /// The text that it stands for, which need not be whole characters.
    pub bytes: Vec<u8>,
    pub kind: TokenKind,
}

impl Token {
    pub const UNUSED: Self = Self { bytes: Vec::new(), kind: TokenKind::Unused };
}
