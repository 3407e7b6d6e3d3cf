//! The replies of the generating routes. What can be long stays compact until it is written.

mod echo;
mod native;
mod openai;
mod probabilities;
mod scores;
mod text;
mod timings;

pub use self::echo::Echo;
pub use self::native::{
    Completion, CompletionFrame, PromptProgress, Selected, Selection, StopType,
};
pub use self::openai::{
    CallDelta, CalledFunction, ChatChoice, CompletionTokensDetails, Delta, DeltaChoice, Envelope,
    FinishReason, Logprobs, Reply, TextChoice, ToolCall, Usage, Verbose,
};
pub use self::probabilities::{Probabilities, TokenProbabilities, WithLogs};
pub use self::scores::{PromptLogprobs, PromptScores, TextLogprobs, TokenScore};
pub use self::text::{Decoded, Vocabulary};
pub use self::timings::Timings;
