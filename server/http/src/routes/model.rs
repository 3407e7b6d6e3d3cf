//! The one way in for every route that runs the model: read, resolve, reserve, submit, reply.

use std::sync::Arc;

use axum::response::Response;
use penstock_budget::Tally;
use penstock_engine::Pooling;
use penstock_wire::routes::{Operation, WorkKind};
use penstock_wire::{Fields, Input, Request, Style, Work};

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
use crate::pictures::{self, Pictures};
use crate::resolve::{self, Resolved};
use crate::{infill, memory, threads, truncation};

enum Prepared {
    Generate(Box<Resolved>),
    Embed(Box<Embedding>),
    Score(Box<Scoring>),
}

/// Without `may_stream`, the reply is whole whatever the request says.
pub async fn run(
    operation: Operation,
    posted: Posted,
    may_stream: bool,
) -> Result<Response, ApiError> {
    let context = posted.context.clone();
    let parse = move |context: &Context, fields: &Fields| {
        check_offered(context, operation)?;
        let mut request = Request::read(operation, fields, context.bounds())?;
        if let Work::Generate(generation) = &mut request.work {
            generation.options.stream &= may_stream;
        }
        let sources = std::mem::take(&mut request.pictures);
        Ok((request, sources))
    };
    let reply = match pictures::read(posted, parse, prepare).await {
        Ok((Prepared::Generate(resolved), pictures, tally)) => {
            generate(&context, resolved, pictures, tally).await
        }
        Ok((Prepared::Embed(embedding), pictures, tally)) => {
            embed(&context, embedding, pictures, tally).await
        }
        Ok((Prepared::Score(scoring), _, tally)) => scoring.reply(&context, tally).await,
        Err(error) => Err(error),
    };
    reply.map_err(|error| context.relay.decline_if_short(error))
}

fn prepare(
    context: &Context,
    Request { sampling, work, .. }: Request,
    pictures: &Pictures,
    tally: &Tally,
) -> Result<Prepared, ApiError> {
    Ok(match work {
        Work::Generate(mut generation) => {
            if let Input::Conversation(chat) = &mut generation.input {
                truncation::fit(context, chat, pictures, generation.options.limit, tally)?;
            }
            let resolved = resolve::generation(context, *generation, sampling, pictures, tally)?;
            Prepared::Generate(resolved.into())
        }
        Work::Embed(asked) => {
            Prepared::Embed(Embedding::resolve(context, asked, sampling, pictures, tally)?.into())
        }
        Work::Score(asked) => {
            Prepared::Score(Scoring::submit(context, asked, sampling, tally)?.into())
        }
    })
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

async fn embed(
    context: &Arc<Context>,
    embedding: Box<Embedding>,
    pictures: Pictures,
    tally: Tally,
) -> Result<Response, ApiError> {
    let (prompts, salt) = (&embedding.prompts, resolve::cache_salt(&embedding.sampling));
    let (tally, awaited, claim) = pictures::check(context, pictures, prompts, salt, tally).await?;
    let (bytes, own) = (prompts.iter().map(|it| size_of_val(&*it.tokens)).sum(), context.clone());
    let submit = move || Ok((embedding.submit(&own, (&tally, awaited))?, tally));
    let (queued, tally) = context.caller.work_queues().run(bytes, submit).await?;
    drop(claim);
    queued.reply(context.clone(), tally).await
}

async fn generate(
    context: &Arc<Context>,
    resolved: Box<Resolved>,
    pictures: Pictures,
    tally: Tally,
) -> Result<Response, ApiError> {
    let (prompts, salt) = (&resolved.prompts, resolved.cache_salt);
    let (tally, awaited, claim) = pictures::check(context, pictures, prompts, salt, tally).await?;
    let transfer = if context.relay.exports() {
        let engine = context.engine.info();
        let bytes = resolved.prompts.iter().map(|it| engine.export_bytes(it.tokens.len())).sum();
        Some(memory::reserve_transfer(context.caller.share(), bytes).await?)
    } else {
        context.relay.take_import_memory()
    };
    let (compiles, own) = (resolved.settings.is_constrained(), context.clone());
    let answers = resolved.prompts.len() * resolved.options.choices.get();
    let bytes =
        if compiles { threads::UNKNOWN_BYTES } else { resolved.settings_bytes + 256 * answers };
    let submit = move || Job::submit(own, *resolved, tally, (transfer, awaited));
    let (job, wording) = context.caller.work_queues().run(bytes, submit).await?;
    drop(claim);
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
