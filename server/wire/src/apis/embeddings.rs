//! Requests for embeddings and for reranking.

use crate::read::{AtLeast, Bounded, Fields, FromFields, Reading, object, refuse, words};
use crate::request::{EmbeddingRequest, Prompts, RerankRequest};

/// The clients that split long lists do so at this length.
const MAX_INPUTS: usize = 2048;

object! {
    pub struct Embeddings {
        /// Text, or text and token ids in any mix; or a list of such inputs.
        input as "input" | "content": Prompts,
        encoding_format: Option<Encoding>,
        /// How many leading numbers of each embedding to keep.
        dimensions: Option<Bounded<1>>,
        /// -1 for no scaling, 0 to fit 16 bits, or else the p of a p-norm.
        embd_normalize: Option<AtLeast<-1>>,
        /// Only echoed.
        model: Option<String>,
    }
}

object! {
    pub struct Rerank {
        query: String,
        documents as "documents" | "texts": Vec<String>,
        top_n: Option<AtLeast<0>>,
        return_text: bool,
        /// Only echoed.
        model: Option<String>,
    }
}

words! {
    pub enum Encoding { Float = "float", Base64 = "base64", }
    else |_, known| format!("must be {known}")
}

/// `width` is that of the model's embeddings.
pub fn read(fields: &Fields, is_v1: bool, width: usize) -> Reading<EmbeddingRequest> {
    let body = Embeddings::from_fields(fields)?;
    let field = if fields.get("input").is_some() { "input" } else { "content" };
    check_count(field, body.input.0.len())?;
    let dimensions = body.dimensions.map(|count| count.up_to("dimensions", width)).transpose()?;
    Ok(EmbeddingRequest {
        field,
        inputs: body.input.0,
        is_openai: is_v1 && field == "input",
        base64: body.encoding_format == Some(Encoding::Base64),
        norm: body.embd_normalize.map(|norm| norm.0),
        dimensions: dimensions.map(|count| count as usize),
        model: body.model,
    })
}

pub fn read_rerank(fields: &Fields) -> Reading<RerankRequest> {
    let Rerank { query, documents, top_n, return_text, model } = Rerank::from_fields(fields)?;
    let field = if fields.get("documents").is_some() { "documents" } else { "texts" };
    if documents.is_empty() {
        return refuse(field, "must list at least one text");
    }
    check_count(field, documents.len())?;
    let top_n = top_n.and_then(AtLeast::count).unwrap_or(documents.len());
    let is_tei = fields.get("texts").is_some();
    Ok(RerankRequest { query, documents, top_n, is_tei, return_text, model })
}

fn check_count(field: &str, count: usize) -> Reading<()> {
    if count > MAX_INPUTS {
        return refuse(field, format!("has {count} entries, and may have {MAX_INPUTS} at most"));
    }
    Ok(())
}
