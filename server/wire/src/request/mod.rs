//! The one request that every API's body is read into.

mod conversation;
mod options;
mod prompt;
mod retrieval;
mod sampling;
pub(crate) mod structured;

use serde_json::value::RawValue;

pub use self::conversation::{
    ChatMessage, ChatRequest, EarlierCall, ReasoningFormat, Tool, ToolChoice,
};
pub use self::options::{GenerationOptions, Keep, Scores, TokenLimit, Truncation};
pub use self::prompt::{Infill, InfillFile, Prompt, PromptPart};
pub(crate) use self::prompt::{Prompts, refuse_media};
pub use self::retrieval::{Document, EmbeddingRequest, RerankRequest};
pub use self::sampling::Sampling;

pub struct Request {
    /// Work that draws no token sets only the adapters.
    pub sampling: Sampling,
    pub work: Work,
}

pub enum Work {
    Generate(Box<Generation>),
    Embed(EmbeddingRequest),
    Score(RerankRequest),
}

pub struct Generation {
    pub input: Input,
    pub options: GenerationOptions,
    pub style: Style,
}

pub enum Input {
    Prompts(Vec<Prompt>),
    Infill(Infill),
    Conversation(Box<ChatRequest>),
}

/// The API that words the reply, with what only that API asks of it.
pub enum Style {
    Native {
        /// The paths to keep of a result. With none, all are kept.
        response_fields: Vec<String>,
    },
    Text,
    Chat {
        /// Whether a stream leaves out the message that the client asked to continue.
        hides_prefill: bool,
        /// Whether the tools came as `functions`, so that a call is a `function_call`.
        uses_functions: bool,
    },
    Messages,
    Responses(Repeated),
}

/// The fields of a request that the Responses API sends back as they came.
pub struct Repeated {
    pub parallel_tool_calls: Box<RawValue>,
    pub tool_choice: Box<RawValue>,
    pub tools: Box<RawValue>,
}
