//! Embeddings.

use std::borrow::Cow;
use std::sync::Arc;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use penstock_budget::{Reservation, Tally};
use penstock_engine::{Normalization, Pooling, Prompt, RequestError, Work};
use penstock_wire::{EmbeddingRequest, FieldError, PromptPart, Sampling, Truncation};
use serde::Serialize;

use crate::context::Context;
use crate::error::ApiError;
use crate::foreign_ids;
use crate::json::to_json;
use crate::pictures::Pictures;
use crate::pooled::{self, Head, Pooled};
use crate::prompts::{self, Special, Tokens};
use crate::reply::{List, comma};
use crate::service::EmbeddingConfig;

/// About what a number takes as JSON.
const NUMBER_BYTES: usize = 12;

pub struct Embedding {
    pub prompts: Vec<Prompt>,
    pub sampling: Sampling,
    /// Its inputs have been taken.
    request: EmbeddingRequest,
    normalization: Normalization,
}

pub struct Queued {
    pooled: Pooled,
    request: EmbeddingRequest,
    normalization: Normalization,
}

#[derive(Serialize)]
struct Item {
    index: usize,
    embedding: Numbers,
    object: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding_format: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Numbers {
    Floats(Vec<f32>),
    Base64(String),
}

pub fn config(context: &Context) -> Result<EmbeddingConfig, ApiError> {
    let problem = match context.config.embeddings {
        Some(config) if config.pooling != Pooling::Rank => return Ok(config),
        Some(_) => "This server reranks; for embeddings, start with --embedding --pooling cls",
        None => "Embeddings are off; start with --embedding",
    };
    Err(ApiError::NotSupported(problem.into()))
}

impl Embedding {
    pub fn resolve(
        context: &Context,
        mut request: EmbeddingRequest,
        sampling: Sampling,
        pictures: &Pictures,
        tally: &Tally,
    ) -> Result<Self, ApiError> {
        let EmbeddingConfig { pooling, normalization } = config(context)?;
        if request.is_openai && pooling == Pooling::None {
            return Err(ApiError::Invalid(
                "Pooling type 'none' gives no single embedding; use /embeddings, or start with \
                 --pooling mean, cls or last"
                    .into(),
            ));
        }
        foreign_ids::check(&context.tokenizer, &request, tally)?;
        let special = Special { adds: request.adds_special, ..Special::ALL };
        let start = context.model.retrieval.prompts.get(request.prompt_name.as_deref());
        let start = start.map_err(|problem| FieldError::new("prompt_name", problem))?;
        let encode = |mut input: penstock_wire::Prompt| {
            if let Some(PromptPart::Text(text)) = input.0.first_mut().filter(|_| !start.is_empty())
            {
                tally.make_room(start.len() + text.len())?;
                *text = [start, text].concat();
            }
            let tokens = Tokens::new(context, tally).with(pictures);
            let mut prompt = tokens.prompt(request.field, &input, special)?.finish_with_pictures();
            if let Some(limit) = request.limit {
                let whole = size_of_val(&*prompt.tokens);
                truncate(context, &mut prompt, limit, tally)?;
                tally.release(whole - size_of_val(&*prompt.tokens));
            }
            pooled::check_length(context, prompt.tokens.len())?;
            Ok::<_, ApiError>(prompt)
        };
        let prompts = std::mem::take(&mut request.inputs)
            .into_iter()
            .map(encode)
            .collect::<Result<_, _>>()?;
        let normalization = match request.normalizes {
            Some(true) => Normalization::Norm(2),
            None if pooling != Pooling::None => {
                request.norm.map_or(normalization, Normalization::from_number)
            }
            _ => Normalization::Off,
        };
        // The head of the reply has it, escaped.
        tally.charge(24 * request.model.as_ref().map_or(0, String::len))?;
        Ok(Self { prompts, sampling, request, normalization })
    }

