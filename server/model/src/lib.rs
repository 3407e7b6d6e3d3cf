//! From a path to what the engine runs: a graph, a tokenizer and a chat template.

mod adapter;
mod architectures;
mod conversion;
mod digests;
mod error;
mod folder;
mod gguf;
pub mod layout;
mod mapping;
mod metadata;
mod model;
mod pooling;
mod quantized;
mod retrieval;
mod source;
mod steering;
mod template;
mod tokenizer;
mod truncation;
mod vision;
mod weights;

pub use architectures::{RopeOptions, RopeScaling};
pub use conversion::Conversion;
pub use digests::Digests;
pub use error::{Error, excerpt};
pub use folder::GenerationConfig;
pub use gguf::header::has_whole_header;
pub use gguf::ranges_read_on_opening;
pub use model::{Model, ModelInfo, ModelOptions};
pub use penstock_backend::tensor::Encoding;
pub use pooling::Pooling;
pub use retrieval::{PairPrompt, Prompts, Retrieval};
pub use steering::Steering;
pub use template::{Chat, ChatTemplate, TemplateError};
pub use tokenizer::{InfillTokens, TokenId, TokenKind, Tokenizer, VocabularyKind};
pub use vision::{Layout, Projector, Tile, Vision, VisionOptions};
