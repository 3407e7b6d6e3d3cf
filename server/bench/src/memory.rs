//! The peak memory of a large model, against its file and its KV cache.

use anyhow::{Context, Result};
use penstock_testkit::LargeModel;
use serde_json::json;

use crate::machine::{self, Programs};
use crate::server::{Engine, Server};

// Llama 3.1 8B.
const LAYERS: usize = 32;
const WIDTH: usize = 4096;
const HIDDEN_WIDTH: usize = 14_336;
const KV_WIDTH: usize = 1024;
const VOCABULARY: usize = 128_256;

const CONTEXT: usize = 1024;
const ALLOWANCE: f64 = 1.1;

/// Returns whether the peak is within the allowance.
pub fn run(programs: &Programs) -> Result<bool> {
    let [penstock] = machine::require([programs.penstock()])?;
    let sizes = [LAYERS, WIDTH, HIDDEN_WIDTH, WIDTH / 128, KV_WIDTH / 128, 128, VOCABULARY];
    let model = LargeModel::new(sizes).q4_k_m().temp();
    let file = model.path().metadata()?.len() >> 20;
    let cache = (CONTEXT * LAYERS * 2 * KV_WIDTH * size_of::<u16>()) as u64 >> 20;

    let flags = format!("-c {CONTEXT} -np 1");
    let server =
        Server::start(Engine::Penstock, &penstock, model.path(), programs.threads(), &flags)?;
    // Tokens from all over the embedding, so that all of it is touched.
    let prompt: Vec<_> = (0..CONTEXT - 16).map(|index| index * (VOCABULARY / CONTEXT)).collect();
    let request = json!({"prompt": prompt, "n_predict": 15, "ignore_eos": true});
    let timed = server.time(request, || true)?;
    let peak = machine::peak_mebibytes(server.process_id()).context("this needs Linux")?;

    let ratio = peak as f64 / (file + cache) as f64;
    println!(
        "Llama 3.1 8B's shape in Q4_K_M, with its {CONTEXT} tokens of context full\n  \
         file {file} MiB, KV cache {cache} MiB, peak {peak} MiB: {ratio:.3} times their sum\n  \
         prefill {:.1} tokens/s",
        timed.prefill_rate(prompt.len())
    );
    Ok(ratio <= ALLOWANCE)
}
