//! From a chat request to a job, for every API that holds a conversation.

use std::sync::Arc;

use penstock_chat::{Parser, Turn};
use penstock_engine::{RequestError, SamplingError};
use penstock_wire::{ChatRequest, FieldError, Fields, Object};

use crate::context::Context;
use crate::error::ApiError;
use crate::job::Job;
use crate::limits;

/// The job, and a parser for any one of its answers.
pub fn submit(service: &Arc<Context>, body: &mut Object) -> Result<(Job, Parser), ApiError> {
    let effective = &service.caller.effective;
    let request = parse(service, body)?;
    ChatRequest::respell_as_native(body)?;
    // Again, for the fields that respelling has added.
    effective.enforce_locks(body);
    let turn = Turn::new(&service.chat, &service.config.chat, &request, effective.locks_answer())?;
    let source = turn.steer(body, effective.settings.json_schema.0.as_ref());
    match (Job::submit_steered(service, body, vec![encode(service, turn.prompt())?]), source) {
        // The client never sent this grammar, so the error names what it was made from.
        (
            Err(ApiError::Engine(RequestError::Sampling(SamplingError::Grammar {
                field: "grammar",
                reason,
            }))),
            Some(source),
        ) => Err(FieldError::new(source, reason).into()),
        (job, _) => Ok((job?, turn.parser())),
    }
}

pub fn prompt(service: &Context, body: &mut Object) -> Result<String, ApiError> {
    let request = parse(service, body)?;
    Ok(Turn::new(
        &service.chat,
        &service.config.chat,
        &request,
        service.caller.effective.locks_answer(),
    )?
    .prompt()
    .to_owned())
}

pub fn count_tokens(service: &Context, body: &mut Object) -> Result<usize, ApiError> {
    Ok(encode(service, &prompt(service, body)?)?.len())
}

fn parse(service: &Context, body: &mut Object) -> Result<ChatRequest, FieldError> {
    let effective = &service.caller.effective;
    effective.enforce_locks(body);
    if effective.locks_constraint() {
        body.remove("response_format");
        // A call has a grammar of its own, which would replace the locked one.
        if effective.settings.is_constrained() {
            body.insert("tool_choice".into(), "none".into());
        }
    }
    ChatRequest::parse(Fields(body), service.config.chat.prefill_assistant)
}

fn encode(service: &Context, prompt: &str) -> Result<Vec<u32>, ApiError> {
    limits::check_text(prompt.len(), service.engine.info().context_size)?;
    Ok(service.tokenizer.encode(prompt, true, true))
}
