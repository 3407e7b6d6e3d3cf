//! Requests for embeddings and for reranking.

use super::options::Truncation;
use super::prompt::Prompt;
use crate::read::Object;

#[expect(clippy::struct_excessive_bools, reason = "they mirror independent request fields")]
pub struct EmbeddingRequest {
    /// `input` or `content`.
    pub field: &'static str,
    pub inputs: Vec<Prompt>,
    pub prompt_name: Option<String>,
    pub adds_special: bool,
    /// It counts the special tokens, and spares them.
    pub limit: Option<Truncation>,
    /// Whether the reply is in `OpenAI`'s form.
    pub is_openai: bool,
    /// Whether it looks like a request of a client that tokenizes with tiktoken.
    pub suggests_tiktoken: bool,
    pub base64: bool,
    /// `embd_normalize`.
    pub norm: Option<i32>,
    /// `normalize`, which holds without pooling too.
    pub normalizes: Option<bool>,
    /// How many leading numbers of each embedding to keep.
    pub dimensions: Option<usize>,
    pub model: Option<String>,
}

pub struct RerankRequest {
    pub query: String,
    pub documents: Vec<Document>,
    pub top_n: usize,
    pub max_query_tokens: Option<usize>,
    pub max_document_tokens: Option<usize>,
    /// A document that does not fit is scored in up to this many parts. With none it is refused.
    pub max_chunks: Option<usize>,
    /// For a query and a document together.
    pub limit: Option<Truncation>,
    /// Whether a score is the sigmoid of its logit. When absent, the kind of model decides.
    pub activates: Option<bool>,
    pub instruction: Option<String>,
    /// Whether it has `texts`, as a request to Text Embeddings Inference does.
    pub is_tei: bool,
    pub returns_documents: bool,
    pub model: Option<String>,
}

pub struct Document {
    pub text: String,
    /// As it was sent, with a `text` if it had none.
    pub object: Option<Object>,
}
