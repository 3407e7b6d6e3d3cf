//! JSON in. Work that grows with a request runs off the async threads.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use futures::StreamExt;
use penstock_policy::BodyShare;
use penstock_wire::Object;
use serde_json::Value;

use crate::context::Context;
use crate::error::ApiError;
use crate::limits;
use crate::threads::blocking;

/// An admitted request's body. Any content type will do, since `curl -d` sends that of a form.
pub struct Posted {
    service: Arc<Context>,
    bytes: Vec<u8>,
    share: BodyShare,
    /// Whether malformed JSON gets 500, as on most routes of llama-server.
    pub copies_quirks: bool,
}

impl<S: Send + Sync> FromRequest<S> for Posted {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let service: Arc<Context> = request.extensions().get().cloned().ok_or(ApiError::Loading)?;
        let (mut bytes, mut share) = (Vec::new(), service.caller.bodies().share());
        let mut chunks = request.into_body().into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let broke = |cause| ApiError::Invalid(format!("The request body broke off: {cause}"));
            let chunk = chunk.map_err(broke)?;
            share.grow_to(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(Self { copies_quirks: service.config.extras.copies_quirks, service, bytes, share })
    }
}

impl Posted {
    /// Parses the body and hands it to `work`, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&Arc<Context>, &mut Object) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.service.caller.turn_to_prepare(self.bytes.len()).await;
        // The turn moves to the thread, which goes on even if the client leaves.
        let prepare = move || {
            let _held = (turn, self.share);
            work(&self.service, &mut parse(&self.bytes, &self.service, self.copies_quirks)?)
        };
        blocking(prepare).await?
    }
}

fn parse(bytes: &[u8], service: &Context, copies_quirks: bool) -> Result<Object, ApiError> {
    limits::check_json(bytes, service.engine.info().context_size)?;
    match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(ApiError::Invalid("The request body must be a JSON object".into())),
        Err(cause) => {
            let message = format!("The request body is not valid JSON: {cause}");
            Err(if copies_quirks {
                ApiError::Internal(message)
            } else {
                ApiError::Invalid(message)
            })
        }
    }
}
