//! Requests for embeddings and for reranking, in the words of llama-server, `OpenAI`, vLLM, Cohere,
//! Jina and Text Embeddings Inference.

use serde_json::{Value, json};

use super::documents::choose_texts;
use super::generation::Salted;
use super::generation::{Side, truncation};
use super::unimplemented::{self as refused, Table};
use crate::read::{
    AtLeast, Bounded, Fields, FromFields, Ignored, Json, Kind, Read, Reading, any_of, object,
    refuse, words,
};
use crate::request::{Document, EmbeddingRequest, Prompts, RerankRequest, Sampling, Truncation};

/// The clients that split long lists do so at this length.
const MAX_INPUTS: usize = 2048;
/// How the names of `OpenAI`'s own embedding models begin.
const TIKTOKEN_MODELS: [&str; 2] = ["text-embedding-ada-", "text-embedding-3-"];

const IN_NEITHER: Table = &[
    ("chat_template", &["null"]),
    ("chat_template_kwargs", &["{}"]),
    ("image_data", &["[]"]),
    ("mm_processor_kwargs", &["{}"]),
    ("multi_modal_data", &["null"]),
    ("multimodal_data", &["[]"]),
    ("priority", &["0"]),
];

const NOT_IN_EMBEDDINGS: Table = &[
    ("embed_dtype", &[r#""float32""#]),
    ("embedding_types", &[r#"["float"]"#]),
    ("endianness", &[r#""little""#, r#""native""#]),
    ("input_type", &["null"]),
    ("instruction", &[r#""""#]),
    ("late_chunking", &["false"]),
    ("output_dtype", &[r#""float""#]),
    ("return_multivector", &["false"]),
    ("task", &["null"]),
];

const NOT_IN_RERANK: Table = &[
    ("add_special_tokens", &["true"]),
    ("overlap_tokens", &["0"]),
    ("relevant_spans", &["null"]),
    ("return_embeddings", &["false"]),
];

object! {
    #[expect(dead_code, reason = "some fields are only accepted")]
    struct Shared {
        /// It is echoed, and may name an adapter.
        model: Option<String>,
        /// Cut each input to this many tokens, special ones included. -1 is the context's size.
        truncate_prompt_tokens: Option<AtLeast<-1>>,
        /// Cut each input to the context's size.
        truncate as "truncate" | "truncation": Option<Truncate>,
        /// The side that is cut off. It is the right unless this says otherwise.
        side as "truncation_side" | "truncation_direction": Option<Side>,
        /// Has no effect.
        label as "user" | "request_id": Ignored,
    }
}

object! {
    pub struct Embeddings {
        /// Text, or text and token ids in any mix; or a list of such inputs.
        input as "input" | "content": Prompts,
        encoding_format as "encoding_format" | "embedding_type": Option<Encoding>,
        /// How many leading numbers of each embedding to keep.
        dimensions as "dimensions" | "output_dimension": Option<Bounded<1>>,
        /// -1 for no scaling, 0 to fit 16 bits, or else the p of a p-norm.
        embd_normalize: Option<AtLeast<-1>>,
        /// Whether to scale each embedding to a length of 1.
        normalize as "normalize" | "normalized" | "use_activation": Option<bool>,
        /// Add the model's special tokens around a text. On unless it is false.
        add_special_tokens: Option<bool>,
        /// Start each text with this prompt of the model's, in place of its default one.
        prompt_name: Option<String>,
    }
}

object! {
    pub struct Rerank {
        query: Document,
        documents as "documents" | "texts": Vec<Document>,
        /// The fields of an object that are ranked, in order, in place of its `text`.
        rank_fields: Option<Vec<String>>,
        top_n as "top_n" | "top_k": Option<AtLeast<0>>,
        /// Repeat each document beside its score.
        return_documents as "return_documents" | "return_text": bool,
        /// Cut the query to this many tokens. 0 cuts nothing.
        max_tokens_per_query: Option<AtLeast<0>>,
        /// Cut each document to this many tokens. 0 cuts nothing.
        max_tokens_per_doc as "max_tokens_per_doc" | "max_doc_length": Option<AtLeast<0>>,
        /// Score a long document by the best of up to this many parts.
        max_chunks_per_doc: Option<AtLeast<1>>,
        /// Give the sigmoid of each logit.
        use_activation as "use_activation" | "activation": Option<bool>,
        /// The opposite of `use_activation`.
        raw_scores: Option<bool>,
        /// What makes a document relevant, for a model whose prompt has a place for that.
        instruction: Option<String>,
    }
}

words! {
    pub enum Encoding { Float = "float", Base64 = "base64", }
    else |_, known| format!("must be {known}")
}

words! {
    enum Truncated { Nothing = "NONE", Start = "START", End = "END", }
    else |_, known| format!("must be a boolean, {known}")
}

/// A switch, or Cohere's word for the part that is cut off.
struct Truncate(Truncated);

pub fn embeddings_schemas() -> Vec<Value> {
    with_shared(Embeddings::schema(), NOT_IN_EMBEDDINGS)
}

pub fn rerank_schemas() -> Vec<Value> {
    with_shared(Rerank::schema(), NOT_IN_RERANK)
}

fn with_shared(own: Value, lacking: Table) -> Vec<Value> {
    let adapters = json!({"properties": {"lora": Sampling::adapters_schema()}});
    let refusals = [lacking, IN_NEITHER].map(refused::schema);
    [own, Shared::schema(), Salted::schema(), adapters].into_iter().chain(refusals).collect()
}

/// `width` is that of the model's embeddings.
pub fn read(fields: &Fields, is_v1: bool, width: usize) -> Reading<EmbeddingRequest> {
    let (model, limit) = read_shared(fields, NOT_IN_EMBEDDINGS)?;
    let field = if fields.get("input").is_some() { "input" } else { "content" };
    if fields.get(field).is_none() && fields.get("messages").is_some() {
        return refuse("messages", "is not implemented; send the text as input");
    }
    let body = Embeddings::from_fields(fields)?;
    check_count(field, body.input.0.len())?;
    if body.normalize.is_some() && body.embd_normalize.is_some() {
        return refuse("embd_normalize", "cannot be combined with normalize");
    }
    let dimensions = body.dimensions.map(|count| count.up_to("dimensions", width)).transpose()?;
    let base64 = body.encoding_format == Some(Encoding::Base64);
    // LangChain sends a list of lists through OpenAI's client, which asks for base64.
    let has_lists = fields.get(field).is_some_and(|input| {
        input.items(|item| if item.kind() == Kind::Array { Ok(()) } else { refuse("", "") }).is_ok()
    });
    let is_openais = |name: &String| TIKTOKEN_MODELS.iter().any(|start| name.contains(start));
    Ok(EmbeddingRequest {
        field,
        inputs: body.input.0,
        prompt_name: body.prompt_name,
        adds_special: body.add_special_tokens.unwrap_or(true),
        limit,
        is_openai: is_v1 && field == "input",
        suggests_tiktoken: (has_lists && base64) || model.as_ref().is_some_and(is_openais),
        base64,
        norm: body.embd_normalize.map(|norm| norm.0),
        normalizes: body.normalize,
        dimensions: dimensions.map(|count| count as usize),
        model,
    })
}

pub fn read_rerank(fields: &Fields) -> Reading<RerankRequest> {
    let (model, limit) = read_shared(fields, NOT_IN_RERANK)?;
    let mut body = Rerank::from_fields(fields)?;
    let field = if fields.get("documents").is_some() { "documents" } else { "texts" };
    if body.documents.is_empty() {
        return refuse(field, "must list at least one text");
    }
    check_count(field, body.documents.len())?;
    let rank_fields = body.rank_fields.unwrap_or_default();
    choose_texts(fields, |at| format!("{field}[{at}]"), &mut body.documents, &rank_fields)?;
    choose_texts(fields, |_| "query".into(), std::slice::from_mut(&mut body.query), &[])?;
    if body.use_activation.is_some() && body.use_activation == body.raw_scores {
        return refuse("raw_scores", "contradicts use_activation");
    }
    let most = |count: Option<AtLeast<0>>| count?.count().filter(|&count| count > 0);
    let max_document_tokens = most(body.max_tokens_per_doc);
    // Cohere's clients set a limit far above a small model's context, and expect an answer.
    let any_chunks = max_document_tokens.map(|_| usize::MAX);
    Ok(RerankRequest {
        query: body.query.text,
        top_n: body.top_n.and_then(AtLeast::count).unwrap_or(body.documents.len()),
        documents: body.documents,
        max_query_tokens: most(body.max_tokens_per_query),
        max_document_tokens,
        max_chunks: body.max_chunks_per_doc.and_then(AtLeast::count).or(any_chunks),
        limit,
        activates: body.use_activation.or(body.raw_scores.map(|is_raw| !is_raw)),
        instruction: body.instruction.filter(|text| !text.is_empty()),
        is_tei: fields.get("texts").is_some(),
        returns_documents: body.return_documents,
        model,
    })
}

/// The model's name, and how inputs are cut.
fn read_shared(fields: &Fields, lacking: Table) -> Reading<(Option<String>, Option<Truncation>)> {
    refused::check(IN_NEITHER, fields)?;
    refused::check(lacking, fields)?;
    let given = Shared::from_fields(fields)?;
    let cut = given.truncate.map_or(Truncated::Nothing, |truncate| truncate.0);
    let whole = (cut != Truncated::Nothing).then_some(AtLeast(-1));
    let side = given.side.unwrap_or(if cut == Truncated::Start { Side::Left } else { Side::Right });
    let limit = truncation(given.truncate_prompt_tokens.or(whole), side)?;
    Ok((given.model, limit))
}

fn check_count(field: &str, count: usize) -> Reading<()> {
    if count > MAX_INPUTS {
        return refuse(field, format!("has {count} entries, and may have {MAX_INPUTS} at most"));
    }
    Ok(())
}

impl Read for Truncate {
    fn read(json: Json) -> Reading<Self> {
        Ok(Self(match json.kind() {
            Kind::String => Truncated::read(json)?,
            _ if bool::read(json)? => Truncated::End,
            _ => Truncated::Nothing,
        }))
    }

    fn schema() -> Value {
        any_of([bool::schema(), Truncated::schema()])
    }
}
