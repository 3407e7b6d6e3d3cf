//! Embeddings and reranking.

use std::borrow::Cow;
use std::sync::Arc;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use penstock_budget::Tally;
use penstock_engine::{Normalization, Pooling, Prompt, Work};
use penstock_wire::{EmbeddingRequest, RerankRequest, Sampling};
use serde::Serialize;

use crate::context::Context;
use crate::error::ApiError;
use crate::json::to_json;
use crate::pooled::{self, Pooled};
use crate::prompts::{Special, Tokens};
use crate::reply::{self, List, comma};
use crate::service::EmbeddingConfig;

/// About what a number takes as JSON.
const NUMBER_BYTES: usize = 12;

pub struct Embedding {
    pooled: Pooled,
    /// Its inputs have been taken.
    request: EmbeddingRequest,
    normalization: Normalization,
}

pub struct Scoring {
    pooled: Pooled,
    request: RerankRequest,
}

/// How `OpenAI`'s lists begin.
#[derive(Serialize)]
struct Head<'a> {
    model: &'a str,
    object: &'a str,
    usage: Usage,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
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

#[derive(Serialize)]
struct Ranking<'a> {
    #[serde(flatten)]
    head: Head<'a>,
    results: Vec<Score<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Score<'a> {
    Usual { index: usize, relevance_score: f64 },
    Tei { index: usize, score: f64 },
    TeiWithText { index: usize, score: f64, text: &'a str },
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
    pub fn submit(
        context: &Context,
        mut request: EmbeddingRequest,
        sampling: Sampling,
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
        let encode = |input| {
            let tokens =
                Tokens::new(context, tally).prompt(request.field, &input, Special::ALL)?.finish();
            pooled::check_length(context, tokens.len())?;
            Ok::<_, ApiError>(Prompt::from(tokens))
        };
        let inputs = std::mem::take(&mut request.inputs)
            .into_iter()
            .map(encode)
            .collect::<Result<_, _>>()?;
        let normalization = match request.norm {
            _ if pooling == Pooling::None => Normalization::Off,
            norm => norm.map_or(normalization, Normalization::from_number),
        };
        // The head of the reply has it, escaped.
        tally.charge(24 * request.model.as_ref().map_or(0, String::len))?;
        let pooled = Pooled::submit(context, inputs, Work::Embed(pooling), sampling, tally)?;
        Ok(Self { pooled, request, normalization })
    }

    pub async fn reply(self, context: Arc<Context>, tally: Tally) -> Result<Response, ApiError> {
        let Self { pooled, mut request, normalization } = self;
        // The list takes the tally, so nothing that was charged to it may stay behind.
        let head = to_json(&head(&context, request.model.take().as_deref(), &pooled));
        let start = Some(head)
            .filter(|_| request.is_openai)
            .map(|head| format!(r#"{},"data":["#, head.strip_suffix('}').unwrap_or(&head)));
        let inputs = pooled.results().await?;
        let bytes = NUMBER_BYTES
            * context.model.embedding_width
            * inputs.iter().map(Vec::len).sum::<usize>();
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

fn item(index: usize, row: Vec<f32>, base64: bool) -> Item {
    let embedding = if base64 {
        let bytes: Vec<u8> = row.into_iter().flat_map(f32::to_le_bytes).collect();
        Numbers::Base64(BASE64_STANDARD.encode(bytes))
    } else {
        Numbers::Floats(row)
    };
    Item { index, embedding, object: "embedding", encoding_format: base64.then_some("base64") }
}

impl Scoring {
    /// Each input is `[CLS] query [SEP] document [SEP]`.
    pub fn submit(
        context: &Context,
        request: RerankRequest,
        sampling: Sampling,
        tally: &Tally,
    ) -> Result<Self, ApiError> {
        let new = || Tokens::new(context, tally);
        let query = new().text(&request.query, Special::ALL)?.finish();
        pooled::check_length(context, query.len())?;
        let pair = |document: &String| {
            let tokens = new().ids(&query)?.text(document, Special::PARSED)?;
            let tokens = tokens.ids(context.tokenizer.added_eos().as_slice())?.finish();
            pooled::check_length(context, tokens.len())?;
            Ok::<_, ApiError>(Prompt { tokens, second_text: Some(query.len()) })
        };
        let inputs = request.documents.iter().map(pair).collect::<Result<_, _>>()?;
        Ok(Self { pooled: Pooled::submit(context, inputs, Work::Score, sampling, tally)?, request })
    }

    pub async fn reply(self, context: &Arc<Context>, tally: Tally) -> Result<Response, ApiError> {
        let (Self { pooled, request }, own) = (self, context.clone());
        let usage = head(context, None, &pooled).usage;
        let rows = pooled.results().await?;
        let bytes = tally.charged();
        let write = move || {
            let mut ranking: Vec<_> =
                rows.iter().map(|rows| f64::from(rows[0][0])).enumerate().collect();
            ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
            let score = |(index, score): (usize, f64)| match (request.is_tei, request.return_text) {
                (false, _) => Score::Usual { index, relevance_score: score },
                (true, false) => Score::Tei { index, score },
                (true, true) => {
                    Score::TeiWithText { index, score, text: &request.documents[index] }
                }
            };
            let results: Vec<_> = ranking.into_iter().take(request.top_n).map(score).collect();
            if request.is_tei {
                return reply::json(&tally, &results);
            }
            let head = Head {
                model: request.model.as_deref().unwrap_or(own.name()),
                object: "list",
                usage,
            };
            reply::json(&tally, &Ranking { head, results })
        };
        context.caller.work_queues().run(bytes, write).await
    }
}

fn head<'a>(context: &'a Context, model: Option<&'a str>, pooled: &Pooled) -> Head<'a> {
    let usage = Usage { prompt_tokens: pooled.tokens, total_tokens: pooled.tokens };
    Head { model: model.unwrap_or(context.name()), object: "list", usage }
}
