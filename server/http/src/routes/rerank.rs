//! Reranking.

use std::sync::Arc;

use axum::response::Response;
use penstock_budget::Tally;
use penstock_engine::Work;
use penstock_wire::{Document, FieldError, Object, RerankRequest, Sampling};
use serde::Serialize;

use crate::context::Context;
use crate::error::ApiError;
use crate::pairs::{Pairs, Side};
use crate::pooled::{self, Head, Pooled};
use crate::{prompts, reply};

/// Of all documents together, which is Cohere's limit too.
const MAX_CHUNKS: usize = 10_000;
/// For a pair's place in the lists, without its tokens.
const PAIR_BYTES: usize = 160;

pub struct Scoring {
    pooled: Pooled,
    request: RerankRequest,
    /// The document of each pair.
    owners: Vec<usize>,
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
    Usual {
        index: usize,
        relevance_score: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        document: Option<Returned<'a>>,
    },
    Tei {
        index: usize,
        score: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<&'a str>,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Returned<'a> {
    Text { text: &'a str },
    Object(&'a Object),
}

impl Scoring {
    pub fn submit(
        context: &Context,
        mut request: RerankRequest,
        sampling: Sampling,
        tally: &Tally,
    ) -> Result<Self, ApiError> {
        // As in llama-server, a decoder's score is the probability of "yes".
        request.activates.get_or_insert(!context.model.is_encoder);
        let form = Pairs::new(context, request.instruction.as_deref(), tally)?;
        let (special, context_size) = (form.special(), context.engine.info().context_size);
        let room = request.limit.map(|limit| pooled::room(context, limit, special)).transpose()?;
        let keeps_start = request.limit.is_none_or(|limit| limit.keeps_start);
        let most = room.map_or(context_size, |room| context_size.min(special + room));
        let whole_query = form.query(&request.query)?;
        let (mut pairs, mut owners) = (Vec::new(), Vec::new());
        for (index, Document { text, .. }) in request.documents.iter().enumerate() {
            let whole = form.document(text)?;
            let mut query = first(&whole_query, request.max_query_tokens);
            let mut document = first(&whole, request.max_document_tokens);
            if let Some(room) = room {
                let kept = share(room, query.len(), document.len());
                query = prompts::cut(query, kept.0, keeps_start);
                document = prompts::cut(document, kept.1, keeps_start);
            }
            let left = context_size.saturating_sub(special + query.len());
            let query = Side::new(&request.query, &whole_query, query);
            for chunk in chunks(document, left, request.max_chunks) {
                if pairs.len() == MAX_CHUNKS {
                    let problem = format!("they make more than {MAX_CHUNKS} chunks; send fewer");
                    return Err(FieldError::new("documents", problem).into());
                }
                tally.charge(PAIR_BYTES)?;
                let pair = form.join(query, Side::new(text, &whole, chunk), most)?;
                pooled::check_length(context, pair.tokens.len())?;
                pairs.push(pair);
                owners.push(index);
            }
            tally.release(size_of_val(&*whole));
        }
        let memory = (tally, context.caller.share().reservation());
        let pooled = Pooled::submit(context, pairs, Work::Score, sampling, memory)?;
        Ok(Self { pooled, request, owners })
    }

    pub async fn reply(self, context: &Arc<Context>, tally: Tally) -> Result<Response, ApiError> {
        let (Self { pooled, request, owners }, own) = (self, context.clone());
        let tokens = pooled.tokens;
        let rows = pooled.results().await?;
        let bytes = tally.charged();
        let write = move || {
            let mut ranking: Vec<_> =
                (0..request.documents.len()).map(|index| (index, f32::NEG_INFINITY)).collect();
            for (owner, rows) in owners.into_iter().zip(rows) {
                ranking[owner].1 = rows[0][0].max(ranking[owner].1);
            }
            ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
            let best = ranking.into_iter().take(request.top_n);
            let results: Vec<_> =
                best.map(|(index, logit)| score(&request, index, logit)).collect();
            if request.is_tei {
                return reply::json(&tally, &results);
            }
            let head = Head::new(&own, request.model.as_deref(), tokens);
            reply::json(&tally, &Ranking { head, results })
        };
        context.caller.work_queues().run(bytes, write).await
    }
}

fn first(ids: &[u32], most: Option<usize>) -> &[u32] {
    prompts::cut(ids, most.unwrap_or(usize::MAX), true)
}

/// The tokens that a query and a document keep. As in transformers, the longer is cut first.
fn share(room: usize, query: usize, document: usize) -> (usize, usize) {
    let shorter = query.min(document).min(room / 2);
    if query > document { (room - shorter, shorter) } else { (shorter, room - shorter) }
}

/// There is always one. It is the whole document, unless parts of `size` are allowed.
fn chunks(document: &[u32], size: usize, most: Option<usize>) -> impl Iterator<Item = &[u32]> {
    let size = if most.is_some() && size > 0 { size } else { usize::MAX };
    let parts = document.chunks(size).take(most.unwrap_or(1));
    parts.chain(document.is_empty().then_some(document))
}

fn score(request: &RerankRequest, index: usize, logit: f32) -> Score<'_> {
    let logit = f64::from(logit);
    let score = if request.activates == Some(true) { 1.0 / (1.0 + (-logit).exp()) } else { logit };
    let returned = Some(&request.documents[index]).filter(|_| request.returns_documents);
    if request.is_tei {
        return Score::Tei { index, score, text: returned.map(|document| &*document.text) };
    }
    let document = returned.map(|Document { text, object }| {
        object.as_ref().map_or(Returned::Text { text }, Returned::Object)
    });
    Score::Usual { index, relevance_score: score, document }
}