    pub fn submit(
        self,
        context: &Context,
        memory: (&Tally, Reservation),
    ) -> Result<Queued, ApiError> {
        let Self { prompts, sampling, request, normalization } = self;
        let work = Work::Embed(config(context)?.pooling);
        let pooled = Pooled::submit(context, prompts, work, sampling, memory)?;
        Ok(Queued { pooled, request, normalization })
    }
}

impl Queued {
    pub async fn reply(self, context: Arc<Context>, tally: Tally) -> Result<Response, ApiError> {
        let Self { pooled, mut request, normalization } = self;
        // The list takes the tally, so nothing that was charged to it may stay behind.
        let head = to_json(&Head::new(&context, request.model.take().as_deref(), pooled.tokens));
        let start = Some(head)
            .filter(|_| request.is_openai)
            .map(|head| format!(r#"{},"data":["#, head.strip_suffix('}').unwrap_or(&head)));
        let inputs = project(&context, pooled.results().await?).await?;
        let rows: usize = inputs.iter().map(Vec::len).sum();
        let bytes = NUMBER_BYTES * context.embedding_width() * rows;
        let (dimensions, base64) = (request.dimensions.unwrap_or(usize::MAX), request.base64);
        let finish = move |mut row: Vec<f32>| {
            row.truncate(dimensions);
            normalization.apply(&mut row);
            row
        };
        let inputs = inputs.into_iter().enumerate();
        if let Some(start) = start {
            let items = inputs.map(move |(index, rows)| {
                (comma(index), item(index, finish(rows.concat()), base64))
            });
            return List::new(start, items, "]}", tally).reply(context, bytes).await;
        }
        // One input can have a row for each of its tokens, so the rows are the list's items.
        let items = inputs.flat_map(move |(index, rows)| {
            let opening = format!(
                r#"{}{{"index":{index},"embedding":["#,
                if index == 0 { "" } else { "]}," }
            );
            let before = [Cow::from(opening)].into_iter().chain(std::iter::repeat(",".into()));
            before.zip(rows.into_iter().map(finish))
        });
        List::new("[".into(), items, "]}]", tally).reply(context, bytes).await
    }
}

type Rows = Vec<Vec<f32>>;

/// Takes each pooled row through the model's `Dense` modules, if it has any.
async fn project(context: &Context, mut inputs: Vec<Rows>) -> Result<Vec<Rows>, ApiError> {
    let retrieval = context.model.retrieval.clone();
    if retrieval.projected_width().is_none() || config(context)?.pooling == Pooling::None {
        return Ok(inputs);
    }
    let bytes = NUMBER_BYTES * context.embedding_width() * inputs.len();
    let work = move || {
        for row in inputs.iter_mut().flatten() {
            *row = retrieval.project(std::mem::take(row));
            if !row.iter().all(|number| number.is_finite()) {
                return Err(RequestError::BadEmbedding.into());
            }
        }
        Ok(inputs)
    };
    context.caller.work_queues().run(bytes, work).await
}

fn item(index: usize, row: Vec<f32>, base64: bool) -> Item {
    let embedding = if base64 {
        let bytes: Vec<u8> = row.into_iter().flat_map(f32::to_le_bytes).collect();
        Numbers::Base64(BASE64_STANDARD.encode(bytes))
    } else {
        Numbers::Floats(row)
    };
    Item { index, embedding, object: "embedding", encoding_format: base64.then_some("base64") }
}

/// Brings an input within `limit`. The special tokens at its ends stay.
fn truncate(
    context: &Context,
    prompt: &mut Prompt,
    limit: Truncation,
    tally: &Tally,
) -> Result<(), ApiError> {
    let (bos, eos) = (context.tokenizer.added_bos(), context.tokenizer.added_eos());
    let ids = &prompt.tokens;
    let before = usize::from(bos.is_some_and(|id| ids.starts_with(&[id])));
    let after = usize::from(eos.is_some_and(|id| ids[before..].ends_with(&[id])));
    let (text, room) = (before..ids.len() - after, pooled::room(context, limit, before + after)?);
    prompts::shorten(prompt, text, room, limit.keeps_start, tally).map(drop)
}
