//! Drafts with a smaller model, run by a scheduler of its own.
//!
//! Each draft is a short greedy request. The prefix cache holds the text between drafts, so the two
//! models have no state to keep in step.

use std::num::NonZeroUsize;

use penstock_backend::{Backend, Candidate, Error, KvType, Output, Outputs, Want};
use penstock_model::Model;

use super::room;
use crate::scheduler::{Scheduler, Sequence, Step, Verdict};
use crate::{Checkpointing, EngineConfig, EngineError, tiles};

/// The candidates among which a guess's probability is measured.
const CANDIDATES: Want = Want::Top(NonZeroUsize::new(10).unwrap());
const CHECKPOINTS_PER_SLOT: usize = 2;

#[derive(Debug, Clone)]
pub struct DraftModel {
    pub model: Model,
    /// The longest draft.
    pub max_tokens: usize,
    /// A shorter draft is not worth checking.
    pub min_tokens: usize,
    /// A draft ends before a guess that is less likely than this.
    pub min_probability: f32,
    pub key_type: KvType,
    pub value_type: KvType,
    /// When absent, as many as the main model has.
    pub threads: Option<NonZeroUsize>,
    /// For steps of more than one token. When absent, `threads`, or else as the main model has.
    pub batch_threads: Option<NonZeroUsize>,
}

impl DraftModel {
    pub fn new(model: Model) -> Self {
        let (key_type, value_type) = Default::default();
        Self {
            model,
            max_tokens: 3,
            min_tokens: 0,
            min_probability: 0.0,
            key_type,
            value_type,
            threads: None,
            batch_threads: None,
        }
    }

    /// How it runs beside a model that runs as `main` says.
    pub(crate) fn config(&self, main: &EngineConfig) -> EngineConfig {
        let &Self { key_type, value_type, threads, batch_threads, .. } = self;
        // Each draft goes on from a checkpoint of the last, so it needs them whatever the flags say.
        let checkpoints =
            Checkpointing { per_slot: Some(CHECKPOINTS_PER_SLOT), ..main.checkpoints };
        EngineConfig {
            threads: threads.or(main.threads),
            batch_threads: batch_threads.or(threads).or(main.batch_threads),
            key_type,
            value_type,
            checkpoints,
            ..main.clone()
        }
    }
}

pub(super) struct DraftRunner {
    limits: DraftModel,
    backend: Box<dyn Backend>,
    /// An owner is the index of the sequence that the draft is for, and the draft's length.
    scheduler: Scheduler<(usize, usize)>,
    outputs: Outputs,
    /// Ids from here on are padding in one of the two models.
    shared_tokens: u32,
}

impl DraftRunner {
    pub fn new(
        draft: &DraftModel,
        target: &Model,
        config: &EngineConfig,
    ) -> Result<Self, EngineError> {
        let (ours, theirs) = (target.tokenizer(), draft.model.tokenizer());
        let sizes = [ours.vocabulary_size(), theirs.vocabulary_size()].map(|size| size as u32);
        let mut ids = 0..sizes[0].max(sizes[1]);
        if let Some(id) = ids.find(|&id| ours.token_bytes(id) != theirs.token_bytes(id)) {
            let [ours, theirs] = [ours, theirs].map(|tokenizer| tokenizer.decode(&[id], true));
            let difference =
                format!("token {id} is {ours:?} in the model and {theirs:?} in the draft");
            return Err(EngineError::DraftVocabulary(difference));
        }
        let own = draft.config(config);
        let backend = own.load(&draft.model, config.context_for(target))?;
        let cache = own.cache_shape(&draft.model, backend.info());
        Ok(Self {
            limits: draft.clone(),
            scheduler: Scheduler::with_cache(config.batch_tokens.get(), cache),
            backend,
            outputs: Outputs::default(),
            shared_tokens: sizes[0].min(sizes[1]),
        })
    }

    /// Drafts for all sequences that have no draft yet, in one batch.
    pub fn propose<T>(
        &mut self,
        sequences: &mut [Sequence<T>],
        announce: &dyn Fn(&Step),
    ) -> Result<(), Error> {
        let DraftModel { max_tokens, min_tokens, min_probability, .. } = self.limits;
        let is_shared = |token: &u32| *token < self.shared_tokens;
        for (index, sequence) in sequences.iter().enumerate() {
            let length = room(sequence).min(max_tokens);
            if length > 0 && sequence.draft.is_empty() && sequence.tokens.iter().all(is_shared) {
                // It guesses from the text alone.
                let tokens = tiles::text(&sequence.tiles, &sequence.tokens);
                let limit = tokens.len() + length;
                let mut drafting = Sequence::new((index, length), tokens, CANDIDATES, limit);
                // A hit in the draft model's cache would show in the time that an answer takes.
                (drafting.tenant, drafting.cache_salt) = (sequence.tenant, sequence.cache_salt);
                // The next draft has these tokens, whatever becomes of this one.
                drafting.mark = drafting.tokens.len();
                self.scheduler.add(drafting);
            }
        }
        while !self.scheduler.is_idle() {
            let step = self.scheduler.schedule();
            announce(&step);
            self.backend.submit(step.batch)?;
            self.backend.wait(&mut self.outputs)?;
            for turn in &step.turns {
                self.scheduler.record(turn, |&mut (index, length), output| {
                    let draft = &mut sequences[index].draft;
                    if let Some(Output::Top(top)) = self.outputs.get(output)
                        && is_shared(&top[0].id)
                        && probability_of_first(top) >= min_probability
                    {
                        draft.push(top[0].id);
                        if draft.len() < length {
                            return Verdict::Continue(top[0].id);
                        }
                    }
                    if draft.len() < min_tokens {
                        draft.clear();
                    }
                    Verdict::Stop
                });
            }
        }
        Ok(())
    }
}

fn probability_of_first(top: &[Candidate]) -> f32 {
    1.0 / top.iter().map(|candidate| libm::expf(candidate.logit - top[0].logit)).sum::<f32>()
}
