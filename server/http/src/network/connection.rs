//! The life of each connection, on a task of its own so that none can delay another.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use penstock_process::Draining;
use tokio::time::timeout;
use tracing::debug;

use super::crowd::Crowd;
use super::listener::Socket;
use super::stall::{LimitedWrites, limit_body};
use super::{NetworkConfig, Tls};
use crate::error::ApiError;

/// How long a connection past the limit has to ask its one question.
const EXCESS_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connections {
    router: Router,
    /// For connections past the limit.
    refuser: Router,
    crowd: Crowd,
    tls: Option<Tls>,
    limit: Duration,
}

impl Connections {
    pub fn new(router: Router, config: &NetworkConfig, most: usize) -> Self {
        Self {
            refuser: router.clone().layer(middleware::from_fn_with_state(most, refuse)),
            crowd: Crowd::new(most),
            router: router.layer(middleware::map_request_with_state(config.timeout, limit_body)),
            tls: config.tls.clone(),
            limit: config.timeout,
        }
    }

    pub fn start(&self, socket: Box<dyn Socket>, mut draining: Draining) {
        let Some(mut place) = self.crowd.join() else { return };
        let (router, limit) = if place.is_excess {
            (self.refuser.clone(), EXCESS_TIMEOUT)
        } else {
            (self.router.clone(), self.limit)
        };
        let tls = self.tls.clone();
        tokio::spawn(async move {
            // It only borrows these two, which must last as long as the connection.
            let mut closing = pin!(async {
                tokio::select! {
                    () = draining.begun() => {}
                    () = place.dismissed() => {}
                }
            });
            let socket = tokio::select! {
                secured = secure(LimitedWrites::new(socket, limit), tls, limit) => secured,
                () = &mut closing => return,
            };
            match socket {
                Ok(socket) => converse(socket, router, limit, closing).await,
                Err(cause) => debug!("a TLS handshake failed: {cause}"),
            }
        });
    }
}

/// Load is no reason for a health check to fail.
async fn refuse(State(most): State<usize>, request: Request, next: Next) -> Response {
    let mut response = if request.uri().path().ends_with("/health") {
        next.run(request).await
    } else {
        ApiError::Busy(format!("The limit of {most} connections is reached")).into_response()
    };
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn secure(
    socket: impl Socket,
    tls: Option<Tls>,
    limit: Duration,
) -> std::io::Result<Box<dyn Socket>> {
    Ok(match tls {
        Some(Tls(acceptor)) => Box::new(timeout(limit, acceptor.accept(socket)).await??),
        None => Box::new(socket),
    })
}

async fn converse(
    socket: Box<dyn Socket>,
    router: Router,
    limit: Duration,
    closing: impl Future<Output = ()>,
) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limit)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
    );
    let outcome = tokio::select! {
        outcome = &mut connection => outcome,
        () = closing => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(cause) = outcome {
        debug!("a connection ended early: {cause}");
    }
}
