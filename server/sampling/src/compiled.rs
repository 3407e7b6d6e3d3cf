//! What all the answers of one request share. It is made once, within a reservation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use penstock_budget::{Reservation, Tally};
use penstock_policy::{BiasTarget, GrammarTrigger, LogitBias, Markup, Seed, Settings};

use crate::bans::Bans;
use crate::breakers::Breakers;
use crate::candidate::MASKED;
use crate::chain::uses_dry;
use crate::grammar::CompiledGrammar;
use crate::markup::MarkupReader;
use crate::reasoning::Reasoning;
use crate::stop_strings::StopStrings;
use crate::{SamplingError, StopMatcher, Vocabulary, json_size};

/// The settings' numbers and the smallest tables.
const BASE_BYTES: usize = 4 << 10;
/// A text or a list's entry, with what the allocator adds.
const ENTRY_BYTES: usize = 96;
/// A token's place in the map that sums its biases, and then in the table.
const BIASED_TOKEN_BYTES: usize = 40;

/// Settings that have been checked against a model, with their grammar and tables.
pub struct CompiledSettings {
    pub(crate) settings: Arc<Settings>,
    pub(crate) vocabulary: Arc<Vocabulary>,
    /// Each token's total bias, sorted by token.
    pub(crate) biases: Arc<[(u32, f32)]>,
    /// Present if the chain runs DRY.
    pub(crate) breakers: Option<Arc<Breakers>>,
    pub(crate) grammar: Option<Arc<CompiledGrammar>>,
    /// As it stands at the start of an answer.
    pub(crate) reasoning: Option<Reasoning>,
    pub(crate) markup: Arc<Markup>,
    pub(crate) bans: Bans,
    /// These three are sorted.
    preserved_tokens: Vec<u32>,
    stop_tokens: Vec<u32>,
    /// The control tokens that stop strings name.
    named_tokens: Vec<u32>,
    /// As it stands at the start of an answer.
    stops: StopMatcher,
    memory: Reservation,
}

impl CompiledSettings {
    /// The bytes that [`Self::new`] takes at its peak, those of `settings` included. A grammar's part
    /// is an estimate, since only compiling it tells.
    pub fn cost(settings: &Settings, vocabulary: &Vocabulary) -> usize {
        let passing = tokenizing_bytes(settings, vocabulary);
        table_bytes(settings, vocabulary) + passing.max(CompiledGrammar::estimate(settings))
    }

    /// It blocks while a grammar compiles. `memory` grows if it is short, and ends as large as what is
    /// kept.
    pub fn new(
        settings: Arc<Settings>,
        vocabulary: &Arc<Vocabulary>,
        memory: impl Into<Tally>,
    ) -> Result<Arc<Self>, SamplingError> {
        Self::with_markup(settings, Markup::default(), vocabulary, memory)
    }

    /// As [`Self::new`], for answers that may have reasoning or calls.
    pub fn with_markup(
        settings: Arc<Settings>,
        markup: Markup,
        vocabulary: &Arc<Vocabulary>,
        memory: impl Into<Tally>,
    ) -> Result<Arc<Self>, SamplingError> {
        settings.validate()?;
        let tally = memory.into();
        tally.release(tally.charged());
        let names: usize = markup.names.iter().map(|name| name.len() + ENTRY_BYTES).sum();
        let tables = table_bytes(&settings, vocabulary) + names;
        tally.charge(tables)?;
        tally.make_room(tokenizing_bytes(&settings, vocabulary))?;

        let preserved = settings.preserved_tokens.iter();
        let mut preserved_tokens: Vec<_> =
            preserved.filter_map(|text| vocabulary.single_token(text)).collect();
        preserved_tokens.sort_unstable();
        let biases = biases(&settings, vocabulary)?;
        let bans = Bans::new(&settings, vocabulary)?;
        let mut stop_tokens = settings.stop_token_ids.clone();
        stop_tokens.sort_unstable();
        let markup = Arc::new(markup);
        let reader = MarkupReader::new(&markup, &settings.generation_prompt);
        let reasoning = Reasoning::new(&settings, vocabulary)?;
        let breakers =
            uses_dry(&settings).then(|| vocabulary.breakers(&settings.dry_sequence_breakers));
        let grammar = CompiledGrammar::new(&settings, vocabulary, &preserved_tokens, &tally)?;
        Ok(Arc::new(Self {
            stops: StopMatcher::new(&settings, reader),
            named_tokens: named_tokens(&settings.stop, vocabulary),
            grammar: grammar.map(Arc::new),
            vocabulary: vocabulary.clone(),
            settings,
            biases,
            breakers,
            reasoning,
            markup,
            bans,
            preserved_tokens,
            stop_tokens,
            memory: tally.split_off(tables),
        }))
    }

    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        self.memory.bytes() + self.grammar.as_ref().map_or(0, |grammar| grammar.bytes)
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// The seed of choice number `choice`, counting from 0.
    pub fn seed(&self, choice: u32) -> Seed {
        self.settings.seed.for_completion(choice)
    }

