//! A request's body: reserved before it is received, and read off the threads that answer sockets.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use futures::StreamExt;
use penstock_budget::{Share, Tally};
use penstock_process::Buffer;
use penstock_wire::routes::Operation;
use penstock_wire::{Fields, Json, MAX_BODY_BYTES};

use crate::context::Context;
use crate::error::ApiError;
use crate::{limits, memory};

/// For what any request has, such as its settings and the tasks that serve it.
const BASE_BYTES: usize = 8 << 10;

/// An admitted request's body. Any content type will do, since `curl -d` sends that of a form.
pub struct Posted {
    pub context: Arc<Context>,
    /// Absent for a path that the table of routes lacks.
    pub operation: Option<Operation>,
    pub bytes: Bytes,
}

impl<S: Send + Sync> FromRequest<S> for Posted {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let context: Arc<Context> = request.extensions().get().cloned().ok_or(ApiError::Loading)?;
        let operation = Operation::find(request.method().as_str(), request.uri().path());
        let body: Body = request.into_body();
        let (declared, mut chunks) = (body.size_hint().lower() as usize, body.into_data_stream());
        match receive(&mut chunks, declared, context.caller.share()).await {
            Ok(bytes) => Ok(Self { context, operation, bytes }),
            Err(refusal) => {
                tokio::spawn(discard(chunks));
                Err(refusal)
            }
        }
    }
}

async fn receive(
    chunks: &mut BodyDataStream,
    declared: usize,
    share: &Share,
) -> Result<Bytes, ApiError> {
    let (mut bytes, mut reservation) = (Vec::new(), share.reservation());
    let mut make_room = |bytes: &mut Vec<u8>, more: usize| {
        let needed = bytes.len().saturating_add(more);
        if needed > MAX_BODY_BYTES {
            return Err(ApiError::BodyTooLarge);
        }
        if needed > bytes.capacity() {
            let capacity = needed.max(2 * bytes.capacity()).min(MAX_BODY_BYTES);
            memory::reserve_body(&mut reservation, bytes.capacity() + capacity)?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        Ok(())
    };
    make_room(&mut bytes, declared)?;
    while let Some(chunk) = chunks.next().await {
        let broke = |cause| ApiError::Invalid(format!("The request body broke off: {cause}"));
        let chunk = chunk.map_err(broke)?;
        make_room(&mut bytes, chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    reservation.shrink_to(bytes.capacity());
    Ok(Buffer::of(bytes, reservation).freeze())
}

/// Many clients read no reply until they have sent their whole body.
async fn discard(mut chunks: BodyDataStream) {
    let mut count = 0;
    while count <= 2 * MAX_BODY_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        count += chunk.len();
    }
}

impl Posted {
    /// Hands the body's fields to `work`, on a thread that may block. The tally that comes back holds
    /// what was charged, and no longer the body.
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&Arc<Context>, &Fields, &Tally) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(T, Tally), ApiError> {
        let operation = self.operation;
        let read = self.read_any(move |context, json, tally| {
            let fields = json.body_fields()?;
            if let Some(operation) = operation {
                context.metrics.unknown_fields.observe(operation, &fields);
            }
            work(context, &fields, tally)
        });
        read.await
    }

    /// As [`Self::read`], for a body that need not be an object.
    pub async fn read_any<T: Send + 'static>(
        self,
        work: impl FnOnce(&Arc<Context>, Json, &Tally) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(T, Tally), ApiError> {
        let Self { context, bytes, .. } = self;
        let (size, caller) = (bytes.len(), context.caller.clone());
        let read = move || {
            let tally = Tally::new(context.caller.share());
            tally.set_held_elsewhere(size);
            tally.charge(BASE_BYTES)?;
            let text = Json::decode(&bytes, &tally)?;
            let json = Json::of_body(&text, limits::longest_text(&context), &tally)?;
            let result = work(&context, json, &tally)?;
            tally.set_held_elsewhere(0);
            tally.trim();
            Ok((result, tally))
        };
        caller.work_queues().run(size, read).await
    }
}
