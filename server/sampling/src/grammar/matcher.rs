//! One answer's place in a compiled grammar, and the memory that this takes as the answer grows.
//!
//! A request's answers share one lexer, which builds its states as they are reached.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::TokenParser;
use llguidance::earley::{BiasComputer, ParserRecognizer};
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{SimpleVob, TokTrie};
use penstock_budget::Reservation;

use super::compiler::summary;
use crate::SamplingError;

/// Its lists may have just doubled, and the library counts only what is in them.
const SLACK: usize = 2;
const ITEM_BYTES: usize = 16;

/// A grammar at the start of an answer.
pub(super) struct Start {
    field: &'static str,
    parser: Mutex<TokenParser>,
    lexer_memory: Mutex<Reservation>,
}

impl Start {
    pub fn lexer_bytes(parser: &TokenParser) -> usize {
        SLACK * parser.parser.lexer_stats().num_bytes
    }

    pub fn new(field: &'static str, parser: TokenParser, lexer_memory: Reservation) -> Self {
        Self { field, parser: parser.into(), lexer_memory: lexer_memory.into() }
    }

    /// An empty one, of the same caller.
    pub fn reservation(&self) -> Reservation {
        self.lexer_memory.lock().unwrap_or_else(PoisonError::into_inner).split_off(0)
    }
}

/// The library gives its lexer fuel only for a mask. An answer that never needs one would run dry, so
/// it asks for this, which is not cached.
struct EmptyMask<'a>(&'a TokTrie);

impl BiasComputer for EmptyMask<'_> {
    fn compute_bias(&self, _: &mut ParserRecognizer<'_>, _: &[u8]) -> SimpleVob {
        self.0.alloc_token_set()
    }

    fn trie(&self) -> &TokTrie {
        self.0
    }
}

pub(super) struct Matcher {
    start: Arc<Start>,
    parser: TokenParser,
    /// The parser's items for the text so far, which it keeps.
    items: usize,
    /// After one, the parser may be in any state.
    failure: Option<SamplingError>,
}

impl Matcher {
    pub fn new(start: &Arc<Start>) -> Self {
        let parser = start.parser.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { start: start.clone(), items: parser.parser_stats().all_items, parser, failure: None }
    }

    pub fn item_bytes(&self) -> usize {
        SLACK * self.items * ITEM_BYTES
    }

    /// Reserves what the lexer has grown by, and gives it fuel for one more token.
    pub fn settle(&mut self) -> Result<(), SamplingError> {
        let bytes = self.run(|parser| {
            parser.parser.compute_bias(&EmptyMask(parser.token_env.tok_trie()), &[0]);
            Ok(Start::lexer_bytes(parser))
        })?;
        let memory = &self.start.lexer_memory;
        Ok(memory.lock().unwrap_or_else(PoisonError::into_inner).try_grow_to(bytes)?)
    }

    pub fn is_stopped(&self) -> bool {
        self.parser.stopped()
    }

    pub fn can_end(&mut self) -> Result<bool, SamplingError> {
        self.run(|parser| Ok(parser.is_accepting()))
    }

    /// Whether all of `tokens` may come next.
    pub fn allows(&mut self, tokens: &[u32]) -> Result<bool, SamplingError> {
        self.run(|parser| Ok(parser.validate_tokens_raw(tokens)? == tokens.len()))
    }

    /// The tokens that may come next, unless the grammar is at its end.
    pub fn mask(&mut self) -> Result<Option<SimpleVob>, SamplingError> {
        self.run(|parser| (!parser.stopped()).then(|| parser.compute_mask()).transpose())
    }

    pub fn consume(&mut self, token: u32) -> Result<(), SamplingError> {
        let before = self.parser.parser_stats().all_items;
        self.run(|parser| parser.consume_token(token).and_then(|_| parser.check_stop()))?;
        self.items += self.parser.parser_stats().all_items - before;
        Ok(())
    }

    fn run<T>(
        &mut self,
        work: impl FnOnce(&mut TokenParser) -> anyhow::Result<T>,
    ) -> Result<T, SamplingError> {
        self.failure.clone().map_or(Ok(()), Err)?;
        catch_unwind(AssertUnwindSafe(|| work(&mut self.parser))).map_err(|error| {
            let failure =
                SamplingError::Grammar { field: self.start.field, reason: summary(&error) };
            self.failure.insert(failure).clone()
        })
    }
}
