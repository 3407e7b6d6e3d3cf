//! Requests for embeddings and for reranking.

use super::prompt::Prompt;

pub struct EmbeddingRequest {
    /// `input` or `content`.
    pub field: &'static str,
    pub inputs: Vec<Prompt>,
    /// Whether the reply is in `OpenAI`'s form.
    pub is_openai: bool,
    pub base64: bool,
    /// `embd_normalize`.
    pub norm: Option<i32>,
    /// How many leading numbers of each embedding to keep.
    pub dimensions: Option<usize>,
    pub model: Option<String>,
}

pub struct RerankRequest {
    pub query: String,
    pub documents: Vec<String>,
    pub top_n: usize,
    /// Whether it has `texts`, as a request to Text Embeddings Inference does.
    pub is_tei: bool,
    pub return_text: bool,
    pub model: Option<String>,
}
