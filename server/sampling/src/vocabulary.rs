//! What sampling needs to know of a model's tokens.

use std::sync::{Arc, OnceLock};

use crate::SamplingError;
use crate::breakers::{BreakerCache, Breakers};
use crate::grammar::compiler::{Compiler, END_BYTE};
use crate::pieces::Pieces;

/// No token is longer than this, and tokenizing so short a text takes next to no memory.
const SHORT_TEXT_BYTES: usize = 1024;

/// A model's tokens as plain data.
#[derive(Debug, Clone, Default)]
pub struct VocabularyData<P> {
    /// Each token's bytes, as [`Pieces`].
    pub pieces: P,
    /// Tokens that render as nothing unless asked for.
    pub control_tokens: Vec<u32>,
    /// Tokens that end generation.
    pub end_tokens: Vec<u32>,
    /// Tokens that are never drawn.
    pub suppressed_tokens: Vec<u32>,
}

type Tokenizer = Box<dyn Fn(&str, bool) -> Vec<u32> + Send + Sync>;

/// A model's tokens, with the tables that samplers share. Build one for each model.
pub struct Vocabulary {
    data: VocabularyData<Box<dyn Pieces>>,
    tokenize: Tokenizer,
    /// The memory that tokenizing a text of so many bytes takes.
    tokenizing_cost: Box<dyn Fn(usize) -> usize + Send + Sync>,
    breakers: BreakerCache,
    /// Built for the first request that has a grammar.
    compiler: OnceLock<Result<Compiler, String>>,
}

impl Vocabulary {
    /// `tokenize` adds no special tokens, and parses their text only when its flag is true.
    pub fn new(
        mut data: VocabularyData<impl Pieces + 'static>,
        tokenize: impl Fn(&str, bool) -> Vec<u32> + Send + Sync + 'static,
    ) -> Result<Self, SamplingError> {
        for ids in [&mut data.control_tokens, &mut data.end_tokens, &mut data.suppressed_tokens] {
            ids.sort_unstable();
            ids.dedup();
        }
        let VocabularyData { pieces, control_tokens, end_tokens, suppressed_tokens } = data;
        let pieces: Box<dyn Pieces> = Box::new(pieces);
        let vocabulary = Self {
            data: VocabularyData { pieces, control_tokens, end_tokens, suppressed_tokens },
            tokenize: Box::new(tokenize),
            tokenizing_cost: Box::new(|bytes| bytes * 2 * size_of::<u32>()),
            breakers: BreakerCache::default(),
            compiler: OnceLock::new(),
        };
        vocabulary.check("the list of control tokens", vocabulary.control_tokens())?;
        vocabulary.check("the list of end tokens", vocabulary.end_tokens())?;
        vocabulary.check("the list of suppressed tokens", vocabulary.suppressed_tokens())?;
        Ok(vocabulary)
    }

    /// For a tokenizer that takes more memory than its result.
    #[must_use]
    pub fn with_tokenizing_cost(
        self,
        cost: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self { tokenizing_cost: Box::new(cost), ..self }
    }

    pub fn size(&self) -> usize {
        self.data.pieces.count()
    }

    /// A token's bytes, even a control token's. An unknown id has none.
    pub fn piece(&self, token: u32) -> &[u8] {
        self.data.pieces.piece(token)
    }

    pub fn is_control(&self, token: u32) -> bool {
        self.data.control_tokens.binary_search(&token).is_ok()
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.data.end_tokens.binary_search(&token).is_ok()
    }

    pub fn end_tokens(&self) -> &[u32] {
        &self.data.end_tokens
    }

    pub fn tokenize(&self, text: &str, parse_special: bool) -> Vec<u32> {
        (self.tokenize)(text, parse_special)
    }

    pub(crate) fn tokenizing_bytes(&self, text_bytes: usize) -> usize {
        if text_bytes > SHORT_TEXT_BYTES { (self.tokenizing_cost)(text_bytes) } else { 0 }
    }

    pub(crate) fn pieces(&self) -> &dyn Pieces {
        &*self.data.pieces
    }

    pub(crate) fn breakers(&self, texts: &[String]) -> Arc<Breakers> {
        self.breakers.table(texts, self.pieces(), |text| self.tokenize(text, false))
    }

    pub(crate) fn compiler(&self) -> Result<&Compiler, String> {
        let text = |token| if self.is_text(token) { self.piece(token).into() } else { Vec::new() };
        let build = || Compiler::new((0..self.size() as u32).map(text).collect());
        self.compiler.get_or_init(build).as_ref().map_err(String::clone)
    }

    /// Whether a token can be part of a grammar's text.
    pub(crate) fn is_text(&self, token: u32) -> bool {
        let piece = self.piece(token);
        !piece.is_empty() && !piece.contains(&END_BYTE) && !self.is_end(token)
    }

    /// The id by which a grammar knows one byte.
    pub(crate) fn byte_token(&self, byte: u8) -> u32 {
        self.size() as u32 + u32::from(byte)
    }

    pub(crate) fn control_tokens(&self) -> &[u32] {
        &self.data.control_tokens
    }

    pub(crate) fn suppressed_tokens(&self) -> &[u32] {
        &self.data.suppressed_tokens
    }

    /// The token that spells exactly `text`, special tokens included.
    pub(crate) fn single_token(&self, text: &str) -> Option<u32> {
        if text.len() > SHORT_TEXT_BYTES {
            return None;
        }
        match self.tokenize(text, true)[..] {
            [token] => Some(token),
            _ => None,
        }
    }

    /// Refuses ids that are no token's. `place` names where they came from.
    pub fn check(&self, place: &'static str, tokens: &[u32]) -> Result<(), SamplingError> {
        match tokens.iter().find(|&&token| token as usize >= self.size()) {
            Some(&token) => Err(SamplingError::TokenOutOfRange { place, token, size: self.size() }),
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for Vocabulary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Vocabulary").field("size", &self.size()).finish_non_exhaustive()
    }
}
