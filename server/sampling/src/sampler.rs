//! One sequence's sampler.

use std::sync::Arc;

use penstock_policy::{Seed, Settings};

use crate::candidates::{Candidates, MASKED};
use crate::chain::Chain;
use crate::grammar::Grammar;
use crate::random::{Generator, fresh_seed};
use crate::reasoning::{Place, Reasoning};
use crate::selector::{Draw, Selector};
use crate::{Probabilities, SamplingError, Vocabulary};

/// A token that was drawn and recorded.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub token: u32,
    /// Present when `n_probs` is above 0.
    pub probabilities: Option<Probabilities>,
}

/// Draws the tokens of one sequence. After an error the sequence is over.
pub struct Sampler {
    pub(crate) settings: Settings,
    pub(crate) vocabulary: Arc<Vocabulary>,
    /// The prompt, then every token drawn.
    pub(crate) history: Vec<u32>,
    pub(crate) prompt_length: usize,
    pub(crate) seed: u32,
    pub(crate) generator: Generator,
    pub(crate) selector: Selector,
    pub(crate) chain: Chain,
    grammar: Option<Grammar>,
    reasoning: Option<Reasoning>,
    preserved_tokens: Vec<u32>,
}

impl Sampler {
    /// Checks the settings against the model, and compiles any grammar, which can be slow.
    pub fn new(
        settings: &Settings,
        vocabulary: &Arc<Vocabulary>,
        prompt: &[u32],
    ) -> Result<Self, SamplingError> {
        let seed = match settings.seed {
            Seed::Fixed(seed) => seed,
            Seed::Random => fresh_seed(),
        };
        Self::seeded(settings, vocabulary, prompt, seed)
    }

    pub(crate) fn seeded(
        settings: &Settings,
        vocabulary: &Arc<Vocabulary>,
        prompt: &[u32],
        seed: u32,
    ) -> Result<Self, SamplingError> {
        settings.validate()?;
        vocabulary.check("the prompt", prompt)?;
        let preserved = settings.preserved_tokens.iter();
        let preserved_tokens: Vec<_> =
            preserved.filter_map(|text| vocabulary.single_token(text)).collect();
        Ok(Self {
            settings: settings.clone(),
            vocabulary: vocabulary.clone(),
            history: prompt.to_vec(),
            prompt_length: prompt.len(),
            seed,
            generator: Generator::new(seed),
            selector: Selector::new(settings),
            chain: Chain::new(settings, vocabulary, prompt, seed)?,
            grammar: Grammar::new(settings, vocabulary, &preserved_tokens)?,
            reasoning: Reasoning::new(settings, vocabulary)?,
            preserved_tokens,
        })
    }

    /// Draws the next token and adds it to the history. Logits past the end of the vocabulary are
    /// padding, and are ignored.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Sample, SamplingError> {
        let size = self.vocabulary.size();
        let too_few = SamplingError::TooFewLogits { logits: logits.len(), size };
        let logits = logits.get(..size).ok_or(too_few)?;
        let forced = self.forced(logits)?;
        // The chain runs unconstrained first. Masking first would give other seeded output.
        let (mut draw, mut candidates) = self.pass(forced.as_deref().unwrap_or(logits))?;
        let masked;
        if let Some(grammar) = &mut self.grammar
            && !grammar.allows(draw.token)?
        {
            masked = grammar.mask(logits)?;
            (draw, candidates) = self.pass(&masked)?;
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
        self.grammar.is_none()
            && !self.reasoning.as_ref().is_some_and(Reasoning::may_force)
            && self.settings.n_probs == 0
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

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The seed in use, even when the settings asked for a random one.
    pub fn seed(&self) -> u32 {
        self.seed
    }

    /// What `token` adds to the output. A control token adds nothing, unless `render_special` is
    /// set or it is among `preserved_tokens`.
    pub fn piece(&self, token: u32, render_special: bool) -> &[u8] {
        let shown = render_special
            || !self.vocabulary.is_control(token)
            || self.preserved_tokens.contains(&token);
        if shown { self.vocabulary.piece(token) } else { &[] }
    }

    /// The logits with one token left, if a spent budget forces one that the grammar allows.
    fn forced(&mut self, logits: &[f32]) -> Result<Option<Vec<f32>>, SamplingError> {
        let Some(token) = self.reasoning.as_ref().and_then(Reasoning::forced) else {
            return Ok(None);
        };
        if !self.grammar.as_mut().map_or(Ok(true), |grammar| grammar.allows(token))? {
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
        let piece = self.vocabulary.piece(token);
        let place =
            self.reasoning.as_mut().map_or(Place::Outside, |block| block.accept(token, piece));
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.accept(token, place))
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
