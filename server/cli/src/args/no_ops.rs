//! llama-server options that are accepted and do nothing, for the values that make that harmless.
//! Each one's help is its reason, which is also logged when it is used.

use anyhow::{Result, bail, ensure};

use super::Options;
use super::flag::{Flag, whole};
use super::variables::truth;

const ONE_DEVICE: &str =
    "The model, its KV cache and any draft model all run on the chosen device.";
const NO_HOST_CACHE: &str = "Prompts are cached in the KV cache alone.";
const MAPPED: &str = "The file is mapped, and its matrices are copied to memory at start.";
const SPINS: &str = "Idle compute threads spin for a moment, and then sleep.";
const DRAFT_PLACE: &str =
    "As on llama-server, the draft model's threads are placed as the main model's are.";
const SAMPLED: &str =
    "The engine chooses where each token is sampled, which never changes the token.";
const NO_AGENT: &str = "There is no agent or proxy.";

#[rustfmt::skip]
const TABLE: &[Flag] = &[
    Flag::value(&["--spec-draft-ngl", "-ngld", "--gpu-layers-draft", "--n-gpu-layers-draft"], "N",
        ONE_DEVICE, layers).env("LLAMA_ARG_N_GPU_LAYERS_DRAFT"),
    Flag::value(&["--spec-draft-device", "-devd", "--device-draft"], "none", ONE_DEVICE,
        |_, text| one_of(&text.to_lowercase(), &["none", "cpu"])),
    Flag::toggle(&["-kvo", "--kv-offload"], &["-nkvo", "--no-kv-offload"], ONE_DEVICE, either)
        .env("LLAMA_ARG_KV_OFFLOAD"),
    Flag::toggle(&["--op-offload"], &["--no-op-offload"], ONE_DEVICE, either),
    Flag::switch(&["--no-host"], ONE_DEVICE, |_| {}).env("LLAMA_ARG_NO_HOST"),
    Flag::switch(&["-cmoe", "--cpu-moe"], ONE_DEVICE, |_| {}).env("LLAMA_ARG_CPU_MOE"),
    Flag::value(&["-ncmoe", "--n-cpu-moe"], "N", ONE_DEVICE, count).env("LLAMA_ARG_N_CPU_MOE"),
    Flag::switch(&["--spec-draft-cpu-moe", "-cmoed", "--cpu-moe-draft"], ONE_DEVICE, |_| {})
        .env("LLAMA_ARG_SPEC_DRAFT_CPU_MOE"),
    Flag::value(&["--spec-draft-n-cpu-moe", "--spec-draft-ncmoe", "-ncmoed", "--n-cpu-moe-draft"], "N",
        ONE_DEVICE, count).env("LLAMA_ARG_SPEC_DRAFT_N_CPU_MOE"),

    Flag::value(&["-fa", "--flash-attn"], "WHEN", "There is one attention kernel.",
        |_, text| if truth(text).is_some() { Ok(()) } else { one_of(text, &["on", "off", "auto"]) })
        .env("LLAMA_ARG_FLASH_ATTN"),
    Flag::toggle(&["--jinja"], &["--no-jinja"], "Chat templates are always Jinja.", either)
        .env("LLAMA_ARG_JINJA"),
    Flag::toggle(&["--perf"], &["--no-perf"], "Timings are always measured.", either)
        .env("LLAMA_ARG_PERF"),
    Flag::value(&["--poll"], "N", SPINS, count),
    Flag::value(&["--poll-batch"], "N", SPINS, count),
    Flag::value(&["--spec-draft-poll", "--poll-draft"], "N", SPINS, count),
    Flag::value(&["--spec-draft-poll-batch", "--poll-batch-draft"], "N", SPINS, count),
    Flag::value(&["--spec-draft-cpu-mask", "-Cd", "--cpu-mask-draft"], "HEX", DRAFT_PLACE, |_, _| Ok(())),
    Flag::value(&["--spec-draft-cpu-range", "-Crd", "--cpu-range-draft"], "FIRST-LAST", DRAFT_PLACE, |_, _| Ok(())),
    Flag::value(&["--spec-draft-cpu-strict", "--cpu-strict-draft"], "0|1", DRAFT_PLACE, count),
    Flag::value(&["--spec-draft-prio", "--prio-draft"], "N", DRAFT_PLACE, count),
    Flag::value(&["--spec-draft-cpu-mask-batch", "-Cbd", "--cpu-mask-batch-draft"], "HEX", DRAFT_PLACE, |_, _| Ok(())),
    Flag::value(&["--spec-draft-cpu-strict-batch", "--cpu-strict-batch-draft"], "0|1", DRAFT_PLACE, count),
    Flag::value(&["--spec-draft-prio-batch", "--prio-batch-draft"], "N", DRAFT_PLACE, count),
    Flag::switch(&["-bs", "--backend-sampling"], SAMPLED, |_| {}).env("LLAMA_ARG_BACKEND_SAMPLING"),
    Flag::toggle(&["--spec-draft-backend-sampling"], &["--no-spec-draft-backend-sampling"], SAMPLED,
        either).env("LLAMA_ARG_SPEC_DRAFT_BACKEND_SAMPLING"),
    Flag::value(&["--spec-draft-p-split", "--draft-p-split"], "P", "A draft never branches.", decimal)
        .env("LLAMA_ARG_SPEC_DRAFT_P_SPLIT"),

    Flag::toggle(&["--mmap"], &["--no-mmap"], MAPPED, either).env("LLAMA_ARG_MMAP"),
    Flag::toggle(&["-dio", "--direct-io"], &["-ndio", "--no-direct-io"], MAPPED, either)
        .env("LLAMA_ARG_DIO"),
    Flag::toggle(&["--repack"], &["-nr", "--no-repack"], "Weights are always repacked.", either)
        .env("LLAMA_ARG_REPACK"),
    Flag::toggle(&["--warmup"], &["--no-warmup"],
        "Loading reads every matrix, which is what a warm-up is for.", either),

    Flag::value(&["-dt", "--defrag-thold"], "N", "A paged KV cache does not fragment.", decimal)
        .env("LLAMA_ARG_DEFRAG_THOLD"),
    Flag::value(&["-cram", "--cache-ram"], "N", NO_HOST_CACHE, decimal).env("LLAMA_ARG_CACHE_RAM"),
    Flag::toggle(&["--cache-idle-slots"], &["--no-cache-idle-slots"], NO_HOST_CACHE, either)
        .env("LLAMA_ARG_CACHE_IDLE_SLOTS"),
    Flag::value(&["--cache-reuse"], "N",
        "Only a prompt's prefix is reused, so that a cache hit never changes a token.", count)
        .env("LLAMA_ARG_CACHE_REUSE"),
    Flag::value(&["-sps", "--slot-prompt-similarity"], "N",
        "Every slot can reuse every cached prefix.", decimal),

    Flag::toggle(&["-ag", "--agent"], &["-no-ag", "--no-agent"], NO_AGENT, only_off)
        .env("LLAMA_ARG_AGENT"),
    Flag::toggle(&["--ui-mcp-proxy", "--webui-mcp-proxy"],
        &["--no-ui-mcp-proxy", "--no-webui-mcp-proxy"], NO_AGENT, only_off)
        .env("LLAMA_ARG_UI_MCP_PROXY"),
];

pub fn flags() -> Vec<Flag> {
    TABLE.iter().map(|flag| Flag { is_no_op: true, ..*flag }).collect()
}

#[expect(clippy::unnecessary_wraps, reason = "every setter has the same type")]
fn either(_: &mut Options, _: bool) -> Result<()> {
    Ok(())
}

fn only_off(_: &mut Options, on: bool) -> Result<()> {
    ensure!(!on, "only the opposite is supported; this is not implemented");
    Ok(())
}

fn one_of(text: &str, harmless: &[&str]) -> Result<()> {
    ensure!(harmless.contains(&text), "{text:?} is not implemented; use {}", harmless.join(" or "));
    Ok(())
}

fn count(_: &mut Options, text: &str) -> Result<()> {
    whole(text, 0, i32::MAX as usize).map(drop)
}

fn layers(options: &mut Options, text: &str) -> Result<()> {
    if ["auto", "all", "-1", "-2"].contains(&text) { Ok(()) } else { count(options, text) }
}

fn decimal(_: &mut Options, text: &str) -> Result<()> {
    match text.trim().parse() {
        Ok(number) if f32::is_finite(number) => Ok(()),
        _ => bail!("expected a number, but got {text:?}"),
    }
}
