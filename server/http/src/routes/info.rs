//! The routes that describe the server.

use std::sync::Arc;

use axum::Extension;
use axum::response::{IntoResponse, Response};
use penstock_engine::{EngineInfo, Pooling};
use serde_json::{Value, json};

use crate::context::Context;
use crate::echo;
use crate::error::ApiError;
use crate::json::json_response;
use crate::metrics::page_of_tenant;
use crate::reply;
use crate::service::BUILD;

type Loaded = Extension<Arc<Context>>;

pub async fn health(Extension(context): Loaded) -> Result<Response, ApiError> {
    context.require_engine()?;
    Ok(json_response(&json!({"status": "ok"})))
}

pub async fn metrics(Extension(context): Loaded) -> Result<Response, ApiError> {
    if !context.config.serve_metrics {
        return Err(ApiError::NotSupported("Metrics are off; start with --metrics".into()));
    }
    let headers = [
        ("content-type", prometheus::TEXT_FORMAT.to_owned()),
        ("process-start-time-unix", context.started.to_string()),
    ];
    let stats = context.engine.stats();
    let own = context.caller.own_stats(&stats);
    let page = own.map_or_else(|| context.metrics.page(&stats), |own| page_of_tenant(&own));
    Ok((headers, page).into_response())
}

/// llama-server has no property that can be set, and says that it succeeded.
pub async fn set_props(Extension(context): Loaded) -> Result<Response, ApiError> {
    if !context.config.accept_props {
        return Err(ApiError::NotSupported("POST /props is off; start with --props".into()));
    }
    Ok(json_response(&json!({"success": true})))
}

pub async fn props(Extension(context): Loaded) -> Result<Response, ApiError> {
    reply::described(context, |context| {
        let (config, caller, tokenizer) = (&context.config, &context.caller, &context.tokenizer);
        let engine = context.engine.info();
        let (params, limits) = (caller.effective.settings.props(), caller.effective.limits);
        let max_tokens = limits.cap(config.max_tokens);
        let params = echo::generation_settings(params, &config.speculation, max_tokens, None);
        let mut props = json!({
            "default_generation_settings": {"params": params, "n_ctx": engine.context_size},
            "total_slots": engine.slots,
            "kv_tokens": engine.kv_tokens(),
            "cache": cache(engine),
            "model_alias": context.short_name(),
            "model_ftype": context.file_type(),
            "model_path": context.model.path.file_name().unwrap_or_default().to_string_lossy(),
            "modalities": {"vision": context.vision.is_some(), "video": false, "audio": false},
            "media_marker": config.media.marker,
            "endpoint_slots": config.serve_slots,
            "endpoint_props": config.accept_props,
            "endpoint_metrics": config.serve_metrics,
            "ui": config.extras.has_playground(),
            "ui_settings": {},
            "chat_template": context.chat.template().source(),
            "chat_template_caps": context.chat.capabilities(),
            "bos_token": tokenizer.decode(tokenizer.bos().as_slice(), true),
            "eos_token": tokenizer.decode(tokenizer.eos().as_slice(), true),
            "build_info": BUILD,
            "is_sleeping": context.engine.stats().is_sleeping,
            "cors_proxy_enabled": false,
            "tasks": context.tasks(),
            "device": engine.backend.device,
            "batch_invariant": engine.backend.batch_invariant,
            "numerics_id": engine.backend.numerics_id,
            "model_identity": context.identity(&caller.effective.settings.lora),
            "chat_template_origin": context.template_origin,
            "pooling": {
                "in_use": config.embeddings.map(|config| pooling_name(config.pooling)),
                "of_model": context.model.pooling.map(pooling_name),
            },
        });
        if let Some(id) = &engine.tower_numerics_id {
            props["tower_numerics_id"] = id.as_str().into();
        }
        for (key, value) in caller.props() {
            props[key] = value;
        }
        props
    })
    .await
}

/// What each kind of state may hold.
fn cache(engine: &EngineInfo) -> Value {
    let backend = &engine.backend;
    json!({
        "bytes": engine.cache_bytes,
        "window": backend.window,
        "window_blocks": backend.kv.window_blocks,
        "state_bytes": backend.state_bytes,
        "states": backend.kv.states,
        "checkpoint_distance": engine.checkpoint_distance,
    })
}

fn pooling_name(pooling: Pooling) -> String {
    format!("{pooling:?}").to_lowercase()
}
