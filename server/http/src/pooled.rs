//! One HTTP request's work in the engine, when it wants embeddings or scores and no text.

use std::sync::Arc;

use penstock_engine::{Embed, Event, Generation, Pooling, Request, RequestError};
use penstock_policy::Settings;
use penstock_wire::Object;

use crate::access::Pass;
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
    generations: Vec<Generation>,
    /// It holds the request's place in its tenant's quota.
    _pass: Pass,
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
        let pass = service.caller.admit(Input::count(&inputs), inputs.len())?;
        let submit = |Input { tokens, second_text }| {
            let mut request = Request::new(tokens, settings.clone());
            request.embed = Some(Embed { pooling, second_text });
            request.tenant = service.caller.tenancy();
            request.cache_prompt = service.config.cache_prompt;
            service.engine.submit(request)
        };
        let generations = inputs.into_iter().map(submit).collect::<Result<_, _>>()?;
        pass.begin();
        Ok(Self { generations, _pass: pass })
    }

    /// Each input's rows.
    pub async fn results(mut self) -> Result<Vec<Vec<Vec<f32>>>, ApiError> {
        let mut results = Vec::new();
        for generation in &mut self.generations {
            while let Some(event) = generation.next().await {
                match event {
                    Event::Finished(finished) => results.push(finished.embedding),
                    Event::Failed(error) => return Err(error.into()),
                    _ => {}
                }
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
