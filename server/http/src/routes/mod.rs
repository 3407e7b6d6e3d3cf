mod adapters;
mod blocks;
mod chat;
mod control;
mod counting;
mod embeddings;
mod fallback;
mod files;
mod info;
mod messages;
mod native;
mod openai;
pub(crate) mod playground;
mod responses;
mod slots;
mod text;
mod tokens;
mod vertex;

use axum::extract::DefaultBodyLimit;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};
use penstock_wire::routes::{Method, Operation, ROUTES, Route};

use crate::{openapi, resumable};

pub fn router() -> Router {
    // Vertex AI's route passes its instances on to the others.
    let others = fallback::Others(of_table());
    resumable::around(of_table()).layer(Extension(others))
}

fn of_table() -> Router {
    let spellings = ROUTES.iter().flat_map(|route| route.paths.iter().map(move |&at| (at, route)));
    spellings
        .fold(Router::new(), |router, (path, route)| router.route(path, handler(route)))
        .fallback(fallback::answer)
        .method_not_allowed_fallback(fallback::answer)
}

fn handler(route: &Route) -> MethodRouter {
    let method = match route.method {
        Method::Get => MethodFilter::GET,
        Method::Post => MethodFilter::POST,
        Method::Delete => MethodFilter::DELETE,
    };
    match route.operation {
        Operation::Chat => on(method, chat::complete),
        Operation::TextCompletion => on(method, text::complete),
        Operation::Responses => on(method, blocks::create::<responses::Responses>),
        Operation::Messages => on(method, blocks::create::<messages::Messages>),
        Operation::Completion => on(method, native::complete),
        Operation::Infill => on(method, native::infill),
        Operation::Control => on(method, control::act),
        Operation::OpenAiEmbeddings => on(method, embeddings::openai),
        Operation::Embeddings => on(method, embeddings::native),
        Operation::Rerank => on(method, embeddings::rerank),
        Operation::Tokenize => on(method, tokens::tokenize),
        Operation::Detokenize => on(method, tokens::detokenize),
        Operation::ApplyTemplate => on(method, tokens::apply_template),
        Operation::Declaration => on(method, playground::declaration),
        Operation::CountChat => on(method, counting::chat),
        Operation::CountResponses => on(method, counting::responses),
        Operation::CountMessages => on(method, counting::messages),
        Operation::Health => on(method, info::health),
        Operation::Models => on(method, info::models),
        Operation::Props => on(method, info::props),
        Operation::SetProps => on(method, info::set_props),
        Operation::Metrics => on(method, info::metrics),
        Operation::OpenApi => on(method, openapi::serve),
        Operation::Slots => on(method, slots::list),
        Operation::SlotAction => on(method, slots::act),
        Operation::Adapters => on(method, adapters::list),
        Operation::FollowStream => on(method, resumable::replay),
        Operation::CancelStream => on(method, resumable::cancel),
        Operation::LookUpStreams => on(method, resumable::lookup),
        Operation::SetAdapters => {
            on(method, adapters::set).layer(DefaultBodyLimit::max(adapters::MAX_BYTES))
        }
    }
}
