//! One sequence's sampler.

use std::sync::Arc;

use penstock_policy::{Seed, Settings};

use crate::candidate::MASKED;
use crate::candidates::Candidates;
use crate::chain::Chain;
use crate::grammar::Grammar;
use crate::random::{Generator, fresh_seed};
use crate::reasoning::{Place, Reasoning};
use crate::selector::{Draw, Selector};
use crate::{CompiledSettings, Probabilities, SamplingError, Vocabulary};

/// Handling this many candidates takes about as long as waking another thread.
const QUICK_WORK: usize = 2048;
/// The end of a reasoning block's text, here and for stop strings.
const REASONING_BYTES: usize = 2560;

/// A token that was drawn and recorded.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub token: u32,
    /// Present when `n_probs` is above 0.
    pub probabilities: Option<Probabilities>,
}

/// Draws the tokens of one sequence. After an error the sequence is over.
pub struct Sampler {
    compiled: Arc<CompiledSettings>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) vocabulary: Arc<Vocabulary>,
    /// The prompt, then every token drawn.
    pub(crate) history: Vec<u32>,
    pub(crate) prompt_length: usize,
    pub(crate) seed: u32,
    pub(crate) generator: Generator,
    pub(crate) selector: Selector,
    pub(crate) chain: Chain,
    /// Made at the first draw, so that an answer which waits has none.
    grammar: Option<Box<Grammar>>,
    reasoning: Option<Reasoning>,
}

impl Sampler {
    /// For choice number `choice` of a prompt, counting from 0.
    pub fn new(
        compiled: &Arc<CompiledSettings>,
        prompt: &[u32],
        choice: u32,
    ) -> Result<Self, SamplingError> {
        let seed = match compiled.seed(choice) {
            Seed::Fixed(seed) => seed,
            Seed::Random => fresh_seed(),
        };
        Self::seeded(compiled, prompt, seed)
    }

    pub(crate) fn seeded(
        compiled: &Arc<CompiledSettings>,
        prompt: &[u32],
        seed: u32,
    ) -> Result<Self, SamplingError> {
        let CompiledSettings { settings, vocabulary, biases, breakers, reasoning, .. } =
            &**compiled;
        vocabulary.check("the prompt", prompt)?;
        Ok(Self {
            compiled: compiled.clone(),
            settings: settings.clone(),
            vocabulary: vocabulary.clone(),
            history: prompt.to_vec(),
            prompt_length: prompt.len(),
            seed,
            generator: Generator::new(seed),
            selector: Selector::new(settings),
            chain: Chain::new(settings, biases.clone(), breakers.as_ref(), prompt, seed),
            grammar: None,
            reasoning: reasoning.clone(),
        })
    }

    /// The memory that a sampler takes with room for `length` tokens. Its grammar reserves its own.
    pub fn cost(compiled: &CompiledSettings, length: usize) -> usize {
        let chain = Chain::bytes(&compiled.settings, length, compiled.vocabulary.size());
        size_of::<Self>() + Generator::BYTES + REASONING_BYTES + length * size_of::<u32>() + chain
    }

    /// Whether the next [`Self::sample`] takes hardly longer than one scan of the logits.
    pub fn is_quick(&self) -> bool {
        let (size, length) = (self.vocabulary.size(), self.history.len());
        let (chain, listed) = self.chain.work(&self.settings, length, size);
        let selector = if self.selector == Selector::Ordinary { listed } else { 4 * listed };
        let reported = match self.settings.n_probs {
            0 => 0,
            count => size + 4 * count.min(size),
        };
        let forces = self.reasoning.as_ref().is_some_and(|block| block.forced().is_some());
        let work =
            chain + selector + reported + self.compiled.bans.work() + if forces { size } else { 0 };
        self.compiled.grammar.is_none() && work <= QUICK_WORK + size / 32
    }

