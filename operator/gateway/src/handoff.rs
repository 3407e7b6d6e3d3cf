//! Has a prefill server read the prompt, and pipes its frame to the server that will decode.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{Response, StatusCode};
use futures::{StreamExt, stream};
use hyper::body::Incoming;
use penstock_traffic::{Pool, Prefix};
use penstock_wire::relay::{DECLINED, Handoff, Pin};
use tracing::warn;

use crate::caller::Account;
use crate::gateway::Gateway;
use crate::health;
use crate::lease::Lease;
use crate::message::Message;
use crate::pools::Selector;
use crate::sync::lock;
use crate::upstream::{BULK_CONNECTION_BYTES, Fault};

/// What became of a request that was sent, with a hand-off or without.
pub enum Outcome {
    Answered(Response<Incoming>),
    Lost(Fault),
    LostPrefill(Lease, Fault),
}

pub struct Request<'a> {
    pub gateway: &'a Gateway,
    pub account: &'a Account,
    pub message: &'a Message,
    pub pin: &'a Pin,
}

impl Request<'_> {
    /// Gives nothing if `decode` should read the prompt itself.
    pub async fn attempt(&self, prefix: &Prefix, decode: &mut Lease) -> Option<Outcome> {
        let Gateway { pools, metrics, .. } = self.gateway;
        let prefill = {
            let (revision, is_available) = (Some(&*decode.server.revision), &|_, _| true);
            let selector =
                Selector { prefix, pools: &[Pool::Prefill], revision, except: &[], is_available };
            Lease::take(pools, &selector, self.message.probe_path(), false).ok()?
        };
        let mut memory = self.account.share.reservation();
        memory.try_grow(BULK_CONNECTION_BYTES).ok()?;
        match Box::pin(self.hand_over(prefill, decode)).await {
            Ok(outcome) => {
                metrics.handoffs.inc_by(matches!(outcome, Some(Outcome::Answered(_))).into());
                outcome
            }
            Err((cause, outcome)) => {
                warn!("a prompt is recomputed, because {cause}");
                metrics.recomputed.inc();
                outcome
            }
        }
    }

    async fn hand_over(
        &self,
        mut prefill: Lease,
        decode: &mut Lease,
    ) -> Result<Option<Outcome>, (String, Option<Outcome>)> {
        let request = |handoff| {
            let pin = Pin { handoff: Some(handoff), ..self.pin.clone() };
            self.gateway.request(self.message, Some(&pin))
        };
        let (from, to) = (prefill.server.clone(), decode.server.clone());
        let exported = prefill.wait_for(from.send_bulk(request(Handoff::Export))).await;
        let exported = match exported.flatten() {
            Ok(exported) => exported,
            Err(fault) => {
                let has_broken = matches!(fault, Fault::Broke | Fault::Failed);
                let outcome = has_broken.then(|| Outcome::LostPrefill(prefill, fault));
                return Err((format!("{} did not answer", from.url), outcome));
            }
        };
        match exported.status() {
            StatusCode::OK => {}
            // The request itself is at fault, as the other server will say.
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => return Ok(None),
            status => {
                let has_stopped =
                    status == StatusCode::INTERNAL_SERVER_ERROR && health::has_stopped(&from).await;
                let outcome = has_stopped.then(|| Outcome::LostPrefill(prefill, Fault::Failed));
                return Err((format!("{} answered {status}", from.url), outcome));
            }
        }

        let lost = Arc::new(Mutex::new(None));
        let source = (prefill, exported.into_body(), lost.clone());
        let frame = stream::try_unfold(source, |(mut lease, mut body, lost)| async {
            match lease.read(&mut body).await {
                Ok(chunk) => {
                    lease.note_answer();
                    Ok(chunk.map(|chunk| (chunk, (lease, body, lost))))
                }
                Err(fault) => {
                    *lock(&lost) = Some(Outcome::LostPrefill(lease, fault));
                    Err("the frame broke off")
                }
            }
        });
        let original = self.message.body.clone();
        let import = request(Handoff::Import { request_bytes: original.len() });
        let body = Body::from_stream(stream::iter([Ok(original)]).chain(frame));
        let mut response = decode.send(import.map(|_| body)).await.map_err(|fault| {
            let outcome = lock(&lost).take().unwrap_or(Outcome::Lost(fault));
            (format!("the frame did not reach {}", to.url), Some(outcome))
        })?;
        if response.status() == DECLINED {
            let reason = decode.read(response.body_mut()).await.ok().flatten().unwrap_or_default();
            let reason = String::from_utf8_lossy(&reason);
            return Err((format!("{} declined: {reason:?}", to.url), None));
        }
        Ok(Some(Outcome::Answered(response)))
    }
}
