//! One request's work in the engine, when it wants embeddings or scores and no text.

use std::sync::Arc;

use penstock_budget::{Reservation, Tally};
use penstock_engine::{Event, Events, Pooling, Prompt, Request, RequestError, Work};
use penstock_wire::{FieldError, Sampling, Truncation};
use serde::Serialize;

use crate::context::Context;
use crate::error::ApiError;
use crate::{memory, resolve};

/// For an input's prompt and result, without their tokens and numbers.
const INPUT_BYTES: usize = 256;
/// For a row's place in a list.
const ROW_BYTES: usize = 80;

/// Dropping it cancels whatever is still queued or running.
pub struct Pooled {
    events: Events,
    inputs: usize,
    /// Of all inputs.
    pub tokens: usize,
}

/// How `OpenAI`'s lists begin.
#[derive(Serialize)]
pub struct Head<'a> {
    model: &'a str,
    object: &'a str,
    usage: Usage,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl<'a> Head<'a> {
    pub fn new(context: &'a Context, model: Option<&'a str>, tokens: usize) -> Self {
        let usage = Usage { prompt_tokens: tokens, total_tokens: tokens };
        Self { model: model.unwrap_or(context.name()), object: "list", usage }
    }
}

/// The tokens of text that `limit` allows beside this many special ones, which are never cut.
pub fn room(context: &Context, limit: Truncation, special: usize) -> Result<usize, FieldError> {
    let tokens = limit.tokens.map_or(context.engine.info().context_size, usize::from);
    let problem = || format!("must be -1, or more than the {special} special tokens of an input");
    (tokens.checked_sub(special).filter(|&room| room > 0))
        .ok_or_else(|| FieldError::new("truncate_prompt_tokens", problem()))
}

pub fn check_length(context: &Context, prompt_tokens: usize) -> Result<(), RequestError> {
    match context.engine.info().context_size {
        _ if prompt_tokens == 0 => Err(RequestError::EmptyPrompt),
        context_size if prompt_tokens > context_size => {
            Err(RequestError::ContextExceeded { prompt_tokens, context_size })
        }
        _ => Ok(()),
    }
}

impl Pooled {
    pub fn submit(
        context: &Context,
        prompts: Vec<Prompt>,
        work: Work,
        sampling: Sampling,
        (tally, awaited): (&Tally, Reservation),
    ) -> Result<Self, ApiError> {
        let (caller, inputs) = (&context.caller, prompts.len());
        let tokens = prompts.iter().map(|prompt| prompt.tokens.len()).sum();
        let rows = if matches!(work, Work::Embed(Pooling::None)) { tokens } else { inputs };
        let width = context.model.embedding_width.max(context.embedding_width());
        let row_bytes = width * size_of::<f32>() + ROW_BYTES;
        tally.charge(inputs * INPUT_BYTES + rows * row_bytes)?;
        let cache_salt = resolve::cache_salt(&sampling);
        // Of the caller's settings, only the adapters bear on an embedding.
        let adapters = caller.effective.settings.with(&resolve::unlocked(context, sampling)?)?.lora;
        let pass =
            Arc::new(caller.admit_batch(tokens, inputs, context.engine.info().context_size)?);
        let mut request = Request::new(prompts, work);
        (request.adapters, request.cache_prompt) = (adapters, context.config.cache_prompt);
        (request.tenant, request.cache_salt) = (caller.tenancy(), cache_salt);
        request.meter = Some(pass.clone());
        let queued = memory::reserve_to_queue(awaited, tally, context.engine.cost(&request))?;
        let events = context.engine.submit(request, queued)?;
        pass.begin();
        Ok(Self { events, inputs, tokens })
    }

    /// Each input's rows.
    pub async fn results(mut self) -> Result<Vec<Vec<Vec<f32>>>, ApiError> {
        let mut results = vec![Vec::new(); self.inputs];
        while let Some((input, event)) = self.events.next().await {
            match event {
                Event::Finished(finished) => results[input] = finished.embedding,
                Event::Failed(error) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(results)
    }
}
