//! One HTTP request's work in the engine, when it wants embeddings or scores and no text.

use std::sync::Arc;

use penstock_engine::{Event, Events, Pooling, Prompt, Request, RequestError, Work};
use penstock_policy::Settings;
use penstock_wire::Object;

use crate::context::Context;
use crate::error::ApiError;

pub struct Input {
    pub tokens: Vec<u32>,
    /// The position at which the second text of a pair starts.
    pub second_text: Option<usize>,
}

impl Input {
    pub fn count(inputs: &[Self]) -> usize {
        inputs.iter().map(|input| input.tokens.len()).sum()
    }

    pub fn check_length(service: &Context, prompt_tokens: usize) -> Result<(), RequestError> {
        match service.engine.info().context_size {
            _ if prompt_tokens == 0 => Err(RequestError::EmptyPrompt),
            context_size if prompt_tokens > context_size => {
                Err(RequestError::ContextExceeded { prompt_tokens, context_size })
            }
            _ => Ok(()),
        }
    }
}

/// Dropping it cancels whatever is still queued or running.
pub struct Pooled {
    events: Events,
    inputs: usize,
}

impl Pooled {
    pub fn submit(
        service: &Arc<Context>,
        body: &Object,
        pooling: Pooling,
        inputs: Vec<Input>,
    ) -> Result<Self, ApiError> {
        inputs.iter().try_for_each(|input| Input::check_length(service, input.tokens.len()))?;
        let settings = adapters_only(service, body)?;
        let (caller, count) = (&service.caller, inputs.len());
        let context_size = service.engine.info().context_size;
        let pass = Arc::new(caller.admit_batch(Input::count(&inputs), count, context_size)?);
        let prompt = |Input { tokens, second_text }| Prompt { tokens: tokens.into(), second_text };
        let work = if pooling == Pooling::Rank { Work::Score } else { Work::Embed(pooling) };
        let mut request = Request::new(inputs.into_iter().map(prompt).collect(), work);
        (request.adapters, request.tenant) = (settings.lora, caller.tenancy());
        (request.meter, request.cache_prompt) =
            (Some(pass.clone() as _), service.config.cache_prompt);
        let events = service.engine.submit(request, caller.share().reservation())?;
        pass.begin();
        Ok(Self { events, inputs: count })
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

/// Of the caller's settings, only the adapters bear on an embedding.
fn adapters_only(service: &Context, body: &Object) -> Result<Settings, ApiError> {
    let effective = &service.caller.effective;
    let mut asked = Object::from_iter(body.get("lora").map(|uses| ("lora".into(), uses.clone())));
    effective.enforce_locks(&mut asked);
    Ok(Settings { lora: effective.for_request(&asked, &[])?.lora, ..Settings::default() })
}
