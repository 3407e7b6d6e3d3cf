/// Why a setting was refused. The message is ready to show to whoever wrote the setting.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// A request field, or the merged setting of that name.
    #[error("Field '{field}': {reason}")]
    Field { field: &'static str, reason: String },
    /// A request asks for an adapter that is not its tenant's.
    #[error("lora: this tenant may not use the adapter {0}; GET /lora-adapters lists its own")]
    AdapterForbidden(usize),
    /// A command-line flag or an environment variable.
    #[error("{flag}: {reason}")]
    Flag { flag: String, reason: String },
    /// A policy or a list of checks. The text names the key and its line.
    #[error("{0}")]
    Declaration(String),
}