    /// Draws the next token and adds it to the history. Logits past the end of the vocabulary are
    /// padding, and are ignored.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Sample, SamplingError> {
        let size = self.vocabulary.size();
        let too_few = SamplingError::TooFewLogits { logits: logits.len(), size };
        let logits = logits.get(..size).ok_or(too_few)?;
        let narrowed = self.forced(logits)?.or_else(|| self.without_banned(logits));
        // The chain runs unconstrained first. Masking first would give other seeded output.
        let (mut draw, mut candidates) = self.pass(narrowed.as_deref().unwrap_or(logits))?;
        let (masked, unbanned);
        if let Some(grammar) = self.grammar()?
            && !grammar.allows(draw.token)?
        {
            masked = grammar.mask(logits)?;
            unbanned = self.without_banned(&masked);
            let left = unbanned.as_deref().unwrap_or(&masked);
            if let Some(end) = self.only_way_on(&masked, left) {
                return self.end_with(end, logits);
            }
            (draw, candidates) = self.pass(left)?;
        }
        let token = draw.token;
        let probabilities = match (self.settings.n_probs, self.settings.post_sampling_probs) {
            (0, _) => None,
            (count, false) => Some(Probabilities::raw(logits, token, count)?),
            (count, true) => Some(Probabilities::post_sampling(candidates.list()?, token, count)),
        };
        self.selector.accept(draw, &self.settings);
        self.record(token)?;
        Ok(Sample { token, probabilities })
    }

    fn without_banned(&self, logits: &[f32]) -> Option<Vec<f32>> {
        self.compiled.bans.apply(logits, &self.history[self.prompt_length..])
    }

    /// The likeliest end token, if the grammar allows those and biases ban all that is `left` of what
    /// it allows. So `ignore_eos` and `min_tokens` let a text end where its grammar has nothing more.
    fn only_way_on(&self, allowed: &[f32], left: &[f32]) -> Option<u32> {
        let biases = &self.compiled.biases;
        let is_banned = |id: u32| {
            biases.binary_search_by_key(&id, |bias| bias.0).is_ok_and(|at| biases[at].1 == MASKED)
        };
        let ends = self.vocabulary.end_tokens().iter().copied();
        let end = (ends.filter(|&id| allowed[id as usize] > MASKED))
            .max_by(|&a, &b| allowed[a as usize].total_cmp(&allowed[b as usize]))?;
        (0..).zip(left).all(|(id, &logit)| logit == MASKED || is_banned(id)).then_some(end)
    }

    fn end_with(&mut self, token: u32, logits: &[f32]) -> Result<Sample, SamplingError> {
        let probabilities = match (self.settings.n_probs, self.settings.post_sampling_probs) {
            (0, _) => None,
            (count, false) => Some(Probabilities::raw(logits, token, count)?),
            (_, true) => Some(Probabilities::certain(token)),
        };
        self.record(token)?;
        Ok(Sample { token, probabilities })
    }

    /// Whether every draw is simply the best raw logit, the lowest id among equals. A device may
    /// then choose the token and pass it to [`Self::record_best`].
    pub fn takes_best_logit(&self) -> bool {
        self.selector == Selector::Ordinary
            && self.only_the_chain_reads_logits()
            && self.chain.leaves_best_logit(&self.settings)
    }

    /// How many of the highest raw logits decide every draw, if so few do. A device may then select
    /// them and pass them to [`Self::sample_top`].
    pub fn top_needed(&self) -> Option<usize> {
        self.chain.top_needed(&self.settings).filter(|_| self.only_the_chain_reads_logits())
    }

    pub(crate) fn only_the_chain_reads_logits(&self) -> bool {
        self.compiled.grammar.is_none()
            && !self.reasoning.as_ref().is_some_and(Reasoning::may_force)
            && self.settings.n_probs == 0
            && self.compiled.bans.bans_nothing(self.history.len() - self.prompt_length)
    }

    /// Draws and records the token that [`Self::sample`] would. Ids past the end of the vocabulary
    /// are ignored, and do not count towards [`Self::top_needed`].
    pub fn sample_top(
        &mut self,
        top: impl Iterator<Item = (u32, f32)>,
    ) -> Result<u32, SamplingError> {
        self.top_needed().ok_or(SamplingError::NeedsLogits)?;
        self.sample_listed(top)
    }

    pub(crate) fn sample_listed(
        &mut self,
        top: impl Iterator<Item = (u32, f32)>,
    ) -> Result<u32, SamplingError> {
        let Self { settings, vocabulary, history, chain, selector, generator, .. } = self;
        let top = Candidates::listed(top.filter(|&(id, _)| (id as usize) < vocabulary.size()))?;
        let mut candidates = chain.run(top, &[], settings, vocabulary, history)?;
        let draw = selector.draw(&mut candidates, settings, vocabulary.size(), generator)?;
        selector.accept(draw, settings);
        self.record(draw.token).map(|()| draw.token)
    }

    /// Leaves the sampler as [`Self::sample`] would, had it drawn `token`.
    pub fn record_best(&mut self, token: u32) -> Result<(), SamplingError> {
        if !self.takes_best_logit() {
            return Err(SamplingError::NeedsLogits);
        }
        self.vocabulary.check("the device's choice", &[token])?;
        self.generator.uniform();
        self.record(token)
    }

    /// The prompt, then every token drawn.
    pub fn history(&self) -> &[u32] {
        &self.history
    }

    /// Ends the reasoning block as if its budget were spent.
    pub fn end_reasoning(&mut self) {
        self.reasoning.iter_mut().for_each(Reasoning::spend_budget);
    }

    /// Its place in the grammar, if it has one.
    fn grammar(&mut self) -> Result<Option<&mut Grammar>, SamplingError> {
        if let (None, Some(compiled)) = (&self.grammar, &self.compiled.grammar) {
            self.grammar = Some(Box::new(Grammar::new(compiled)?));
        }
        Ok(self.grammar.as_deref_mut())
    }

    /// The logits with one token left, if a spent budget forces one that the grammar allows.
    fn forced(&mut self, logits: &[f32]) -> Result<Option<Vec<f32>>, SamplingError> {
        let Some(token) = self.reasoning.as_ref().and_then(Reasoning::forced) else {
            return Ok(None);
        };
        if !self.grammar()?.map_or(Ok(true), |grammar| grammar.allows(token))? {
            return Ok(None);
        }
        let mut masked = vec![MASKED; logits.len()];
        masked[token as usize] = logits[token as usize];
        Ok(Some(masked))
    }

    fn pass<'a>(&mut self, logits: &'a [f32]) -> Result<(Draw, Candidates<'a>), SamplingError> {
        let Self { settings, vocabulary, history, chain, selector, generator, .. } = self;
        let mut candidates =
            chain.run(Candidates::new(logits), logits, settings, vocabulary, history)?;
        let draw = selector.draw(&mut candidates, settings, logits.len(), generator)?;
        Ok((draw, candidates))
    }

    pub(crate) fn record(&mut self, token: u32) -> Result<(), SamplingError> {
        self.history.push(token);
        self.chain.advance(&self.history);
        if self.ends_reasoning_with_call(token)? {
            return Ok(());
        }
        let piece = self.vocabulary.piece(token);
        let place =
            self.reasoning.as_mut().map_or(Place::Outside, |block| block.accept(token, piece));
        self.grammar()?.map_or(Ok(()), |grammar| grammar.accept(token, place))
    }

    /// Takes `token` if it begins a call in the open block, and says whether it did.
    fn ends_reasoning_with_call(&mut self, token: u32) -> Result<bool, SamplingError> {
        let (markup, piece) = (&self.compiled.markup, self.vocabulary.piece(token));
        let (Some(block), Some((_, end)), Some(opening)) =
            (&self.reasoning, markup.reasoning, markup.opening_in_reasoning())
        else {
            return Ok(false);
        };
        let Some(offset) = block.call_in(piece, opening) else { return Ok(false) };
        let thought = [&piece[..offset], end.as_bytes()].concat();
        let call = [opening.replace(' ', "").as_bytes(), &piece[offset..]].concat();
        let fits = self.grammar()?.map_or(Ok(true), |it| it.begin_call(&thought, &call))?;
        self.reasoning.iter_mut().filter(|_| fits).for_each(Reasoning::close);
        Ok(fits)
    }
}

impl std::fmt::Debug for Sampler {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (formatter.debug_struct("Sampler"))
            .field("seed", &self.seed)
            .field("tokens", &self.history.len())
            .finish_non_exhaustive()
    }
}
