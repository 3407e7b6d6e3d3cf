//! Grammars and JSON schemas, matched by llguidance.

mod call;
mod classes;
mod compiled;
pub(crate) mod compiler;
mod expansion;
mod gbnf;
mod lark;
mod layout;
mod matcher;
mod scanner;
mod schema;
mod size;
mod triggers;

use std::sync::Arc;

use penstock_budget::{Budget, Reservation, Tally};
use penstock_policy::Settings;

pub(crate) use self::compiled::CompiledGrammar;
use self::gbnf::Rules;
use self::layout::Layout;
use self::matcher::Matcher;
use self::triggers::{Search, Triggered, Triggers};
use crate::SamplingError;
use crate::candidate::MASKED;
use crate::reasoning::Place;

/// A parser with no text yet, and what it takes for each byte of text.
const PARSER_BYTES: usize = 64 << 10;
const TEXT_BYTES: usize = 256;

/// Checks as much of a GBNF grammar as needs no model: all but the tokens that it names.
pub fn check_grammar(settings: &Settings) -> Result<(), SamplingError> {
    let Some(text) = &settings.grammar.0 else { return Ok(()) };
    Rules::parse(text, None, &Tally::new(&Budget::unlimited().share())).map(drop)
}

/// Where one sequence's output stands in its grammar.
pub(crate) struct Grammar {
    compiled: Arc<CompiledGrammar>,
    matcher: Matcher,
    layout: Option<Layout>,
    /// Present while a lazy grammar sleeps.
    search: Option<Search>,
    /// The length of the output.
    bytes: usize,
    memory: Reservation,
}

impl Grammar {
    pub fn new(compiled: &Arc<CompiledGrammar>) -> Result<Self, SamplingError> {
        let mut memory = compiled.start.reservation();
        memory.try_grow(Self::fixed_bytes(compiled))?;
        let mut matcher = Matcher::new(&compiled.start);
        matcher.settle()?;
        Ok(Self {
            compiled: compiled.clone(),
            matcher,
            layout: compiled.layout.clone(),
            search: compiled.triggers.as_ref().map(|_| Search::default()),
            bytes: 0,
            memory,
        })
    }

    /// The parser keeps a mask of the vocabulary, and makes others.
    fn fixed_bytes(compiled: &CompiledGrammar) -> usize {
        let search = compiled.triggers.as_ref().map_or(0, Triggers::search_bytes);
        PARSER_BYTES + compiled.vocabulary.size() / 2 + search
    }

    pub fn allows(&mut self, token: u32) -> Result<bool, SamplingError> {
        if self.search.is_some() {
            return Ok(true);
        }
        if self.compiled.vocabulary.is_end(token) {
            return self.matcher.can_end();
        }
        if self.matcher.is_stopped() || !self.can_spell(token) {
            return Ok(false);
        }
        Ok(self.matcher.allows(&[token])? && self.fits_layout(token))
    }

    /// The logits, with every token that may not come next masked.
    pub fn mask(&mut self, logits: &[f32]) -> Result<Vec<f32>, SamplingError> {
        let mut masked = vec![MASKED; logits.len()];
        if self.matcher.can_end()? {
            for &token in self.compiled.vocabulary.end_tokens() {
                masked[token as usize] = logits[token as usize];
            }
        }
        if let Some(allowed) = self.matcher.mask()? {
            allowed.iter_set_entries(|token| {
                if self.can_spell(token as u32) && self.fits_layout(token as u32) {
                    masked[token] = logits[token];
                }
            });
        }
        Ok(masked)
    }

    pub fn accept(&mut self, token: u32, place: Place) -> Result<(), SamplingError> {
        let compiled = self.compiled.clone();
        if compiled.vocabulary.is_end(token) {
            return Ok(());
        }
        let piece = compiled.vocabulary.piece(token);
        self.bytes += piece.len();
        let (Some(search), Some(triggers)) = (&mut self.search, &compiled.triggers) else {
            return self.consume(token, piece);
        };
        let triggered = match place {
            Place::Outside => {
                search.push(triggers, (token, piece), || compiled.start.reservation().into())?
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
            if self.matcher.is_stopped() || !self.matcher.allows(&[token])? {
                let reason = "the text from the trigger on does not fit the grammar".into();
                return Err(SamplingError::Grammar { field: "grammar_triggers", reason });
            }
            self.consume(token, piece)?;
        }
        Ok(())
    }

    fn consume(&mut self, token: u32, piece: &[u8]) -> Result<(), SamplingError> {
        self.layout.iter_mut().for_each(|layout| layout.advance(piece));
        self.matcher.consume(token)?;
        self.matcher.settle()?;
        self.reserve()
    }

    fn reserve(&mut self) -> Result<(), SamplingError> {
        let grown = self.bytes * TEXT_BYTES + self.matcher.item_bytes();
        Ok(self.memory.try_grow_to(Self::fixed_bytes(&self.compiled) + grown)?)
    }

    fn fits_layout(&mut self, token: u32) -> bool {
        let Self { layout: Some(layout), matcher, compiled, .. } = self else { return true };
        layout.allows(compiled.vocabulary.piece(token), |start, next| {
            let bytes = start.iter().chain([&next]);
            let tokens: Vec<_> = bytes.map(|&byte| compiled.vocabulary.byte_token(byte)).collect();
            // A matcher that has failed says so again at its next use.
            matcher.allows(&tokens).unwrap_or(false)
        })
    }

    fn can_spell(&self, token: u32) -> bool {
        let CompiledGrammar { vocabulary, hidden, .. } = &*self.compiled;
        vocabulary.is_text(token) && hidden.binary_search(&token).is_err()
    }
}
