//! The one request that every API's body is read into.

mod conversation;
mod options;
mod prompt;
mod response;
mod retrieval;
mod sampling;
pub(crate) mod structured;

pub use self::conversation::{
    Boundary, ChatMessage, ChatRequest, EarlierCall, ReasoningFormat, Tool, ToolChoice,
};
pub use self::options::{GenerationOptions, Keep, Scores, TokenLimit, Truncation};
pub use self::prompt::{Infill, InfillFile, MEDIA_MARKER, Prompt, PromptPart};
pub(crate) use self::prompt::{Prompts, refuse_media};
pub use self::response::{ResponseOptions, ToolOrigin, ToolOrigins};
pub use self::retrieval::{Document, EmbeddingRequest, RerankRequest};
pub use self::sampling::Sampling;
use crate::read::PictureSource;

pub struct Request {
    /// Work that draws no token sets only the adapters.
    pub sampling: Sampling,
    pub work: Work,
    /// Those of its prompts or its conversation, which refer to them by index.
    pub pictures: Vec<PictureSource>,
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
    Responses(Box<ResponseOptions>),
}
