//! The port that clients reach.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::{CONTENT_TYPE, ORIGIN};
use axum::response::{IntoResponse, Response};
use penstock_process::Claim;
use penstock_wire::ErrorShape;
use penstock_wire::relay::{HEADER_PREFIX, METER_PATH};
use penstock_wire::routes::Operation;

use crate::caller::{Account, Caller, Identity};
use crate::error::{JSON, Refusal};
use crate::exchange::Exchange;
use crate::gate::Gate;
use crate::gateway::Gateway;
use crate::lease::Lease;
use crate::message::Message;
use crate::{broadcast, cors, reply, stored};

#[derive(Clone)]
pub struct Public {
    pub gateway: Arc<Gateway>,
    pub gate: Arc<Gate>,
}

pub async fn answer(State(Public { gateway, gate }): State<Public>, request: Request) -> Response {
    let operation = Operation::find(request.method().as_str(), request.uri().path());
    if operation == Some(Operation::Health) {
        return health(&gateway);
    }
    let as_gate = gate.admit(request.headers());
    let gateway = if as_gate.is_some() { gate.gateway.clone() } else { gateway };
    let origin = request.headers().get(ORIGIN).cloned();
    let shape = ErrorShape::of(request.uri().path(), |name| request.headers().contains_key(name));
    let own = |response| cors::mark(&gateway, origin, response);
    if request.method() == Method::OPTIONS {
        return match ask_without_waking(&gateway, request).await {
            Ok(Some(answer)) => answer,
            Ok(None) => own(cors::preflight()),
            Err(refusal) => own(refusal.respond(shape)),
        };
    }
    let answered = match as_gate.unwrap_or_else(|| gateway.admit(request.headers())) {
        Ok(caller) if operation == Some(Operation::Metrics) => {
            match gateway.settings.origins.check(request.headers(), gateway.access().needs_key()) {
                Ok(()) => return gateway.metrics.page_for(&caller),
                Err(foreign) => Err(foreign.into()),
            }
        }
        Ok(caller) => forward(&gateway, caller, request).await,
        // A browser cannot send a key when it opens the playground.
        Err(refusal) if request.method() == Method::GET && request.uri().path() == "/" => {
            ask_without_waking(&gateway, request).await.ok().flatten().ok_or(refusal)
        }
        Err(refusal) => Err(refusal),
    };
    let response = answered.unwrap_or_else(|refusal| {
        gateway.metrics.count(&refusal);
        own(refusal.respond(shape))
    });
    gateway.metrics.answers.with_label_values(&[response.status().as_str()]).inc();
    response
}

/// A service that is asleep is healthy, and asking does not wake it.
pub fn health(gateway: &Gateway) -> Response {
    if !gateway.is_assigned() {
        return Refusal::Unassigned.into_response();
    }
    ([(CONTENT_TYPE, JSON)], r#"{"status":"ok"}"#).into_response()
}

async fn forward(
    gateway: &Arc<Gateway>,
    Caller { identity, account }: Caller,
    request: Request,
) -> Result<Response, Refusal> {
    let mut message = receive(gateway, &account, request).await?;
    if message.operation.is_some_and(Operation::is_about_one_server) {
        return Box::pin(broadcast::ask_all(gateway, message, &account.share)).await;
    }
    let ticket = match identity {
        Identity::Tenant(tenant) if message.work().is_some() => {
            Some(gateway.quotas.admit(&tenant).await?)
        }
        _ => None,
    };
    if message.operation.is_some_and(Operation::may_refer) {
        Box::pin(stored::add_items(gateway, &mut message, &account)).await?;
    }
    let summary = message.summarize(&account).await?;
    reply::answer(Exchange::new(gateway.clone(), account, (message, summary), ticket)).await
}

async fn receive(
    gateway: &Gateway,
    account: &Account,
    mut request: Request,
) -> Result<Message, Refusal> {
    if let Some(name) = request.headers().keys().find(|it| it.as_str().starts_with(HEADER_PREFIX)) {
        return Err(Refusal::InternalHeader(name.to_string()));
    }
    if request.uri().path() == METER_PATH {
        return Err(Refusal::NotFound);
    }
    let claim = request.extensions_mut().remove::<Claim>().expect("the port adds one");
    claim.take(account.id, &account.share)?;
    Box::pin(cors::check(gateway, request.headers_mut(), &account.share)).await?;
    Message::read(request, &account.share).await
}

/// The answer of a server that is up, to a request that has no key, without its body.
async fn ask_without_waking(
    gateway: &Gateway,
    request: Request,
) -> Result<Option<Response>, Refusal> {
    let account = gateway.callers.get(Identity::Anonymous).account;
    let message = receive(gateway, &account, request.map(|_| ().into())).await?;
    let Some(server) = gateway.pools.serving().pop() else { return Ok(None) };
    let mut lease = Lease::on(server, message.probe_path());
    let Ok(answer) = lease.send(message.request()).await else { return Ok(None) };
    let head = reply::head_of(&answer);
    Ok(Some(head.map(|_| reply::pass_on(lease, answer.into_body(), message.memory))))
}
