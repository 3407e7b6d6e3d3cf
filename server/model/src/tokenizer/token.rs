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

/// One token, while a file is being read.
#[derive(Clone)]
pub(super) struct Token {
    /// The text that it stands for, which need not be whole characters.
    pub bytes: Vec<u8>,
    pub kind: TokenKind,
}

impl Token {
    pub const UNUSED: Self = Self { bytes: Vec::new(), kind: TokenKind::Unused };
}

/// Every token, as an open model keeps them. A [`Token`] each would take five times the memory.
pub(super) struct TokenTable {
    /// Those of all tokens, end to end.
    bytes: Vec<u8>,
    /// Where each token's bytes start, and then where the last one's end.
    starts: Vec<u32>,
    kinds: Vec<TokenKind>,
}

impl TokenTable {
    pub fn new(tokens: &[Token]) -> Result<Self, String> {
        let mut bytes = Vec::with_capacity(tokens.iter().map(|token| token.bytes.len()).sum());
        let mut starts = Vec::with_capacity(tokens.len() + 1);
        starts.push(0);
        for token in tokens {
            bytes.extend_from_slice(&token.bytes);
            starts.push(offset(bytes.len())?);
        }
        Ok(Self { bytes, starts, kinds: tokens.iter().map(|token| token.kind).collect() })
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// Drops the last tokens, or adds unused ones.
    pub fn resize(&mut self, len: usize) {
        self.starts.truncate(len + 1);
        self.kinds.resize(len, TokenKind::Unused);
        self.kinds.shrink_to_fit();
    }

    /// An id past the vocabulary has none.
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        match self.starts.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn kind(&self, id: TokenId) -> TokenKind {
        self.kinds.get(id as usize).copied().unwrap_or(TokenKind::Unused)
    }
}

/// A place in one of a vocabulary's tables.
pub(super) fn offset(place: usize) -> Result<u32, String> {
    place.try_into().map_err(|_| "is damaged: its vocabulary takes more than 4 GiB".into())
}
