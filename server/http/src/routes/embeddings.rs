//! Embeddings and reranking.

use std::sync::Arc;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use penstock_engine::{Normalization, Pooling};
use penstock_wire::{EmbeddingRequest, FieldError, Fields, Object, RerankRequest};
use serde::Serialize;
use serde_json::{Value, json};

use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;
use crate::pooled::{Input, Pooled};
use crate::prompts;
use crate::service::EmbeddingConfig;
use crate::threads::blocking;

/// In one answer with no pooling, which is all held in memory.
const MAX_NUMBERS: usize = 1 << 24;

/// Serialized as they are, floats keep their shortest spelling and take a quarter of the memory.
#[derive(Serialize)]
#[serde(untagged)]
enum Numbers {
    Rows(Vec<Vec<f32>>),
    Row(Vec<f32>),
    Base64(String),
}

#[derive(Serialize)]
struct Item {
    index: usize,
    embedding: Numbers,
    #[serde(flatten)]
    more: Object,
}

#[derive(Serialize)]
struct List {
    #[serde(flatten)]
    head: Object,
    data: Vec<Item>,
}

pub async fn native(posted: Posted) -> Result<Response, ApiError> {
    embed(posted, false).await
}

pub async fn openai(posted: Posted) -> Result<Response, ApiError> {
    embed(posted, true).await
}

async fn embed(posted: Posted, is_v1: bool) -> Result<Response, ApiError> {
    let (pooled, request, normalization, head) = posted
        .read(move |service, body| {
            let config = service.config.embeddings.filter(|it| it.pooling != Pooling::Rank);
            let EmbeddingConfig { pooling, normalization } = config.ok_or_else(|| off(service))?;
            let request = EmbeddingRequest::parse(Fields(body), service.model.embedding_width)?;
            let is_openai = is_v1 && request.field == "input";
            let inputs = inputs(service, &request, pooling, is_openai)?;
            let head = is_openai.then(|| head(service, body, &inputs));
            let normalization = match request.norm {
                _ if pooling == Pooling::None => Normalization::Off,
                norm => norm.map_or(normalization, Normalization::from_number),
            };
            Ok((Pooled::submit(service, body, pooling, inputs)?, request, normalization, head))
        })
        .await?;
    let mut embeddings = pooled.results().await?;
    blocking(move || {
        for row in embeddings.iter_mut().flatten() {
            row.truncate(request.dimensions.unwrap_or(usize::MAX));
            normalization.apply(row);
        }
        let embeddings = embeddings.into_iter().enumerate();
        if let Some(head) = head {
            let item = |(index, rows): (_, Vec<_>)| item(index, rows.concat(), request.base64);
            return json_response(&List { head, data: embeddings.map(item).collect() });
        }
        let item =
            |(index, rows)| Item { index, embedding: Numbers::Rows(rows), more: Object::new() };
        json_response(&embeddings.map(item).collect::<Vec<_>>())
    })
    .await
}

fn inputs(
    service: &Context,
    request: &EmbeddingRequest,
    pooling: Pooling,
    is_openai: bool,
) -> Result<Vec<Input>, ApiError> {
    if is_openai && pooling == Pooling::None {
        return Err(ApiError::Invalid(
            "Pooling type 'none' gives no single embedding; use /embeddings, or start with \
             --pooling mean, cls or last"
                .into(),
        ));
    }
    let encode = |prompt| {
        let tokens = prompts::encode(&service.tokenizer, request.field, prompt, true, true)?;
        Ok::<_, FieldError>(Input { tokens, second_text: None })
    };
    let inputs: Vec<_> = request.inputs.iter().map(encode).collect::<Result<_, _>>()?;
    let most = MAX_NUMBERS / service.model.embedding_width;
    if pooling == Pooling::None && Input::count(&inputs) > most {
        let problem = format!("with no pooling, it may have {most} tokens in all");
        return Err(FieldError::new(request.field, problem).into());
    }
    Ok(inputs)
}

fn item(index: usize, row: Vec<f32>, base64: bool) -> Item {
    let mut more = Object::from_iter([("object".into(), json!("embedding"))]);
    let embedding = if base64 {
        more.insert("encoding_format".into(), json!("base64"));
        let bytes: Vec<u8> = row.into_iter().flat_map(f32::to_le_bytes).collect();
        Numbers::Base64(BASE64_STANDARD.encode(bytes))
    } else {
        Numbers::Row(row)
    };
    Item { index, embedding, more }
}

pub async fn rerank(posted: Posted) -> Result<Response, ApiError> {
    let (pooled, request, mut head) = posted
        .read(|service, body| {
            if service.config.embeddings.is_none_or(|config| config.pooling != Pooling::Rank) {
                return Err(ApiError::NotSupported("Reranking is off; start with --rerank".into()));
            }
            let request = RerankRequest::parse(Fields(body))?;
            let inputs = pairs(service, &request)?;
            let head = head(service, body, &inputs);
            Ok((Pooled::submit(service, body, Pooling::Rank, inputs)?, request, head))
        })
        .await?;
    let scores = pooled.results().await?.into_iter().map(|rows| rows[0][0]);
    let mut ranking: Vec<_> = scores.enumerate().collect();
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    let result = |(index, score): (usize, f32)| match (request.is_tei, request.return_text) {
        (false, _) => json!({"index": index, "relevance_score": score}),
        (true, false) => json!({"index": index, "score": score}),
        (true, true) => json!({"index": index, "score": score, "text": request.documents[index]}),
    };
    let results: Value = ranking.into_iter().take(request.top_n).map(result).collect();
    if request.is_tei {
        return Ok(json_response(&results));
    }
    head.insert("results".into(), results);
    Ok(json_response(&head))
}

/// Each is `[CLS] query [SEP] document [SEP]`.
fn pairs(service: &Arc<Context>, request: &RerankRequest) -> Result<Vec<Input>, ApiError> {
    let tokenizer = &service.tokenizer;
    let query = tokenizer.encode(&request.query, true, true);
    // Before it is copied for every document.
    Input::check_length(service, query.len())?;
    let pair = |document: &String| {
        let document = tokenizer.encode(document, false, true);
        let tokens = query.iter().copied().chain(document).chain(tokenizer.added_eos()).collect();
        Input { tokens, second_text: Some(query.len()) }
    };
    Ok(request.documents.iter().map(pair).collect())
}

fn head(service: &Context, body: &Object, inputs: &[Input]) -> Object {
    let (model, tokens) = (body.get("model").and_then(Value::as_str), Input::count(inputs));
    Object::from_iter([
        ("model".into(), json!(model.unwrap_or(service.name()))),
        ("object".into(), json!("list")),
        ("usage".into(), json!({"prompt_tokens": tokens, "total_tokens": tokens})),
    ])
}

fn off(service: &Context) -> ApiError {
    ApiError::NotSupported(
        match service.config.embeddings {
            Some(_) => "This server reranks; for embeddings, start with --embedding --pooling cls",
            None => "Embeddings are off; start with --embedding",
        }
        .into(),
    )
}
