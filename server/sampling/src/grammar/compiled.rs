//! A request's grammar or schema, compiled once for all its answers.

use std::sync::{Arc, Mutex, PoisonError};

use penstock_budget::{Refusal, Reservation, Tally};
use penstock_policy::Settings;

use super::compiler::{Compiled, Input};
use super::lowering::Attempt;
use super::matcher::{Lexer, Matcher};
use super::meter::{Fault, Meter};
use super::position::Position;
use super::prefill;
use super::source::Source;
use super::triggers::Triggers;
use crate::{SamplingError, Vocabulary, json_size};

/// What compiling most small grammars takes.
const USUAL_BYTES: usize = 3 << 20;
/// The work that each lenient schema may take. It falls until they all fit together.
const ALLOWANCES: [usize; 5] = [32 << 20, 2 << 20, 256 << 10, 32 << 10, 0];

pub(crate) struct CompiledGrammar {
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) lexer: Arc<Lexer>,
    start: Mutex<Position>,
    /// Whether all its schemas are lenient, so that it gives way where it cannot go on.
    pub(super) is_lenient: bool,
    /// Control tokens that the output would not show, so that they cannot stand for their text.
    pub(super) hidden: Vec<u32>,
    /// Present if the grammar is lazy.
    pub(super) triggers: Option<Triggers>,
    /// What it keeps, with its lexer as that starts.
    pub bytes: usize,
    _memory: Reservation,
}

impl CompiledGrammar {
    /// About what [`Self::new`] will charge at its peak.
    pub fn estimate(settings: &Settings) -> usize {
        let text = settings.grammar.0.as_ref().map(|text| 16 * text.len());
        let schema = settings.json_schema.0.as_ref().map(|it| 4 * json_size::in_memory(it));
        text.or(schema).map_or(0, |bytes| USUAL_BYTES + bytes)
    }

    /// `preserved_tokens` are sorted. It leaves `tally` as it found it, and takes what it keeps.
    pub fn new(
        settings: &Settings,
        vocabulary: &Arc<Vocabulary>,
        preserved_tokens: &[u32],
        tally: &Tally,
    ) -> Result<Option<Self>, SamplingError> {
        Self::compile(settings, vocabulary, preserved_tokens, tally).map_err(|error| {
            let SamplingError::Memory(Refusal::TooLarge { share, .. }) = error else {
                return error;
            };
            let field = if settings.grammar.0.is_some() { "grammar" } else { "json_schema" };
            let reason = format!(
                "compiling it takes more than the {} MiB that one caller may have; make it smaller",
                share >> 20
            );
            SamplingError::Grammar { field, reason }
        })
    }

    /// Where each answer begins.
    pub(super) fn start(&self) -> Position {
        self.start.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn start_bytes(&self) -> usize {
        self.start.lock().unwrap_or_else(PoisonError::into_inner).memory()
    }

    fn compile(
        settings: &Settings,
        vocabulary: &Arc<Vocabulary>,
        preserved_tokens: &[u32],
        tally: &Tally,
    ) -> Result<Option<Self>, SamplingError> {
        let before = tally.charged();
        let Some(source) = Source::read(settings, Some(vocabulary), tally)? else {
            return Ok(None);
        };
        let for_source = tally.charged() - before;
        let start = begin(&source, vocabulary, tally)?;
        let (mut shown, leniency) = (source.named_tokens(), source.leniency());
        drop(source);
        tally.release(for_source);

        let triggers = (settings.grammar_lazy)
            .then(|| Triggers::new(&settings.grammar_triggers, vocabulary, tally))
            .transpose()?;
        tally.charge(2 * size_of_val(vocabulary.control_tokens()))?;
        shown.extend(preserved_tokens);
        shown.sort_unstable();
        let (control, lexer) = (vocabulary.control_tokens().iter().copied(), start.matcher.lexer());
        Ok(Some(Self {
            vocabulary: vocabulary.clone(),
            is_lenient: !leniency.is_empty() && !leniency.contains(&false),
            hidden: control.filter(|token| shown.binary_search(token).is_err()).collect(),
            triggers,
            bytes: lexer.bytes() + tally.charged() - before,
            lexer,
            start: start.into(),
            _memory: tally.split_off(tally.charged() - before),
        }))
    }
}

/// The place after the prefill. That may be any JSON, though the model's has a layout and an order.
fn begin(
    source: &Source,
    vocabulary: &Vocabulary,
    tally: &Tally,
) -> Result<Position, SamplingError> {
    let (before, has_schemas) = (tally.charged(), !source.leniency().is_empty());
    let meter = Meter::new(tally);
    let pay = |bytes, work| {
        let reason = || "reading the start of the answer takes too much work; shorten it".into();
        meter
            .work(work)
            .map_err(|_| SamplingError::Grammar { field: source.field, reason: reason() })?;
        Ok(tally.make_room(bytes)?)
    };
    let read = |start: &Position, text: &str| {
        let mut position = start.clone();
        let length = position.read(text.as_bytes(), vocabulary, pay)?;
        if length < text.len() {
            return Err(prefill::refusal(source.field, text, length));
        }
        Ok(tally.charge(position.memory()).map(|()| position)?)
    };
    let is_misfit =
        |it: &Result<_, _>| has_schemas && matches!(it, Err(SamplingError::Grammar { .. }));
    let read_either = |start: Position| match read(&start, &source.prefill) {
        misfit if is_misfit(&misfit) => read(&start, &prefill::compact(&source.prefill)),
        outcome => outcome,
    };
    let outcome = read_either(build(source, false, vocabulary, tally)?);
    if !is_misfit(&outcome) {
        return outcome;
    }
    tally.release(tally.charged() - before);
    read_either(build(source, true, vocabulary, tally)?)
}

fn build(
    source: &Source,
    is_relaxed: bool,
    vocabulary: &Vocabulary,
    tally: &Tally,
) -> Result<Position, SamplingError> {
    let (field, before) = (source.field, tally.charged());
    let refuse = |reason| SamplingError::Grammar { field, reason };
    let compiler = vocabulary.compiler().map_err(refuse)?;
    let tries = if source.leniency().contains(&true) { ALLOWANCES.len() } else { 1 };
    let mut failure = refuse(String::new());
    for &allowance in &ALLOWANCES[..tries] {
        tally.release(tally.charged() - before);
        let built = match source.lower(Attempt { allowance, is_relaxed }, &Meter::new(tally)) {
            Ok(input) => {
                compiler.compile(&input, field, tally).and_then(|Compiled { parser, bytes }| {
                    let has_marks = matches!(&input, Input::Cfg(cfg) if cfg.has_marks);
                    drop(input);
                    tally.release(tally.charged() - before);
                    tally.charge(bytes)?;
                    let mut matcher = Matcher::new(field, parser, tally)?;
                    matcher.settle().map(|()| Position::new(matcher, has_marks))
                })
            }
            Err(Fault::Invalid(reason)) => return Err(refuse(reason)),
            Err(Fault::TooLarge(reason)) => Err(refuse(reason.into())),
            Err(Fault::Memory(refusal)) => Err(refusal.into()),
        };
        match built {
            Err(
                error @ (SamplingError::Grammar { .. }
                | SamplingError::Memory(Refusal::TooLarge { .. })),
            ) => {
                failure = error;
            }
            outcome => return outcome,
        }
    }
    Err(failure)
}
