//! `/v1/models`: the model, and the adapters that a caller can name in its place.

use std::sync::Arc;

use axum::Extension;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use penstock_model::VocabularyKind;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;

/// Anthropic's clients always send it. Others get exactly llama-server's fields.
const ANTHROPIC_HEADER: &str = "anthropic-version";

pub async fn list(Extension(context): Extension<Arc<Context>>, headers: HeaderMap) -> Response {
    let names: Vec<_> = [context.name()].into_iter().chain(adapters(&context)).collect();
    let models: Value = names.iter().map(|name| for_ollama(&context, name)).collect();
    let data: Value = names.iter().map(|name| describe(&context, name, &headers)).collect();
    let mut list = json!({"models": models, "object": "list", "data": data});
    if headers.contains_key(ANTHROPIC_HEADER) {
        list["has_more"] = false.into();
        (list["first_id"], list["last_id"]) = (json!(names.first()), json!(names.last()));
    }
    json_response(&list)
}

pub async fn retrieve(
    Extension(context): Extension<Arc<Context>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let asked = uri.path().split_once("/models/").unwrap_or_default().1;
    let asked = percent_decode_str(asked).decode_utf8_lossy();
    let mut names = own_names(&context).chain(adapters(&context));
    // A path's first slash is lost where a client or a proxy merges slashes.
    let name = names.find(|name| name.trim_start_matches('/') == asked.trim_start_matches('/'));
    let missing =
        || format!("The model {asked:?} does not exist; GET /v1/models lists those that do");
    Ok(json_response(&describe(
        &context,
        name.ok_or_else(|| ApiError::Missing(missing()))?,
        &headers,
    )))
}

fn own_names(context: &Context) -> impl Iterator<Item = &str> {
    let aliases = context.config.aliases.iter().map(String::as_str);
    [context.name(), context.short_name()].into_iter().chain(aliases)
}

fn adapters(context: &Context) -> impl Iterator<Item = &str> {
    context.named_adapters().map(|(_, name)| name)
}

fn describe(context: &Context, name: &str, headers: &HeaderMap) -> Value {
    let (model, aliases) = (&context.model, &context.config.aliases);
    let is_adapter = own_names(context).all(|own| own != name);
    let mut entry = json!({
        "id": name,
        "aliases": if is_adapter || aliases.is_empty() { json!([name]) } else { json!(aliases) },
        "tags": context.config.tags,
        "object": "model",
        "created": context.started,
        // Clients read this to tell which dialect of the API a server speaks.
        "owned_by": "llamacpp",
        "meta": {
            "vocab_type": match context.tokenizer.vocabulary_kind() {
                VocabularyKind::SentencePiece => json!(1),
                VocabularyKind::ByteLevelBpe => json!(2),
                VocabularyKind::WordPiece => json!(3),
                VocabularyKind::Unigram => json!(4),
            },
            "n_vocab": model.vocabulary_size,
            "n_ctx": context.engine.info().context_size,
            "n_ctx_train": model.training_context,
            "n_embd": model.embedding_width,
            "n_params": model.parameters,
            "size": model.weight_bytes,
            "ftype": context.file_type(),
        },
    });
    if is_adapter {
        entry["parent"] = context.name().into();
    }
    if headers.contains_key(ANTHROPIC_HEADER) {
        let created = jiff::Timestamp::from_second(context.started as i64).unwrap_or_default();
        entry["type"] = "model".into();
        entry["display_name"] = name.into();
        entry["created_at"] = created.to_string().into();
        entry["lifecycle"] = "active".into();
        entry["max_input_tokens"] = context.engine.info().context_size.into();
    }
    entry
}

fn for_ollama(context: &Context, name: &str) -> Value {
    let mut capabilities = context.tasks();
    capabilities.extend(context.vision.is_some().then_some("multimodal"));
    json!({
        "name": name,
        "model": name,
        "modified_at": "",
        "size": "",
        "digest": "",
        "type": "model",
        "description": "",
        "tags": [""],
        "capabilities": capabilities,
        "parameters": "",
        "details": {
            "parent_model": "",
            "format": if context.model.path.is_dir() { "safetensors" } else { "gguf" },
            "family": "",
            "families": [""],
            "parameter_size": "",
            "quantization_level": "",
        },
    })
}
