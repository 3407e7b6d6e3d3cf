//! The one way in for every route that runs the model: read, resolve, reserve, submit, reply.

use std::sync::Arc;

use axum::response::Response;
use penstock_budget::Tally;
use penstock_engine::Pooling;
use penstock_wire::routes::{Operation, WorkKind};
use penstock_wire::{Input, Request, Style, Work};

use super::blocks::Blocks;
use super::chat::Chat;
use super::embeddings::{self, Embedding};
use super::messages::Messages;
use super::native::Native;
use super::rerank::Scoring;
use super::responses::Responses;
use super::text::Text;
use crate::body::Posted;
use crate::context::Context;
use crate::dialect::respond;
use crate::error::ApiError;
use crate::job::Job;
use crate::resolve::{self, Resolved};
use crate::{infill, memory, threads, truncation};

enum Prepared {
    Generate(Box<Resolved>),
    Embed(Embedding),
    Score(Scoring),
}

/// Without `may_stream`, the reply is whole whatever the request says.
pub async fn run(
    operation: Operation,
    posted: Posted,
    may_stream: bool,
) -> Result<Response, ApiError> {
    let context = posted.context.clone();
    let prepared = posted.read(move |context, fields, tally| {
        check_offered(context, operation)?;
        let Request { sampling, work, .. } = Request::read(operation, fields, context.bounds())?;
        Ok(match work {
            Work::Generate(mut generation) => {
                generation.options.stream &= may_stream;
                if let Input::Conversation(chat) = &mut generation.input {
                    truncation::fit(context, chat, generation.options.limit, tally)?;
                }
                Prepared::Generate(
                    resolve::generation(context, *generation, sampling, tally)?.into(),
                )
            }
            Work::Embed(asked) => {
                Prepared::Embed(Embedding::submit(context, asked, sampling, tally)?)
            }
            Work::Score(asked) => {
                Prepared::Score(Scoring::submit(context, asked, sampling, tally)?)
            }
        })
    });
    let reply = match prepared.await {
        Ok((Prepared::Generate(resolved), tally)) => generate(&context, resolved, tally).await,
        Ok((Prepared::Embed(embedding), tally)) => embedding.reply(context.clone(), tally).await,
        Ok((Prepared::Score(scoring), tally)) => scoring.reply(&context, tally).await,
        Err(error) => Err(error),
    };
    reply.map_err(|error| context.relay.decline_if_short(error))
}

/// A route that is off says so, whatever its body has.
fn check_offered(context: &Context, operation: Operation) -> Result<(), ApiError> {
    let reranks = context.config.embeddings.is_some_and(|config| config.pooling == Pooling::Rank);
    match operation.work() {
        Some(WorkKind::Embed) => embeddings::config(context).map(drop),
        Some(WorkKind::Score) if !reranks => {
            Err(ApiError::NotSupported("Reranking is off; start with --rerank".into()))
        }
        _ if operation == Operation::Infill => infill::marks(context).map(drop),
        _ => Ok(()),
    }
}

async fn generate(
    context: &Arc<Context>,
    resolved: Box<Resolved>,
    tally: Tally,
) -> Result<Response, ApiError> {
    let transfer = if context.relay.exports() {
        let engine = context.engine.info();
        let bytes = resolved.prompts.iter().map(|it| engine.export_bytes(it.len())).sum();
        Some(memory::reserve_transfer(context.caller.share(), bytes).await?)
    } else {
        context.relay.take_import_memory()
    };
    let (compiles, own) = (resolved.settings.is_constrained(), context.clone());
    let answers = resolved.prompts.len() * resolved.options.choices.get();
    let bytes =
        if compiles { threads::UNKNOWN_BYTES } else { resolved.settings_bytes + 256 * answers };
    let submit = move || Job::submit(own, *resolved, tally, transfer);
    let (job, wording) = context.caller.work_queues().run(bytes, submit).await?;
    match (wording.style, wording.parsers) {
        (Style::Native { .. }, _) => respond(job, Native(wording.selection)).await,
        (Style::Text, _) => {
            let dialect = Text::new(&job);
            respond(job, dialect).await
        }
        (Style::Chat { hides_prefill, uses_functions }, parsers) => {
            let dialect = Chat::new(&job, parsers, hides_prefill, uses_functions);
            respond(job, dialect).await
        }
        (Style::Messages, parsers) => {
            let dialect = Blocks::new(Messages::new(&job), parsers);
            respond(job, dialect).await
        }
        (Style::Responses(options), parsers) => {
            let dialect = Blocks::new(Responses::new(&job, *options), parsers);
            respond(job, dialect).await
        }
    }
}
