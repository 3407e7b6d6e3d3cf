//! The life of a port's connections.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use penstock_process::{Draining, poll_tcp};
use tokio::net::{TcpListener, TcpStream};

/// How long a connection may be idle, or take over a request's head.
const IDLE_LIMIT: Duration = Duration::from_mins(10);

/// Accepts connections until `shutdown` resolves, then finishes the requests in flight.
pub async fn serve<Answer: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(Request) -> Answer + Clone + Send + 'static,
    shutdown: impl Future<Output = ()>,
) {
    let start = move |socket: TcpStream, mut draining: Draining| {
        let answer = answer.clone();
        // Boxed, so that an open stream does not keep the room that its beginning took.
        let service = service_fn(move |request: Request<_>| {
            let response = answer(request.map(Body::new));
            Box::pin(async move { Ok::<_, Infallible>(response.await) })
        });
        tokio::spawn(async move {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(IDLE_LIMIT)
                    .serve_connection(TokioIo::new(socket), service)
            );
            tokio::select! {
                _ = &mut connection => return,
                () = draining.begun() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    };
    penstock_process::serve(move |context| poll_tcp(&listener, context), start, shutdown).await;
}
