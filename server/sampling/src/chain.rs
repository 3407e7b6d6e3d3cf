//! The stages that a sequence's settings turn on, and one pass through them.

use std::sync::Arc;

use penstock_policy::{Mirostat, Settings, Stage};

use crate::breakers::Breakers;
use crate::candidate::MASKED;
use crate::candidates::Candidates;
use crate::penalties::Penalties;
use crate::random::Generator;
use crate::{SamplingError, Vocabulary, dry, filters, infill};

#[derive(Clone)]
pub(crate) enum Step {
    Penalties(Penalties),
    Dry(Arc<Breakers>),
    TopNSigma,
    TopK,
    Typical,
    TopP,
    MinP,
    /// As in llama-server, each listing draws from a generator of its own.
    Xtc(Generator),
    Temperature,
    DynamicTemperature,
    Infill,
}

impl Step {
    /// The step for a listed stage, unless its settings turn it off.
    fn new(
        stage: Stage,
        set: &Settings,
        breakers: Option<&Arc<Breakers>>,
        history: &[u32],
        seed: u32,
    ) -> Option<Self> {
        match stage {
            Stage::Penalties => {
                has_penalties(set).then(|| Self::Penalties(Penalties::new(set, history)))
            }
            Stage::Dry => breakers.cloned().map(Self::Dry),
            Stage::TopNSigma => (set.top_n_sigma > 0.0).then_some(Self::TopNSigma),
            Stage::TopK => (set.top_k > 0).then_some(Self::TopK),
            Stage::Typical => (set.typical_p < 1.0).then_some(Self::Typical),
            Stage::TopP => (set.top_p < 1.0).then_some(Self::TopP),
            Stage::MinP => (set.min_p > 0.0).then_some(Self::MinP),
            Stage::Xtc => (set.xtc_probability > 0.0 && set.xtc_threshold <= 0.5)
                .then(|| Self::Xtc(Generator::new(seed))),
            Stage::Temperature if set.dynatemp_range > 0.0 => Some(Self::DynamicTemperature),
            Stage::Temperature => Some(Self::Temperature),
            Stage::Infill => Some(Self::Infill),
            Stage::AdaptiveP => None,
        }
    }
}

fn has_penalties(set: &Settings) -> bool {
    let amounts = (set.repeat_penalty, set.frequency_penalty, set.presence_penalty);
    set.repeat_last_n.capacity() > 0 && amounts != (1.0, 0.0, 0.0)
}

pub(crate) fn uses_dry(set: &Settings) -> bool {
    let is_listed = set.mirostat == Mirostat::Off && set.samplers.contains(&Stage::Dry);
    is_listed && set.dry_penalty_last_n.capacity() > 0 && set.dry_multiplier != 0.0
}

/// Everything before the draw.
#[derive(Clone)]
pub(crate) struct Chain {
    /// Each token's total bias, sorted by token.
    pub biases: Arc<[(u32, f32)]>,
    pub steps: Vec<Step>,
}

impl Chain {
    pub fn new(
        settings: &Settings,
        biases: Arc<[(u32, f32)]>,
        breakers: Option<&Arc<Breakers>>,
        history: &[u32],
        seed: u32,
    ) -> Self {
        let step = |&stage| Step::new(stage, settings, breakers, history, seed);
        let steps = match settings.mirostat {
            Mirostat::Off => settings.samplers.iter().filter_map(step).collect(),
            Mirostat::V1 | Mirostat::V2 => vec![Step::Temperature],
        };
        Self { biases, steps }
    }

    /// The memory that a chain takes when the history has `length` tokens.
    pub fn bytes(settings: &Settings, length: usize, vocabulary_size: usize) -> usize {
        let counted = length.min(settings.repeat_last_n.capacity()).min(vocabulary_size);
        let state = |stage: &Stage| match stage {
            Stage::Penalties if has_penalties(settings) => 2 * counted * size_of::<(u32, u32)>(),
            Stage::Xtc if settings.xtc_probability > 0.0 => Generator::BYTES,
            _ => 0,
        };
        settings.samplers.iter().map(|stage| 2 * size_of::<Step>() + state(stage)).sum()
    }

    /// About how many candidates one pass handles, and how many it leaves. Finding the top of the
    /// whole vocabulary is so quick that it does not count.
    pub fn work(
        &self,
        settings: &Settings,
        length: usize,
        vocabulary_size: usize,
    ) -> (usize, usize) {
        let (mut work, mut listed) = (self.biases.len(), vocabulary_size);
        for step in &self.steps {
            work += match step {
                Step::Penalties(penalties) => penalties.counts().len() + listed.min(256),
                Step::Dry(breakers) => {
                    let window = length.min(settings.dry_penalty_last_n.capacity());
                    window * (1 + breakers.most_tails() / 8)
                }
                Step::TopK => {
                    listed = listed.min(settings.top_k);
                    listed
                }
                Step::Infill => 8 * listed + self.biases.len(),
                Step::Typical | Step::Xtc(_) | Step::DynamicTemperature => 4 * listed,
                Step::TopNSigma | Step::TopP | Step::MinP | Step::Temperature => listed,
            };
        }
        (work, listed)
    }