    /// For one answer.
    pub fn stop_matcher(&self) -> StopMatcher {
        self.stops.clone()
    }

    pub fn is_stop_token(&self, token: u32) -> bool {
        self.stop_tokens.binary_search(&token).is_ok()
    }

    /// Whether it is a control token that a stop string must be able to match, shown or not.
    pub fn is_named_by_a_stop(&self, token: u32) -> bool {
        self.named_tokens.binary_search(&token).is_ok()
    }

    /// What `token` adds to the output. A control token adds nothing, unless `render_special` is
    /// set or it is among `preserved_tokens`.
    pub fn piece(&self, token: u32, render_special: bool) -> &[u8] {
        let shown = render_special
            || !self.vocabulary.is_control(token)
            || self.preserved_tokens.binary_search(&token).is_ok();
        if shown { self.vocabulary.piece(token) } else { &[] }
    }

    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }
}

impl std::fmt::Debug for CompiledSettings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("CompiledSettings").finish_non_exhaustive()
    }
}

/// The settings themselves, and all that is made of them but the grammar.
fn table_bytes(settings: &Settings, vocabulary: &Vocabulary) -> usize {
    let Settings { stop, dry_sequence_breakers: breakers, logit_bias, .. } = settings;
    let lists = [stop, breakers, &settings.preserved_tokens, &settings.reasoning_budget_end_tags];
    let single = [
        &settings.reasoning_budget_start_tag,
        &settings.reasoning_budget_message,
        &settings.generation_prompt,
    ];
    let texts = lists.into_iter().flatten().chain(single).chain(&settings.grammar.0);
    let lengths = (texts.map(String::len))
        .chain(settings.grammar_triggers.iter().map(|trigger| trigger.text().len()))
        .chain(logit_bias.iter().filter_map(biased_text).map(str::len));
    let own = lengths.map(|length| length + ENTRY_BYTES).sum::<usize>()
        + logit_bias.capacity() * size_of::<LogitBias>()
        + settings.json_schema.0.as_ref().map_or(0, json_size::in_memory);

    let tokens = logit_bias.iter().map(|bias| biased_text(bias).map_or(1, |text| text.len() + 1));
    let masked = vocabulary.end_tokens().len() + vocabulary.suppressed_tokens().len();
    let biases = (tokens.sum::<usize>() + masked).min(vocabulary.size()) * BIASED_TOKEN_BYTES;
    let dry = if uses_dry(settings) { Breakers::cost(breakers, vocabulary.size()) } else { 0 };
    let forced = 2 * size_of::<u32>() * settings.reasoning_budget_message.len();
    BASE_BYTES
        + own
        + biases
        + dry
        + forced
        + StopStrings::cost(stop)
        + Bans::cost(settings, vocabulary)
}

/// Texts are tokenized one at a time, so the longest decides.
fn tokenizing_bytes(settings: &Settings, vocabulary: &Vocabulary) -> usize {
    let triggers = settings.grammar_triggers.iter();
    let words = triggers.filter(|trigger| matches!(trigger, GrammarTrigger::Word(_)));
    let texts = (settings.logit_bias.iter().filter_map(biased_text))
        .chain(words.map(GrammarTrigger::text))
        .chain(settings.stop.iter().map(String::as_str))
        .chain([settings.reasoning_budget_message.as_str()]);
    vocabulary.tokenizing_bytes(texts.map(str::len).max().unwrap_or(0))
}

/// An end token is left out, as it ends the answer anyway.
fn named_tokens(stops: &[String], vocabulary: &Vocabulary) -> Vec<u32> {
    let tokens = stops.iter().flat_map(|stop| vocabulary.tokenize(stop, true));
    let named = tokens.filter(|&token| vocabulary.is_control(token) && !vocabulary.is_end(token));
    named.collect::<BTreeSet<_>>().into_iter().collect()
}

fn biased_text(bias: &LogitBias) -> Option<&str> {
    match &bias.target {
        BiasTarget::Text(text) => Some(text),
        BiasTarget::Token(_) => None,
    }
}

fn biases(
    settings: &Settings,
    vocabulary: &Vocabulary,
) -> Result<Arc<[(u32, f32)]>, SamplingError> {
    let mut totals = BTreeMap::<u32, f32>::new();
    for entry in &settings.logit_bias {
        let tokens = entry.tokens(&|text, special| vocabulary.tokenize(text, special));
        vocabulary.check("logit_bias", &tokens)?;
        for token in tokens {
            let total = totals.entry(token).or_default();
            *total = (*total + entry.bias).min(f32::MAX);
        }
    }
    let ends = if settings.ignore_eos { vocabulary.end_tokens() } else { &[] };
    totals.extend(ends.iter().chain(vocabulary.suppressed_tokens()).map(|&token| (token, MASKED)));
    Ok(totals.into_iter().collect())
}
