//! llguidance, set up for one vocabulary.
//!
//! Its ids are the model's, then one for each byte, then one end token of its own. The bytes let a
//! lazy grammar start in the middle of a token. The model's end tokens are judged outside it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread;

use anyhow::anyhow;
use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Logger, ParserFactory, TokenParser};
use penstock_budget::Tally;

use super::size::Size;
use crate::SamplingError;

/// The library recurses along chains of rules and references, and takes this much for each link.
const STACK_BYTES_PER_LEVEL: usize = 12_800;
/// What it takes of its stack with no chain, and what it is given beyond that for safety.
const STACK_BYTES: usize = 256 << 10;
const SPARE_STACK_BYTES: usize = 8 << 20;
/// GBNF is parsed a character at a time, which takes far more items than the library expects.
const MAX_ITEMS_PER_MASK: usize = 20_000_000;

/// The library counts the symbols of a grammar, and its work on the lexer as fuel. Each limit starts
/// low and rises as the grammar needs, so that what is reserved for them stays near what is used.
const FIRST_SYMBOLS: usize = 512;
const FIRST_FUEL: usize = 16 << 10;
const SYMBOL_BYTES: usize = 1280;
const FUEL_BYTES: usize = 32;
/// What stays of a symbol once it is compiled.
const KEPT_SYMBOL_BYTES: usize = 512;

/// No UTF-8 has it. It stands for the end of the text.
pub(crate) const END_BYTE: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

pub(crate) struct Compiler(ParserFactory);

/// A grammar as the library reads it.
pub(super) struct Source {
    /// The request field that errors name.
    pub field: &'static str,
    pub grammar: TopLevelGrammar,
    pub size: Size,
}

impl Compiler {
    /// `words` has each token's text, which is empty if no grammar can spell it.
    pub fn new(mut words: Vec<Vec<u8>>) -> Result<Self, String> {
        words.extend((0..END_BYTE).map(|byte| vec![byte]));
        words.push(b"\xff<end>".to_vec());
        let size = words.len() as u32;
        let trie = TokTrie::from(&TokRxInfo::new(size, size - 1), &words);
        // This kind of environment never forces a tokenization, so any spelling of a text is allowed.
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        ParserFactory::new_simple(&tokens).map(Self).map_err(|error| summary(&error))
    }

    /// What the grammar's symbols keep stays charged to `tally`.
    pub(super) fn compile(
        &self,
        source: &Source,
        tally: &Tally,
    ) -> Result<TokenParser, SamplingError> {
        let most = ParserLimits::default();
        let stack = STACK_BYTES + source.size.depth * STACK_BYTES_PER_LEVEL;
        let mut symbols = FIRST_SYMBOLS + source.size.symbols.min(u16::MAX.into());
        let mut fuel = FIRST_FUEL + 4 * symbols;
        // The library has further copies of the schema that it is working on.
        let passing = stack + 3 * source.size.largest_schema;
        loop {
            tally.make_room(passing + symbols * SYMBOL_BYTES + fuel * FUEL_BYTES)?;
            let limits = ParserLimits {
                max_grammar_size: symbols,
                initial_lexer_fuel: fuel as u64,
                step_max_items: MAX_ITEMS_PER_MASK,
                verbose_errors: false,
                ..ParserLimits::default()
            };
            let cause = match on_stack(stack, || self.attempt(source, limits))? {
                Ok(parser) => {
                    tally.charge((symbols - FIRST_SYMBOLS / 2) * KEPT_SYMBOL_BYTES)?;
                    return Ok(parser);
                }
                Err(cause) => cause,
            };
            let lacks_fuel =
                ["fuel", "initial lexer", "expressions"].iter().any(|it| cause.contains(it));
            if cause.contains("number of symbols") && symbols < most.max_grammar_size {
                symbols += symbols / 2;
            } else if lacks_fuel && (fuel as u64) < most.initial_lexer_fuel {
                fuel = (3 * fuel).min(most.initial_lexer_fuel as usize);
            } else {
                return Err(SamplingError::Grammar { field: source.field, reason: cause });
            }
        }
    }

    fn attempt(&self, source: &Source, limits: ParserLimits) -> Result<TokenParser, String> {
        let compile = || {
            let grammar = GrammarInit::Serialized(source.grammar.clone());
            let (silent, plain) = (Logger::new(0, 0), InferenceCapabilities::default());
            let mut parser = self.0.create_parser_from_init_ext(grammar, silent, plain, limits)?;
            parser.start_without_prompt();
            parser.parser.get_error().map_or(Ok(parser), |error| Err(anyhow!(error.message())))
        };
        catch_unwind(AssertUnwindSafe(compile)).map_err(|error| summary(&error))
    }
}

/// Runs `work` on a thread that has twice `bytes` of stack. Only the pages in use are committed.
fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> Result<T, SamplingError> {
    let thread = thread::Builder::new().name("grammar".into());
    thread::scope(|scope| {
        let running = thread.stack_size(SPARE_STACK_BYTES + 2 * bytes).spawn_scoped(scope, work);
        let running = running.map_err(|error| SamplingError::Thread(error.to_string()))?;
        Ok(running.join().expect("the work catches its panics"))
    })
}

/// The first line of one of the library's errors. The rest is its own state.
pub(super) fn summary(error: &impl ToString) -> String {
    match error.to_string().lines().next().unwrap_or_default() {
        "NoExtensionBias" => "no text can complete it; give each rule a way to end".into(),
        line if line.contains("Current row has") => {
            "it has over 2000 ways to go on at one place; give it fewer alternatives or optional \
             properties"
                .into()
        }
        // The library asserts this.
        line if line.contains("grammar.symbols.len()") => {
            "it compiles to over 65000 symbols; make it smaller".into()
        }
        line => line.chars().take(300).collect(),
    }
}
