//! Vertex AI's prediction route: a list of requests for the other routes.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use futures::{StreamExt, stream};
use penstock_process::Buffer;
use penstock_wire::Instance;

use super::posts;
use crate::body::Posted;
use crate::error::ApiError;
use crate::json::JSON;

pub async fn predict(request: Request) -> Result<Response, ApiError> {
    let posted = Posted::from_request(request, &()).await?;
    let read = posted.read(|context, fields, tally| {
        let post = |Instance { operation, body }: Instance| {
            tally.charge(body.len())?;
            let bytes = Buffer::of(body.into(), tally.split_off(body.len())).freeze();
            Ok((operation, Posted { context: context.clone(), operation, bytes }))
        };
        Instance::all(fields)?.into_iter().map(post).collect::<Result<Vec<_>, ApiError>>()
    });
    let instances = read.await?.0.into_iter();
    let answers =
        instances.map(|(operation, posted)| Box::pin(posts::answer(operation, posted, false)));

    // Each reply is JSON already, an error too, and is passed on as it is written.
    let mut parts = vec![Body::from(r#"{"predictions":["#)];
    for (index, answer) in join_all(answers).await.into_iter().enumerate() {
        parts.extend((index > 0).then(|| Body::from(",")));
        parts.push(answer.into_response().into_body());
    }
    parts.push(Bytes::from("]}").into());
    let body = Body::from_stream(stream::iter(parts).flat_map(Body::into_data_stream));
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}
