//! Work that must stay off the threads that answer sockets.

use crate::error::ApiError;

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| ApiError::Internal(cause.to_string()))
}
