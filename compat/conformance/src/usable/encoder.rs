//! Whether a model embeds or ranks on the routes that it is for.

use serde_json::json;

use crate::outcome::{CheckError, Outcome};
use crate::pooled::{self, cosine};
use crate::subject::{Subject, Task};

/// The first comes twice.
const TEXTS: [&str; 3] = ["water turns the wheel", "seven red stones", "water turns the wheel"];
/// For a server whose numbers vary with their place in a batch.
const TOLERANCE: f64 = 1e-3;

pub(super) fn has_a_task(subject: &Subject) -> Outcome {
    if [Task::Generate, Task::Embed, Task::Rank].into_iter().any(|task| subject.does(task)) {
        return Err(CheckError::Skipped);
    }
    Err(CheckError::failure(
        "every request would get an error",
        "a server that generates, embeds or ranks",
        "an encoder with its routes off; add --embedding or --rerank to its arguments",
    ))
}

/// Only the owner knows what an index was made with. A rollout compares the vectors themselves.
pub(super) fn pooling(subject: &Subject) -> Outcome {
    let named = |key: &str| subject.props["pooling"][key].as_str();
    match named("in_use").zip(named("of_model")) {
        Some((used, own)) if used == own => Ok(format!("by {used}, as the model declares")),
        Some((used, own)) => Err(CheckError::Unproved(format!(
            "by {used}, and the model declares {own}, so its vectors differ from anyone else's"
        ))),
        None => Err(CheckError::Reported("the model does not say how it pools".into())),
    }
}

pub(super) fn embeds(subject: &Subject) -> Outcome {
    let (exchange, vectors) = pooled::embed(&subject.client, &TEXTS)?;
    let native = subject.client.post("/embeddings", &json!({"content": TEXTS[1]}))?;
    let same: Vec<f32> = native.read("/0/embedding/0")?;
    let is_equal = |a, b| cosine(a, b).is_some_and(|cosine| cosine > 1.0 - TOLERANCE);
    if !is_equal(&vectors[0], &vectors[2]) || vectors[0] == vectors[1] {
        let expected = "one vector for equal texts, and another for another text";
        return Err(exchange.fail(expected, &exchange.text));
    }
    if !is_equal(&vectors[1], &same) {
        return Err(native.fail("the vector that /v1/embeddings gives", &native.text));
    }
    Ok(format!("each text has a vector of its own, of {} numbers, on both routes", same.len()))
}

pub(super) fn ranks(subject: &Subject) -> Outcome {
    let (exchange, scores) = pooled::rank(&subject.client, "what turns the wheel", &TEXTS)?;
    let gap = f64::from(scores[0] - scores[2]).abs();
    if gap > TOLERANCE || scores[0] == scores[1] {
        let expected = "one score for equal documents, and another for another document";
        return Err(exchange.fail(expected, &exchange.text));
    }
    Ok("each document has a score of its own, the highest first".into())
}
