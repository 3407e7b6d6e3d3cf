//! One answer's place in a compiled grammar, and the memory that this takes as the answer grows.
//!
//! A request's answers share one lexer, which builds its states as they are reached.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llguidance::TokenParser;
use llguidance::earley::{BiasComputer, ParserRecognizer};
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{Recognizer, SimpleVob, TokTrie};
use penstock_budget::{Reservation, Tally};

use super::compiler::summary;
use super::regex::FUEL_BYTES;
use crate::SamplingError;

/// Its lists may have just doubled, and the library counts only what is in them.
const SLACK: usize = 2;
const ITEM_BYTES: usize = 16;

/// The memory of the lexer that a request's answers share.
pub(super) struct Lexer(Mutex<Reservation>);

impl Lexer {
    pub fn bytes(&self) -> usize {
        self.memory().bytes()
    }

    /// An empty one, of the same caller.
    pub fn reservation(&self) -> Reservation {
        self.memory().split_off(0)
    }

    fn memory(&self) -> MutexGuard<'_, Reservation> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn lexer_bytes(parser: &TokenParser) -> usize {
    SLACK * parser.parser.lexer_stats().num_bytes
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

#[derive(Clone)]
pub(super) struct Matcher {
    /// The request field that errors name.
    field: &'static str,
    lexer: Arc<Lexer>,
    parser: TokenParser,
    /// The parser's items for the text so far, which it keeps.
    items: usize,
    /// After one, the parser may be in any state.
    failure: Option<SamplingError>,
}

impl Matcher {
    /// It takes the memory of the lexer from `tally`.
    pub fn new(
        field: &'static str,
        parser: TokenParser,
        tally: &Tally,
    ) -> Result<Self, SamplingError> {
        let (bytes, items) = (lexer_bytes(&parser), parser.parser_stats().all_items);
        tally.charge(bytes)?;
        let lexer = Arc::new(Lexer(tally.split_off(bytes).into()));
        Ok(Self { field, lexer, parser, items, failure: None })
    }

    pub fn lexer(&self) -> Arc<Lexer> {
        self.lexer.clone()
    }

    pub fn item_bytes(&self) -> usize {
        SLACK * self.items * ITEM_BYTES
    }

    /// What the library has done so far, in the units of a meter.
    pub fn work(&self) -> usize {
        let fuel = self.parser.parser.lexer_stats().total_fuel_spent;
        fuel * FUEL_BYTES + self.parser.parser_stats().all_items * ITEM_BYTES
    }

    /// Reserves what the lexer has grown by, and gives it fuel for one more token.
    pub fn settle(&mut self) -> Result<(), SamplingError> {
        let bytes = self.run(|parser| {
            parser.parser.compute_bias(&EmptyMask(parser.token_env.tok_trie()), &[0]);
            Ok(lexer_bytes(parser))
        })?;
        Ok(self.lexer.memory().try_grow_to(bytes)?)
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

    /// Lets `trial` push bytes, which are all taken back afterwards.
    pub fn try_bytes<T>(
        &mut self,
        trial: impl FnOnce(&mut ParserRecognizer) -> T,
    ) -> Result<T, SamplingError> {
        self.run(|parser| {
            Ok(parser.parser.with_recognizer(|recognizer| {
                recognizer.trie_started("trial");
                let outcome = trial(recognizer);
                recognizer.trie_finished();
                outcome
            }))
        })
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
            let failure = SamplingError::Grammar { field: self.field, reason: summary(&error) };
            self.failure.insert(failure).clone()
        })
    }
}