    /// Whether a pass always leaves only the best raw logit, and draws nothing on the way.
    pub fn leaves_best_logit(&self, settings: &Settings) -> bool {
        self.biases.is_empty() && leaves_best(&self.steps, settings)
    }

    /// Every listing of the penalties has the same counts.
    pub fn penalties(&self) -> Option<&Penalties> {
        self.steps.iter().find_map(|step| match step {
            Step::Penalties(penalties) => Some(penalties),
            _ => None,
        })
    }

    /// How many of the highest raw logits hold all that top-k keeps, if that is the first step.
    /// Each token that a bias lowers may have to make way for another.
    pub fn top_needed(&self, settings: &Settings) -> Option<usize> {
        let is_enough = matches!(self.steps.first(), Some(Step::TopK))
            && !self.steps.iter().any(|step| matches!(step, Step::Infill))
            && self.biases.iter().all(|&(_, bias)| bias <= 0.0);
        is_enough.then(|| settings.top_k.saturating_add(self.biases.len()))
    }

    /// Takes note of the newest token of `history`.
    pub fn advance(&mut self, history: &[u32]) {
        for step in &mut self.steps {
            if let Step::Penalties(penalties) = step {
                penalties.advance(history);
            }
        }
    }

    /// How far each XTC stage's generator has run, in the order of the chain.
    pub fn xtc_outputs(&self) -> Vec<u64> {
        let outputs = |step: &Step| match step {
            Step::Xtc(generator) => Some(generator.outputs()),
            _ => None,
        };
        self.steps.iter().filter_map(outputs).collect()
    }

    pub fn skip_xtc_outputs(&mut self, outputs: &[u64]) {
        let mut outputs = outputs.iter();
        for step in &mut self.steps {
            if let Step::Xtc(generator) = step {
                generator.skip(outputs.next().copied().unwrap_or_default());
            }
        }
    }

    /// Only infill reads `logits`, which are the model's.
    pub fn run<'a>(
        &mut self,
        mut candidates: Candidates<'a>,
        logits: &[f32],
        settings: &Settings,
        vocabulary: &Vocabulary,
        history: &[u32],
    ) -> Result<Candidates<'a>, SamplingError> {
        candidates.edit(&self.biases, |logit, bias| logit + bias);
        let min_keep = settings.min_keep;
        for step in &mut self.steps {
            match step {
                Step::Penalties(penalties) => penalties.apply(&mut candidates, settings),
                Step::Dry(breakers) => {
                    dry::apply(&mut candidates, settings, breakers, vocabulary.pieces(), history);
                }
                Step::TopNSigma => filters::top_n_sigma(candidates.list()?, settings.top_n_sigma),
                Step::TopK => candidates.top_k(settings.top_k)?,
                Step::Typical => filters::typical(candidates.list()?, settings.typical_p, min_keep),
                Step::TopP => filters::top_p(candidates.list()?, settings.top_p, min_keep),
                Step::MinP => filters::min_p(candidates.list()?, settings.min_p, min_keep),
                Step::Xtc(generator) => filters::xtc(candidates.list()?, settings, generator),
                Step::Temperature => filters::temperature(candidates.list()?, settings.temperature),
                Step::DynamicTemperature => {
                    filters::dynamic_temperature(candidates.list()?, settings);
                }
                Step::Infill => {
                    let is_allowed = |&token: &u32| {
                        logits[token as usize] != MASKED && !self.biases.contains(&(token, MASKED))
                    };
                    let ending = vocabulary.end_tokens().iter().copied().find(is_allowed);
                    infill::apply(candidates.list()?, vocabulary, ending);
                }
            }
        }
        Ok(candidates)
    }
}

/// Whether `steps` always leave only the best logit that they are given, and draw nothing.
pub(crate) fn leaves_best(steps: &[Step], settings: &Settings) -> bool {
    let mut decided = false;
    for step in steps {
        match step {
            Step::TopK if settings.top_k == 1 => decided = true,
            // Any other temperature could round two logits into a tie.
            Step::Temperature if decided || settings.temperature == 0.0 => decided = true,
            Step::TopNSigma | Step::TopK | Step::TopP | Step::MinP => {}
            _ => return false,
        }
    }
    decided
}
