mod adapters;
mod blocks;
mod catalog;
mod chat;
mod control;
mod embeddings;
mod fallback;
mod files;
mod info;
mod messages;
mod model;
mod native;
mod openai;
pub(crate) mod playground;
mod posts;
mod rerank;
mod responses;
mod slots;
mod stored;
mod text;
mod tokens;
mod vertex;

use axum::Router;
use axum::routing::{MethodFilter, MethodRouter, on};
use penstock_wire::routes::{Method, Operation, ROUTES, Route};
use penstock_wire::stored::LOOKUP_PATH;

use crate::{openapi, resumable};

pub fn router() -> Router {
    let spellings = ROUTES.iter().flat_map(|route| route.paths.iter().map(move |&at| (at, route)));
    let router = spellings
        .fold(Router::new(), |router, (path, route)| router.route(path, handler(route)))
        .route(LOOKUP_PATH, on(MethodFilter::POST, stored::look_up))
        .fallback(fallback::answer)
        .method_not_allowed_fallback(fallback::answer);
    resumable::around(router)
}

fn handler(route: &Route) -> MethodRouter {
    let method = match route.method {
        Method::Get => MethodFilter::GET,
        Method::Post => MethodFilter::POST,
        Method::Delete => MethodFilter::DELETE,
    };
    match route.operation {
        Operation::Health => on(method, info::health),
        Operation::Models => on(method, catalog::list),
        Operation::Model => on(method, catalog::retrieve),
        Operation::Props => on(method, info::props),
        Operation::SetProps => on(method, info::set_props),
        Operation::Metrics => on(method, info::metrics),
        Operation::OpenApi => on(method, openapi::serve),
        Operation::GetResponse => on(method, stored::get),
        Operation::DeleteResponse => on(method, stored::delete),
        Operation::Slots => on(method, slots::list),
        Operation::SlotAction => on(method, slots::act),
        Operation::Adapters => on(method, adapters::list),
        Operation::FollowStream => on(method, resumable::replay),
        Operation::CancelStream => on(method, resumable::cancel),
        Operation::LookUpStreams => on(method, resumable::lookup),
        Operation::SetAdapters => on(method, adapters::set),
        operation => on(method, move |posted| posts::answer(Some(operation), posted, true)),
    }
}
