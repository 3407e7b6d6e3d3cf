//! Reads a gateway's headers, and closes to others whatever a request could not do for itself.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{self, Next};
use axum::response::Response;
use penstock_chat::random_id;
use penstock_wire::relay::{Handoff, METER_PATH, Meter, PIN_HEADER, Pin, VERSION};

use super::frame::{Frame, declined};
use super::{Pinned, Relay, digest};
use crate::access::Access;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;
use crate::memory;

const MAX_ID_BYTES: usize = 64;

struct Door {
    access: Arc<Access>,
    instance: u64,
    started: Instant,
}

pub fn around(router: Router, access: Arc<Access>) -> Router {
    let instance = digest(0, random_id(MAX_ID_BYTES).as_bytes());
    let door = Arc::new(Door { access, instance, started: Instant::now() });
    router.layer(middleware::from_fn_with_state(door, admit))
}

async fn admit(
    State(door): State<Arc<Door>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_signed = door.access.is_gateway(request.headers());
    if request.uri().path() == METER_PATH {
        if !is_signed || request.method() != Method::GET {
            return Err(ApiError::NotFound);
        }
        let (instance, age_ms) = (door.instance, door.started.elapsed().as_millis() as u64);
        let tenants = door.access.policies()?.used();
        return Ok(json_response(&Meter { instance, age_ms, tenants }));
    }
    let Some(pin) = request.headers().get(PIN_HEADER) else { return Ok(next.run(request).await) };
    let pin = parse(pin.as_bytes())?;
    // A pin alone chooses a seed and an id, so a server with no key for gateways takes it from anyone.
    if !is_signed && (pin.handoff.is_some() || door.access.expects_gateway()) {
        let cause = format!("{PIN_HEADER} needs the key in this server's --gateway-key-file");
        return Err(ApiError::Forbidden(cause));
    }

    let (mut head, mut body) = request.into_parts();
    let context = head.extensions.get_mut::<Arc<Context>>().ok_or(ApiError::Loading)?;
    let (mut frame, mut import_memory) = (Frame::default(), None);
    if let Some(Handoff::Import { request_bytes }) = pin.handoff {
        let length = body.size_hint().upper().map_or(usize::MAX, |length| length as usize);
        let memory = memory::reserve_transfer(context.caller.share(), length).await;
        let mut memory = memory.map_err(|cause| declined(&cause))?;
        let mut bytes = to_bytes(body, usize::MAX).await.map_err(|cause| declined(&cause))?;
        memory.shrink_to(memory::transfer_cost(&memory, bytes.len()));
        let (length, request) = (bytes.len(), bytes.split_to(request_bytes.min(bytes.len())));
        // A copy, so that the request does not keep the whole frame in memory.
        let open = move || {
            Ok((request.to_vec().into(), Frame::decode(&bytes).map_err(|cause| declined(&cause))?))
        };
        (body, frame) = context.caller.work_queues().run(length, open).await?;
        import_memory = Some(memory);
    }
    let (frame, import_memory) = (frame.into(), import_memory.into());
    let pinned = Pinned { pin, is_signed, fingerprint: <_>::default(), frame, import_memory };
    Arc::make_mut(context).relay = Relay(Some(Arc::new(pinned)));
    Ok(next.run(Request::from_parts(head, body)).await)
}

fn parse(json: &[u8]) -> Result<Pin, ApiError> {
    let invalid =
        |cause: &dyn std::fmt::Display| ApiError::Invalid(format!("{PIN_HEADER}: {cause}"));
    let pin: Pin = serde_json::from_slice(json).map_err(|cause| invalid(&cause))?;
    if pin.version != VERSION {
        return Err(invalid(&format!("this server reads only version {VERSION}")));
    }
    if pin.id.len() > MAX_ID_BYTES || !pin.id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(invalid(&format!("an id has up to {MAX_ID_BYTES} letters and digits")));
    }
    Ok(pin)
}
