/// A setting that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NetworkError(pub(super) String);
