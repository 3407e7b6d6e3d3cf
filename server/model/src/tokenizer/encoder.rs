//! The four ways to turn text into tokens.

use std::borrow::Cow;

use super::bpe::Bpe;
use super::markers::Markers;
use super::roles::Roles;
use super::sentencepiece::SentencePiece;
use super::token::{Token, TokenId, TokenKind, VocabularyKind};
use super::unigram::{self, Unigram};
use super::wordpiece::WordPiece;
use super::{byte_level, sentencepiece, wordpiece};

/// A tokenizer, as its file describes it.
pub(super) struct Parts {
    pub kind: VocabularyKind,
    pub tokens: Vec<Token>,
    pub markers: Markers,
    /// Those that are matched only once the text is normalized, in any case for example.
    pub normalized_markers: Markers,
    pub encoder: Encoder,
    pub roles: Roles,
}

/// Encodes text that holds no special tokens.
pub(super) enum Encoder {
    Bpe(Box<Bpe>),
    SentencePiece(SentencePiece),
    WordPiece(Box<WordPiece>),
    Unigram(Box<Unigram>),
}

impl Encoder {
    pub fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self {
            Self::Bpe(bpe) => bpe.normalizer.apply(text),
            Self::SentencePiece(_) => text.into(),
            Self::WordPiece(pieces) => pieces.normalizer.apply(text),
            Self::Unigram(pieces) => pieces.normalizer.apply(text),
        }
    }

    /// `text` is normalized. `is_first` says that no special token comes before it.
    pub fn encode(&self, text: &str, is_first: bool, ids: &mut Vec<TokenId>) {
        match self {
            Self::Bpe(bpe) => bpe.encode(text, is_first, ids),
            Self::SentencePiece(pieces) => pieces.encode(text, ids),
            Self::WordPiece(pieces) => pieces.encode(text, ids),
            Self::Unigram(pieces) => pieces.encode(text, is_first, ids),
        }
    }

    /// How many times the memory of encoding grows, for the text that grows most.
    pub fn growth(&self) -> usize {
        match self {
            Self::Bpe(it) => it.normalizer.growth().max(it.pre_tokenizer.growth()),
            Self::WordPiece(it) => it.normalizer.growth().max(it.pre_tokenizer.growth()),
            Self::Unigram(it) => it.normalizer.growth().max(it.pre_tokenizer.growth()),
            // The mark for a space has three bytes.
            Self::SentencePiece(_) => 3,
        }
    }
}

pub(super) fn text_token(vocabulary: VocabularyKind, spelling: &str) -> Token {
    let bytes = match vocabulary {
        VocabularyKind::SentencePiece => sentencepiece::decode(spelling),
        VocabularyKind::ByteLevelBpe => byte_level::decode(spelling),
        VocabularyKind::WordPiece => wordpiece::decode(spelling),
        VocabularyKind::Unigram => unigram::decode(spelling),
    };
    Token { bytes, kind: TokenKind::Text }
}
