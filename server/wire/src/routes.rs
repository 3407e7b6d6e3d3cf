//! Every route of the public port. The server's router, its `OpenAPI` document and the gateway all
//! read this table.

use Method::{Delete, Get, Post};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    Delete,
}

/// What a route does. Several paths may spell one operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Chat,
    TextCompletion,
    Responses,
    GetResponse,
    DeleteResponse,
    Messages,
    Completion,
    Infill,
    Control,
    OpenAiEmbeddings,
    Embeddings,
    Rerank,
    Tokenize,
    Detokenize,
    ApplyTemplate,
    Declaration,
    CountChat,
    CountResponses,
    CountMessages,
    Health,
    Models,
    Model,
    Props,
    SetProps,
    Metrics,
    OpenApi,
    Slots,
    SlotAction,
    Adapters,
    SetAdapters,
    FollowStream,
    CancelStream,
    LookUpStreams,
}

/// What an operation asks of the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkKind {
    Generate,
    Embed,
    Score,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub method: Method,
    /// `{id}` stands for one segment, and `{*id}` for all that are left.
    pub paths: &'static [&'static str],
    pub operation: Operation,
    pub summary: &'static str,
}

const fn route(
    method: Method,
    paths: &'static [&'static str],
    operation: Operation,
    summary: &'static str,
) -> Route {
    Route { method, paths, operation, summary }
}

#[rustfmt::skip]
pub const ROUTES: &[Route] = &[
    route(Post, &["/v1/chat/completions", "/chat/completions"], Operation::Chat, "Answer a conversation, as OpenAI does"),
    route(Post, &["/v1/completions"], Operation::TextCompletion, "Continue a prompt, as OpenAI does"),
    route(Post, &["/v1/responses", "/responses"], Operation::Responses, "Answer, as OpenAI's Responses API does"),
    route(Get, &["/v1/responses/{id}", "/responses/{id}"], Operation::GetResponse, "Get a stored response"),
    route(Delete, &["/v1/responses/{id}", "/responses/{id}"], Operation::DeleteResponse, "Delete a stored response"),
    route(Post, &["/v1/messages"], Operation::Messages, "Answer a conversation, as Anthropic does"),
    route(Post, &["/completion", "/completions"], Operation::Completion, "Continue a prompt, as llama-server does"),
    route(Post, &["/infill"], Operation::Infill, "Fill in between a prefix and a suffix"),
    route(Post, &["/v1/chat/completions/control"], Operation::Control, "End the reasoning of an answer in progress"),
    route(Post, &["/v1/embeddings"], Operation::OpenAiEmbeddings, "Embed texts, as OpenAI does; needs --embeddings"),
    route(Post, &["/embeddings", "/embedding"], Operation::Embeddings, "Embed texts, as llama-server does; needs --embeddings"),
    route(Post, &["/v1/rerank", "/v2/rerank", "/v1/reranking", "/rerank", "/reranking"], Operation::Rerank, "Rank documents; needs --rerank"),
    route(Post, &["/tokenize"], Operation::Tokenize, "Turn text into token ids"),
    route(Post, &["/detokenize"], Operation::Detokenize, "Turn token ids into text"),
    route(Post, &["/apply-template"], Operation::ApplyTemplate, "Show a conversation's prompt"),
    route(Post, &["/declaration"], Operation::Declaration, "Write the caller's settings, under these, as a resource's YAML"),
    route(Post, &["/v1/chat/completions/input_tokens", "/chat/completions/input_tokens"], Operation::CountChat, "Count a prompt's tokens"),
    route(Post, &["/v1/responses/input_tokens", "/responses/input_tokens"], Operation::CountResponses, "Count a prompt's tokens"),
    route(Post, &["/v1/messages/count_tokens"], Operation::CountMessages, "Count a prompt's tokens"),
    route(Get, &["/health", "/v1/health"], Operation::Health, "200 once the model is loaded"),
    route(Get, &["/v1/models", "/models"], Operation::Models, "Describe the model"),
    route(Get, &["/v1/models/{*id}"], Operation::Model, "Describe the model, or an adapter, by its name"),
    route(Get, &["/props"], Operation::Props, "The caller's effective settings, and the server's properties"),
    route(Post, &["/props"], Operation::SetProps, "Change nothing, as llama-server does; needs --props"),
    route(Get, &["/metrics"], Operation::Metrics, "Prometheus series; needs --metrics"),
    route(Get, &["/openapi.json"], Operation::OpenApi, "This document"),
    route(Get, &["/slots"], Operation::Slots, "What each slot is doing"),
    route(Post, &["/slots/{id}"], Operation::SlotAction, "Save, restore or erase a slot; needs --slot-save-path"),
    route(Get, &["/lora-adapters"], Operation::Adapters, "List the adapters and their scales"),
    route(Post, &["/lora-adapters"], Operation::SetAdapters, "Set the server's adapter scales"),
    route(Get, &["/v1/stream"], Operation::FollowStream, "Replay and follow a stream that had an X-Conversation-Id"),
    route(Delete, &["/v1/stream"], Operation::CancelStream, "Cancel such a stream"),
    route(Post, &["/v1/streams/lookup"], Operation::LookUpStreams, "Describe such streams"),
];

/// Every path of [`ROUTES`]. One that has two methods comes twice.
pub fn paths() -> impl Iterator<Item = &'static str> {
    ROUTES.iter().flat_map(|route| route.paths).copied()
}

fn matches(pattern: &str, path: &str) -> bool {
    let Some((before, rest)) = pattern.split_once('{') else { return pattern == path };
    let (name, after) = rest.split_once('}').unwrap_or_default();
    let id = path.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    id.is_some_and(|id| !id.is_empty() && (name.starts_with('*') || !id.contains('/')))
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Get => "GET",
            Post => "POST",
            Delete => "DELETE",
        }
    }
}

impl Operation {
    /// What a request asks for. `HEAD` counts as `GET`.
    pub fn find(method: &str, path: &str) -> Option<Self> {
        let method = if method == "HEAD" { "GET" } else { method };
        let spells = |pattern: &&str| matches(pattern, path);
        let fits = |route: &&Route| route.method.name() == method && route.paths.iter().any(spells);
        ROUTES.iter().find(fits).map(|route| route.operation)
    }

    /// Absent if it does not run the model for the caller, and so takes nothing from a quota.
    pub fn work(self) -> Option<WorkKind> {
        match self {
            Self::Chat
            | Self::TextCompletion
            | Self::Responses
            | Self::Messages
            | Self::Completion
            | Self::Infill => Some(WorkKind::Generate),
            Self::OpenAiEmbeddings | Self::Embeddings => Some(WorkKind::Embed),
            Self::Rerank => Some(WorkKind::Score),
            _ => None,
        }
    }

    pub fn needs_key(self) -> bool {
        self != Self::Health
    }

    /// Whether it is about an answer, a recording or a response that only one of a service's servers has.
    pub fn is_about_one_server(self) -> bool {
        matches!(
            self,
            Self::Control
                | Self::FollowStream
                | Self::CancelStream
                | Self::LookUpStreams
                | Self::GetResponse
                | Self::DeleteResponse
        )
    }

    /// Whether its body may refer to [stored](crate::stored) responses.
    pub fn may_refer(self) -> bool {
        matches!(self, Self::Responses | Self::CountResponses)
    }
}
