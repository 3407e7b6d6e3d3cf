//! `GET /slots` and `POST /slots/{id}?action=`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::extract::{Path, Query};
use axum::response::Response;
use penstock_engine::SlotUse;
use penstock_wire::{FromFields, SlotFile};
use serde_json::{Value, json};

use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;
use crate::saved_slots::{FileName, SlotFolder};
use crate::threads::{self, blocking};
use crate::{echo, memory, reply, slot_file};

type Parameters = Query<HashMap<String, String>>;

pub async fn list(
    Extension(context): Extension<Arc<Context>>,
    Query(query): Parameters,
) -> Result<Response, ApiError> {
    if !context.config.serve_slots {
        return Err(ApiError::NotSupported("Slots are hidden; start with --slots".into()));
    }
    let slots = context.engine.slots(context.caller.tenancy().id).await?;
    let all_busy = slots.iter().all(|slot| slot.as_ref().is_some_and(|used| used.running));
    if all_busy && query.get("fail_on_no_slot").is_some_and(|value| !value.is_empty()) {
        return Err(ApiError::Busy("no slot available".into()));
    }
    let all = |context: &Context| {
        slots
            .into_iter()
            .enumerate()
            .map(|(id, used)| describe(context, id, used))
            .collect::<Value>()
    };
    reply::described(context, all).await
}

fn describe(context: &Context, id: usize, used: Option<SlotUse>) -> Value {
    let speculation = &context.config.speculation;
    let mut slot = json!({
        "id": id,
        "n_ctx": context.engine.info().context_size,
        "speculative": speculation != "none",
        "is_processing": used.as_ref().is_some_and(|used| used.running),
    });
    if let Some(used) = used {
        let SlotUse { running, max_tokens, timings, .. } = used;
        let (limit, generated) = (max_tokens, timings.generated_tokens);
        let read = used.cached_tokens.saturating_sub(timings.cached_tokens);
        slot["id_task"] = used.request_number.into();
        slot["n_prompt_tokens"] = used.prompt_tokens.into();
        slot["n_prompt_tokens_processed"] = read.min(timings.prompt_tokens).into();
        slot["n_prompt_tokens_cache"] = timings.cached_tokens.into();
        slot["params"] =
            echo::generation_settings(used.settings.props(), speculation, limit, None).into();
        // It holds the assistant's prefill, and callers with no key all see one list.
        slot["params"]["generation_prompt"] = "".into();
        slot["next_token"] = json!([{
            "has_next_token": running,
            "has_new_line": used.has_new_line,
            "n_remain": limit.map_or(-1, |limit| (limit - generated) as i64),
            "n_decoded": generated,
        }]);
    }
    slot
}

pub async fn act(
    Extension(context): Extension<Arc<Context>>,
    Path(id): Path<String>,
    Query(query): Parameters,
    posted: Posted,
) -> Result<Response, ApiError> {
    let folder = SlotFolder::of(&context)?;
    let id = id.parse().map_err(|_| ApiError::Invalid(format!("Invalid slot ID {id:?}")))?;
    let tenant = context.caller.tenancy().id;
    let answer = match query.get("action").map(String::as_str) {
        Some("save") => save(&context, id, folder, file_name(posted).await?).await?,
        Some("restore") => restore(&context, id, folder, file_name(posted).await?).await?,
        Some("erase") => {
            json!({"id_slot": id, "n_erased": context.engine.erase_slot(id, tenant).await?})
        }
        _ => return Err(ApiError::Invalid("Invalid action; use save, restore or erase".into())),
    };
    Ok(json_response(&answer))
}

async fn file_name(posted: Posted) -> Result<FileName, ApiError> {
    let read = posted.read(|_, fields, _| {
        Ok(FileName::new(&SlotFile::from_fields(fields)?.filename.unwrap_or_default())?)
    });
    Ok(read.await?.0)
}

async fn save(
    context: &Context,
    id: usize,
    folder: SlotFolder,
    file: FileName,
) -> Result<Value, ApiError> {
    let began = Instant::now();
    let _pass = context.caller.admit(0, 1)?;
    let turn = context.caller.turn_to_save().await;
    let (engine, share) = (context.engine.info(), context.caller.share());
    let full = slot_file::largest(engine);
    let memory = memory::reserve_transfer(share, full as usize).await?;
    let saved = context.engine.save_slot(id, context.caller.tenancy().id, share).await?;
    let tokens = saved.tokens.len();
    let name = file.as_str().to_owned();
    let write = move || {
        let _until_written = (turn, memory);
        folder.save(&file, &saved)
    };
    let bytes = context.caller.work_queues().run(threads::UNKNOWN_BYTES, write).await?;
    let timings = json!({"save_ms": began.elapsed().as_secs_f64() * 1e3});
    Ok(json!({
        "id_slot": id, "filename": name, "n_saved": tokens, "n_written": bytes, "timings": timings,
    }))
}

async fn restore(
    context: &Context,
    id: usize,
    folder: SlotFolder,
    file: FileName,
) -> Result<Value, ApiError> {
    let began = Instant::now();
    let name = file.as_str().to_owned();
    let failed = |name: &str, cause| ApiError::Invalid(format!("Cannot restore {name:?}: {cause}"));
    let _pass = context.caller.admit(0, 1)?;
    let measure = move || {
        let path = folder.find(&file);
        path.metadata().map(|found| (path, found.len()))
    };
    let (path, bytes) = blocking(measure).await?.map_err(|cause| failed(&name, cause))?;
    let share = context.caller.share();
    let memory = memory::reserve_transfer(share, bytes as usize).await?;
    let read = move || Ok((slot_file::read(&path, bytes), memory));
    let (saved, _memory) = context.caller.work_queues().run(bytes as usize, read).await?;
    let saved = saved.map_err(|cause| failed(&name, cause))?;
    let tokens = context.engine.restore_slot(id, context.caller.tenancy().id, saved, share).await?;
    let timings = json!({"restore_ms": began.elapsed().as_secs_f64() * 1e3});
    Ok(json!({
        "id_slot": id, "filename": name, "n_restored": tokens, "n_read": bytes, "timings": timings,
    }))
}
