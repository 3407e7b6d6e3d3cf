//! Guesses at the next tokens, which a step checks all at once.
//!
//! A guess is kept only where the request's own sampler draws the same token from the same logits,
//! so a draft changes the speed and never the output.

mod draft_model;
mod lookup;

use penstock_backend::Error;
use penstock_model::Model;

pub use draft_model::DraftModel;
pub use lookup::PromptLookup;

use crate::scheduler::{Sequence, Step};
use crate::task::Task;
use crate::{EngineConfig, EngineError};
use draft_model::DraftRunner;

/// Where drafts come from. With both, the draft model serves where the lookup finds nothing.
#[derive(Debug, Clone, Default)]
pub struct Speculation {
    pub lookup: Option<PromptLookup>,
    pub draft_model: Option<DraftModel>,
}

impl Speculation {
    pub(crate) fn longest_draft(&self) -> usize {
        let by_model = self.draft_model.as_ref().map_or(0, |draft| draft.max_tokens);
        self.lookup.map_or(0, |lookup| lookup.max_tokens).max(by_model)
    }
}

pub(crate) struct Drafter {
    lookup: Option<PromptLookup>,
    model: Option<DraftRunner>,
}

impl Drafter {
    pub fn new(config: &EngineConfig, target: &Model) -> Result<Self, EngineError> {
        let Speculation { lookup, draft_model } = &config.speculation;
        let model = draft_model.as_ref().map(|draft| DraftRunner::new(draft, target, config));
        Ok(Self { lookup: *lookup, model: model.transpose()? })
    }

    pub fn is_off(&self) -> bool {
        self.lookup.is_none() && self.model.is_none()
    }

    /// Fills in the draft of each sequence that is past its prompt.
    /// `announce` hears of each step of a draft model before it runs.
    pub fn propose(
        &mut self,
        sequences: &mut [Sequence<Task>],
        announce: &dyn Fn(&Step),
    ) -> Result<(), Error> {
        if let Some(lookup) = self.lookup {
            for sequence in &mut *sequences {
                let most = room(sequence).min(lookup.length_after(sequence.owner.last_draft));
                sequence.draft = lookup.find(&sequence.tokens, most).to_vec();
            }
        }
        self.model.as_mut().map_or(Ok(()), |model| model.propose(sequences, announce))
    }
}

/// The longest draft that the sequence could use. The step draws one token beyond it.
fn room<T>(sequence: &Sequence<T>) -> usize {
    if sequence.is_decoding() {
        sequence.limit.saturating_sub(sequence.tokens.len() + 1)
    } else {
        0
    }
}
