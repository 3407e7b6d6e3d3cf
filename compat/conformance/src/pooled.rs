//! The routes that embed and rank.

use serde::Deserialize;
use serde_json::json;

use crate::client::{Client, Exchange};
use crate::outcome::Outcome;

/// A vector for each text.
pub(crate) fn embed(client: &Client, texts: &[&str]) -> Outcome<(Exchange, Vec<Vec<f32>>)> {
    #[derive(Deserialize)]
    struct Item {
        index: usize,
        embedding: Vec<f32>,
    }
    let exchange = client.post("/v1/embeddings", &json!({"input": texts}))?;
    let items: Vec<Item> = exchange.read("/data")?;
    if !items.iter().map(|item| item.index).eq(0..texts.len()) {
        return Err(exchange.fail("a vector for each text, in order", &exchange.text));
    }
    Ok((exchange, items.into_iter().map(|item| item.embedding).collect()))
}

/// A score for each document, in the order in which they are given.
pub(crate) fn rank(
    client: &Client,
    query: &str,
    documents: &[&str],
) -> Outcome<(Exchange, Vec<f32>)> {
    #[derive(Deserialize)]
    struct Item {
        index: usize,
        relevance_score: f32,
    }
    let exchange = client.post("/v1/rerank", &json!({"query": query, "documents": documents}))?;
    let mut items: Vec<Item> = exchange.read("/results")?;
    let is_ranked = items.is_sorted_by(|a, b| a.relevance_score >= b.relevance_score);
    items.sort_by_key(|item| item.index);
    if !is_ranked || !items.iter().map(|item| item.index).eq(0..documents.len()) {
        return Err(exchange.fail("each document once, the highest score first", &exchange.text));
    }
    Ok((exchange, items.iter().map(|item| item.relevance_score).collect()))
}

/// There is none for vectors of different lengths, or for one that is all zeros.
pub(crate) fn cosine(a: &[f32], b: &[f32]) -> Option<f64> {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        a.iter().zip(b).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum()
    };
    let cosine = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    (a.len() == b.len() && cosine.is_finite()).then_some(cosine)
}
