//! The HTTP API's requests and responses, in llama-server's shapes.
//!
//! Requests are read from a JSON object with llama-server's leniency. Their sampler fields belong
//! to `penstock-policy`, which reads the same object.

mod chat;
mod embeddings;
mod error;
mod fields;
mod native;
mod nested;
mod openai;
mod options;
mod probabilities;
mod prompt;
pub mod relay;
pub mod routes;
pub mod status;
mod timings;
mod tools;
mod translate;
mod unimplemented;

pub use chat::{ChatMessage, ChatRequest, ReasoningFormat};
pub use embeddings::{EmbeddingRequest, RerankRequest};
pub use error::{ErrorBody, ErrorDetail};
pub use fields::{FieldError, Fields};
pub use native::{Completion, CompletionFrame, PromptProgress, StopType};
pub use openai::{
    CallDelta, CalledFunction, ChatChoice, Delta, DeltaChoice, Envelope, FinishReason, Logprobs,
    PromptTokensDetails, Reply, TextChoice, ToolCall, Usage,
};
pub use options::{GenerationOptions, Keep, TokenLimit};
pub use probabilities::{Candidate, Likelihood, TokenProbabilities, TopCandidates};
pub use prompt::{Prompt, PromptPart};
pub use timings::Timings;
pub use tools::{EarlierCall, Tool, ToolChoice};
pub use translate::{messages_as_chat, responses_as_chat};

/// A JSON object, with its keys in order.
pub type Object = serde_json::Map<String, serde_json::Value>;
