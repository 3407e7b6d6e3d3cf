//! A request's grammar or schema, compiled once for all its answers.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use penstock_budget::{Refusal, Reservation, Tally};
use penstock_policy::Settings;

use super::compiler::Source;
use super::gbnf::Rules;
use super::layout::Layout;
use super::matcher::Start;
use super::triggers::Triggers;
use super::{lark, schema};
use crate::{SamplingError, Vocabulary, json_size};

/// What compiling most small grammars takes.
const USUAL_BYTES: usize = 3 << 20;

pub(crate) struct CompiledGrammar {
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) start: Arc<Start>,
    /// Present under a schema.
    pub(super) layout: Option<Layout>,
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

    fn compile(
        settings: &Settings,
        vocabulary: &Arc<Vocabulary>,
        preserved_tokens: &[u32],
        tally: &Tally,
    ) -> Result<Option<Self>, SamplingError> {
        let (before, mut shown) = (tally.charged(), preserved_tokens.to_vec());
        let source = match (&settings.grammar.0, &settings.json_schema.0) {
            (Some(text), _) => {
                let rules = Rules::parse(text, Some(vocabulary), tally)?;
                shown.extend(rules.named_tokens());
                let grammar = TopLevelGrammar::from_lark(lark::write(&rules));
                Source { field: "grammar", grammar, size: rules.size() }
            }
            (None, Some(given)) => {
                let field = "json_schema";
                let schema::Prepared { schema, size } = schema::prepare(given, field, tally)?;
                Source { field, grammar: TopLevelGrammar::from_json_schema(schema), size }
            }
            (None, None) => return Ok(None),
        };
        let (field, for_source) = (source.field, tally.charged() - before);
        let compiler = vocabulary.compiler();
        let compiler = compiler.map_err(|reason| SamplingError::Grammar { field, reason })?;
        let parser = compiler.compile(&source, tally)?;
        drop(source);
        // Its names and constants live on in the grammar.
        tally.release(for_source - for_source / 4);

        let lexer = Start::lexer_bytes(&parser);
        tally.charge(lexer)?;
        let start = Arc::new(Start::new(field, parser, tally.split_off(lexer)));
        let triggers = (settings.grammar_lazy)
            .then(|| Triggers::new(&settings.grammar_triggers, vocabulary, tally))
            .transpose()?;
        tally.charge(2 * size_of_val(vocabulary.control_tokens()))?;
        shown.sort_unstable();
        let control = vocabulary.control_tokens().iter().copied();
        Ok(Some(Self {
            vocabulary: vocabulary.clone(),
            start,
            layout: settings.json_schema.0.as_ref().map(Layout::new),
            hidden: control.filter(|token| shown.binary_search(token).is_err()).collect(),
            triggers,
            bytes: lexer + tally.charged() - before,
            _memory: tally.split_off(tally.charged() - before),
        }))
    }
}
