//! Grammars and JSON schemas, matched by llguidance.

mod call;
mod cfg;
mod classes;
mod compiled;
pub(crate) mod compiler;
mod distinct;
mod gbnf;
mod lark;
mod library;
mod lowering;
mod matcher;
mod meter;
mod position;
mod prefill;
mod regex;
mod rules;
mod scanner;
mod schema;
mod source;
mod triggers;
mod unordered;

use std::sync::Arc;

use llguidance::toktrie::SimpleVob;
use penstock_budget::{Budget, Reservation, Tally};
use penstock_policy::Settings;

pub(crate) use self::compiled::CompiledGrammar;
use self::position::Position;
use self::source::Source;
use self::triggers::{Search, Triggered, Triggers};
use crate::SamplingError;
use crate::candidate::MASKED;
use crate::reasoning::Place;

/// A parser with no text yet.
const PARSER_BYTES: usize = 64 << 10;
/// For each byte that a sleeping grammar has seen.
const SEARCHED_BYTES: usize = 256;

/// Checks as much of a GBNF grammar as needs no model: all but the tokens that it names.
pub fn check_grammar(settings: &Settings) -> Result<(), SamplingError> {
    Source::read(settings, None, &Tally::new(&Budget::unlimited().share())).map(drop)
}

/// Where one sequence's output stands in its grammar.
pub(crate) struct Grammar {
    compiled: Arc<CompiledGrammar>,
    position: Position,
    /// Whether a lenient grammar could not go on, and has left the rest of the text free.
    has_given_way: bool,
    /// Present while a lazy grammar sleeps.
    search: Option<Search>,
    searched_bytes: usize,
    memory: Reservation,
}

impl Grammar {
    pub fn new(compiled: &Arc<CompiledGrammar>) -> Result<Self, SamplingError> {
        let mut memory = compiled.lexer.reservation();
        memory.try_grow(Self::fixed_bytes(compiled) + compiled.start_bytes())?;
        let mut position = compiled.start();
        position.matcher.settle()?;
        Ok(Self {
            compiled: compiled.clone(),
            position,
            has_given_way: false,
            search: compiled.triggers.as_ref().map(|_| Search::default()),
            searched_bytes: 0,
            memory,
        })
    }

    /// The parser keeps a mask of the vocabulary, and makes others.
    fn fixed_bytes(compiled: &CompiledGrammar) -> usize {
        let search = compiled.triggers.as_ref().map_or(0, Triggers::search_bytes);
        PARSER_BYTES + compiled.vocabulary.size() / 2 + search
    }

    pub fn allows(&mut self, token: u32) -> Result<bool, SamplingError> {
        Ok(self.search.is_some() || self.unless_given_way(|it| it.fits(token))?.unwrap_or(true))
    }

    /// The logits, with every token that may not come next masked.
    pub fn mask(&mut self, logits: &[f32]) -> Result<Vec<f32>, SamplingError> {
        Ok(self.unless_given_way(|it| it.masked(logits))?.unwrap_or_else(|| logits.to_vec()))
    }

    pub fn accept(&mut self, token: u32, place: Place) -> Result<(), SamplingError> {
        self.unless_given_way(|it| it.follow(token, place)).map(drop)
    }

    fn unless_given_way<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, SamplingError>,
    ) -> Result<Option<T>, SamplingError> {
        match (!self.has_given_way).then(|| work(self)).transpose() {
            Err(SamplingError::Grammar { .. } | SamplingError::AllMasked)
                if self.compiled.is_lenient =>
            {
                self.has_given_way = true;
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn fits(&mut self, token: u32) -> Result<bool, SamplingError> {
        let (can_spell, Self { compiled, position, .. }) = (self.can_spell(token), self);
        if compiled.vocabulary.is_end(token) {
            return position.matcher.can_end();
        }
        Ok(can_spell
            && !position.matcher.is_stopped()
            && position.matcher.allows(&[token])?
            && position.keeps_distinct(compiled.vocabulary.piece(token))?)
    }

    fn masked(&mut self, logits: &[f32]) -> Result<Vec<f32>, SamplingError> {
        let (mut masked, vocabulary) =
            (vec![MASKED; logits.len()], self.compiled.vocabulary.clone());
        let mut has_way_on = self.position.matcher.can_end()?;
        for &token in vocabulary.end_tokens().iter().filter(|_| has_way_on) {
            masked[token as usize] = logits[token as usize];
        }
        for token in self.position.matcher.mask()?.iter().flat_map(SimpleVob::iter) {
            if self.can_spell(token) && self.position.keeps_distinct(vocabulary.piece(token))? {
                (masked[token as usize], has_way_on) = (logits[token as usize], true);
            }
        }
        if has_way_on { Ok(masked) } else { Err(SamplingError::AllMasked) }
    }

    fn follow(&mut self, token: u32, place: Place) -> Result<(), SamplingError> {
        let compiled = self.compiled.clone();
        if compiled.vocabulary.is_end(token) {
            return Ok(());
        }
        let piece = compiled.vocabulary.piece(token);
        let (Some(search), Some(triggers)) = (&mut self.search, &compiled.triggers) else {
            return self.consume(token, piece);
        };
        self.searched_bytes += piece.len();
        let triggered = match place {
            Place::Outside => {
                search.push(triggers, (token, piece), || compiled.lexer.reservation().into())?
            }
            Place::Inside => None,
            Place::Ends(offset) => {
                search.restart(&piece[offset..]);
                None
            }
        };
        let Some(Triggered { bytes, tokens }) = triggered else { return self.reserve() };
        self.search = None;
        let bytes = bytes.chunks(1).map(|byte| (compiled.vocabulary.byte_token(byte[0]), byte));
        let tokens = tokens.into_iter().map(|token| (token, compiled.vocabulary.piece(token)));
        for (token, piece) in bytes.chain(tokens) {
            if self.position.matcher.is_stopped() || !self.position.matcher.allows(&[token])? {
                let reason = "the text from the trigger on does not fit the grammar".into();
                return Err(SamplingError::Grammar { field: "grammar_triggers", reason });
            }
            self.consume(token, piece)?;
        }
        Ok(())
    }

    fn consume(&mut self, token: u32, piece: &[u8]) -> Result<(), SamplingError> {
        self.position.consume(token, piece)?;
        self.reserve()
    }

    fn reserve(&mut self) -> Result<(), SamplingError> {
        let grown = self.searched_bytes * SEARCHED_BYTES + self.position.memory();
        Ok(self.memory.try_grow_to(Self::fixed_bytes(&self.compiled) + grown)?)
    }

    fn can_spell(&self, token: u32) -> bool {
        let CompiledGrammar { vocabulary, hidden, .. } = &*self.compiled;
        vocabulary.is_text(token) && hidden.binary_search(&token).is_err()
    }
}
