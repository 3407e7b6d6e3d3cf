//! The routes that need nothing but a body, which Vertex AI's route can therefore pass on to.

use axum::response::Response;
use penstock_wire::FieldError;
use penstock_wire::routes::Operation;

use super::{control, model, playground, stored, tokens};
use crate::body::Posted;
use crate::error::ApiError;

/// Without `may_stream`, the reply is whole whatever the request says.
pub async fn answer(
    operation: Option<Operation>,
    posted: Posted,
    may_stream: bool,
) -> Result<Response, ApiError> {
    let posted = if operation.is_some_and(Operation::may_refer) {
        stored::with_items(posted).await?
    } else {
        posted
    };
    match operation {
        Some(operation) if operation.work().is_some() => {
            model::run(operation, posted, may_stream).await
        }
        Some(
            operation @ (Operation::ApplyTemplate
            | Operation::CountChat
            | Operation::CountMessages
            | Operation::CountResponses),
        ) => tokens::render(operation, posted).await,
        Some(Operation::Tokenize) => tokens::tokenize(posted).await,
        Some(Operation::Detokenize) => tokens::detokenize(posted).await,
        Some(Operation::Declaration) => playground::declaration(posted).await,
        Some(Operation::Control) => control::act(posted).await,
        _ => {
            Err(FieldError::new("@requestFormat", "must name a route, such as chatCompletions")
                .into())
        }
    }
}
