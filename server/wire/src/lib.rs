//! The HTTP API's requests and replies, in llama-server's shapes.
//!
//! Each API's body is declared once, in `apis`. That declaration reads it into the one [`Request`],
//! and gives its schema. What reading allocates is charged to the request first.

mod apis;
mod error;
pub mod estimate;
mod read;
pub mod relay;
pub mod reply;
mod request;
pub mod routes;
mod stamp;
pub mod status;
pub mod stored;

pub use apis::{
    Bounds, CUSTOM_INPUT, Control, DeclaredFields, Detokenize, Instance, Lookup, SlotFile,
    Tokenizable, Tokenize, body_schema, schemas,
};
pub use error::{ErrorBody, ErrorDetail, ErrorShape, OVERFLOW};
pub use read::{
    FieldError, Fields, FromFields, Json, Object, PICTURE_KEYS, PictureData, PictureSource,
    ReadError,
};
pub use request::{
    Boundary, ChatMessage, ChatRequest, Document, EarlierCall, EmbeddingRequest, Generation,
    GenerationOptions, Infill, InfillFile, Input, Keep, MEDIA_MARKER, Prompt, PromptPart,
    ReasoningFormat, Request, RerankRequest, ResponseOptions, Sampling, Scores, Style, TokenLimit,
    Tool, ToolChoice, ToolOrigin, ToolOrigins, Truncation, Work,
};
pub use stamp::around_stamps;

/// Of one request, in a server or in a gateway.
pub const MAX_BODY_BYTES: usize = 32 << 20;
