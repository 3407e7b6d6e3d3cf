use penstock_budget::Refusal;
use penstock_policy::PolicyError;

/// Why one sequence cannot start or go on. No other sequence is affected.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SamplingError {
    #[error(transparent)]
    Settings(#[from] PolicyError),
    #[error("{place} has the token id {token}, but the model's ids are below {size}")]
    TokenOutOfRange { place: &'static str, token: u32, size: usize },
    #[error("the model gave {logits} logits for a vocabulary of {size} tokens")]
    TooFewLogits { logits: usize, size: usize },
    #[error("the model gave token {token} the logit {logit}; its weights may be damaged")]
    BadLogit { token: u32, logit: f32 },
    #[error(
        "every token is masked; loosen logit_bias, allowed_token_ids, bad_words or the grammar"
    )]
    AllMasked,
    /// `field` is `grammar`, `json_schema`, `grammar_triggers` or that of a reasoning tag.
    #[error("Field '{field}': {reason}")]
    Grammar { field: &'static str, reason: String },
    #[error("this sampler needs the logits, so it cannot take a token chosen elsewhere")]
    NeedsLogits,
    #[error("cannot restore the sampler: {0}")]
    Frame(String),
    #[error(transparent)]
    Memory(#[from] Refusal),
    /// The fault is the server's.
    #[error("cannot start a thread to compile a grammar: {0}")]
    Thread(String),
}
