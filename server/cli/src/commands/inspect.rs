//! `penstock inspect`: whether a model is supported and what it needs, from its headers alone.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use penstock_fetch::without_secrets;
use penstock_model::Vision;
use serde_json::{Value, json};

use super::print;
use crate::args::Options;
use crate::preflight::{Measured, Preflight};
use crate::setup::model_source;

pub fn run(options: Options) -> Result<()> {
    ensure!(
        !options.reading.check_tensors,
        "--check-tensors needs weights, and inspect reads none"
    );
    let (source, hub, as_json) =
        (model_source(&options)?, options.hub.clone(), options.prints_json);
    let name = without_secrets(&source);
    let mut preflight = Preflight::of(options)?;
    let files = preflight.files(&hub, source)?;
    // With no bound on memory, the context is the one that was asked for, or the model's.
    let measured = preflight.measure(&files, Some(usize::MAX));
    let measured = measured.map_err(|cause| cause.to_string());
    print(&match (&measured, as_json) {
        (Ok(measured), true) => format!("{:#}\n", fields(&name, measured)),
        (Ok(measured), false) => table(&name, measured)?,
        (Err(cause), true) => {
            format!("{:#}\n", json!({"model": name, "supported": false, "cause": cause}))
        }
        (Err(_), false) => String::new(),
    })?;
    measured.map(drop).map_err(|cause| anyhow!("{cause}").context("not supported"))
}

fn fields(
    name: &str,
    Measured { model, layers, vision, needs, cache_bytes, work_bytes }: &Measured,
) -> Value {
    json!({
        "model": name,
        "supported": true,
        "architecture": model.architecture,
        "generates": model.generates,
        "parameters": model.parameters,
        "weight_type": model.weight_type.to_string(),
        "layers": layers,
        "pictures": match vision {
            Ok(vision) => json!({
                "taken": true,
                "tower": vision.family(),
                "parameters": parameters(vision),
                "max_tokens": vision.most_embeddings(),
            }),
            Err(reason) => json!({"taken": false, "cause": reason.to_string()}),
        },
        "training_context": model.training_context,
        "context_size": needs.context_size,
        "kv_tokens": needs.kv_tokens,
        "slots": needs.slots,
        "weight_bytes": needs.weight_bytes,
        "cache_bytes": cache_bytes,
        "work_bytes": work_bytes,
        "memory_bytes": needs.weight_bytes + cache_bytes + work_bytes,
    })
}

fn parameters(vision: &Vision) -> usize {
    vision.tensors().iter().map(|tensor| tensor.rows() * tensor.columns()).sum()
}

fn table(name: &str, measured: &Measured) -> Result<String> {
    let Measured { model, layers, vision, needs, cache_bytes, work_bytes } = measured;
    let mebibytes = |bytes: u64| format!("{} MiB", bytes.div_ceil(1 << 20));
    let task = if model.generates { "generate" } else { "embed or rerank" };
    let (context, slots, tokens) = (needs.context_size, needs.slots, needs.kv_tokens);
    let pictures = match vision {
        Ok(vision) => format!(
            "up to {} tokens each; the tower is {}, with {:.1} million parameters",
            vision.most_embeddings(),
            vision.family(),
            parameters(vision) as f64 / 1e6
        ),
        Err(reason) => format!("none: {reason}"),
    };
    let mut text = String::new();
    for (label, value) in [
        ("Model", name.escape_debug().to_string()),
        ("Supported", format!("yes, to {task}")),
        ("Architecture", format!("{}, {layers} layers", model.architecture)),
        (
            "Parameters",
            format!("{:.1} million, mostly {}", model.parameters as f64 / 1e6, model.weight_type),
        ),
        ("Pictures", pictures),
        ("Context", format!("{context} tokens, of at most {}", model.training_context)),
        ("Weights", mebibytes(needs.weight_bytes)),
        ("Cache", format!("{}, for {tokens} tokens in {slots} slots", mebibytes(*cache_bytes))),
        ("Work", mebibytes(*work_bytes)),
        ("Memory", mebibytes(needs.weight_bytes + cache_bytes + work_bytes)),
    ] {
        writeln!(text, "{label:14}{value}")?;
    }
    Ok(text)
}
