use penstock_budget::Refusal;
use penstock_sampling::SamplingError;

/// Why an engine cannot start.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Model(#[from] penstock_model::Error),
    #[error(transparent)]
    Backend(#[from] penstock_backend::Error),
    #[error(transparent)]
    Vocabulary(#[from] SamplingError),
    #[error("the draft model does not share the model's vocabulary: {0}")]
    DraftVocabulary(String),
    #[error("cannot start the engine's threads: {0}")]
    Thread(std::io::Error),
}

/// Why one request was refused or cut short.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("the prompt has no tokens")]
    EmptyPrompt,
    /// Clients know an overflow by one of these two phrases, and read the numbers beside it.
    #[error(
        "prompt is too long: {prompt_tokens} tokens > {} maximum; the request ({prompt_tokens} \
         tokens) exceeds the available context size ({context_size} tokens)",
        prompt_tokens.saturating_sub(1).min(*context_size)
    )]
    ContextExceeded { prompt_tokens: usize, context_size: usize },
    #[error(transparent)]
    Sampling(#[from] SamplingError),
    #[error(
        "this model is an encoder, or has no output matrix: it can embed or rerank, and cannot \
         generate text"
    )]
    CannotGenerate,
    #[error("the model gave an embedding that is not finite")]
    BadEmbedding,
    #[error("lora: there is no adapter {id}; the server has loaded {loaded}, numbered from 0")]
    NoSuchAdapter { id: usize, loaded: usize },
    #[error("there is no slot {slot}; the slots are 0 to {}", slots - 1)]
    NoSuchSlot { slot: usize, slots: usize },
    #[error("slot {0} is running a request; try again when it has ended")]
    SlotBusy(usize),
    #[error("the sampler panicked; see the log")]
    DrawPanicked,
    #[error("this model takes no pictures")]
    NoTower,
    /// `number` counts the prompt's pictures from 1.
    #[error("picture {number}: {cause}")]
    BadPicture { number: usize, cause: String },
    /// The server's fault, and not the picture's.
    #[error("picture {number} could not be encoded: {cause}")]
    EncodingFailed { number: usize, cause: String },
    /// A slot keeps no files, so this ends only the reading of one.
    #[error("the picture at position {position} has left the cache")]
    PictureGone { position: usize },
    #[error(transparent)]
    Memory(#[from] Refusal),
    /// The back end failed or is stuck, and the engine serves no more requests.
    #[error("the engine has stopped: {0}")]
    Stopped(String),
}

impl RequestError {
    /// Why its memory could not be reserved, if that is the cause.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Memory(refusal) | Self::Sampling(SamplingError::Memory(refusal)) => {
                Some(*refusal)
            }
            _ => None,
        }
    }
}
