//! llguidance, set up for one vocabulary.
//!
//! Its ids are the model's, then one for each byte, then one end token of its own. The bytes let a
//! lazy grammar start in the middle of a token. The model's end tokens are judged outside it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread;

use anyhow::anyhow;
use llguidance::api::{GrammarInit, ParserLimits};
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Logger, ParserFactory, TokenParser};
use penstock_budget::Tally;

use super::cfg::Cfg;
use super::lark::Lark;
use super::library;
use super::regex::FUEL_BYTES;
use crate::SamplingError;

/// The library recurses along Lark's chains of rules, and takes this much for each link.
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
/// What stays of each once the grammar is compiled.
const KEPT_SYMBOL_BYTES: usize = 512;
const KEPT_FUEL_BYTES: usize = 16;

/// No UTF-8 has it. It stands for the end of the text.
pub(crate) const END_BYTE: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

pub(crate) struct Compiler(ParserFactory);

/// A grammar as the library is given it.
pub(super) enum Input {
    Cfg(Box<Cfg>),
    Lark(Lark),
}

pub(super) struct Compiled {
    pub parser: TokenParser,
    /// What it keeps, beside its lexer.
    pub bytes: usize,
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

    pub(super) fn compile(
        &self,
        input: &Input,
        field: &'static str,
        tally: &Tally,
    ) -> Result<Compiled, SamplingError> {
        let most = ParserLimits::default();
        // Ours have been charged for as they were made.
        let (depth, own_symbols) = match input {
            Input::Cfg(cfg) => (0, cfg.definitions.len()),
            Input::Lark(lark) => (lark.depth, 0),
        };
        let stack = STACK_BYTES + depth * STACK_BYTES_PER_LEVEL;
        let (mut symbols, mut fuel) = (FIRST_SYMBOLS, FIRST_FUEL + 16 * own_symbols);
        loop {
            tally.make_room(stack + symbols * SYMBOL_BYTES + fuel * FUEL_BYTES)?;
            let limits = ParserLimits {
                max_grammar_size: own_symbols + symbols,
                initial_lexer_fuel: fuel as u64,
                step_max_items: MAX_ITEMS_PER_MASK,
                verbose_errors: false,
                ..ParserLimits::default()
            };
            let cause = match on_stack(stack, || self.attempt(input, limits))? {
                Ok(parser) => {
                    let own = if let Input::Cfg(cfg) = input { cfg.kept_bytes() } else { 0 };
                    let bytes = own
                        + (symbols - FIRST_SYMBOLS / 2) * KEPT_SYMBOL_BYTES
                        + (fuel - FIRST_FUEL) * KEPT_FUEL_BYTES;
                    return Ok(Compiled { parser, bytes });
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
                return Err(SamplingError::Grammar { field, reason: cause });
            }
        }
    }

    fn attempt(&self, input: &Input, limits: ParserLimits) -> Result<TokenParser, String> {
        let compile = || {
            let tokens = self.0.tok_env().tok_trie().vocab_size() as u32;
            let grammar = match input {
                Input::Cfg(cfg) => {
                    library::translate(cfg, tokens, limits.initial_lexer_fuel as usize)?
                }
                Input::Lark(lark) => GrammarInit::Serialized(lark.grammar.clone()),
            };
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
        line if line.contains("too many expressions") => {
            "its regular expressions are too hard to match; use fewer look-aheads or smaller lengths"
                .into()
        }
        // The library asserts this.
        line if line.contains("grammar.symbols.len()") => {
            "it compiles to over 65000 symbols; make it smaller".into()
        }
        line => line.chars().take(300).collect(),
    }
}
