//! The peak memory of large models, against their files and their caches.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use penstock_testkit::{Encoding, LargeModel, ReleasedShape};
use serde_json::{Value, json};

use crate::machine::{self, Programs};
use crate::server::{Engine, Server};

/// Its layers, width, hidden width, heads, KV heads, head size and vocabulary.
const LLAMA_8B: [usize; 7] = [32, 4096, 14_336, 32, 8, 128, 128_256];
const CONTEXT: usize = 1024;
const ALLOWANCE: f64 = 1.1;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// GGUF files, separated by commas [default: random models of three released shapes]
    #[arg(long, env = "BENCH_MODEL", value_name = "FILES", value_delimiter = ',')]
    model: Vec<PathBuf>,
}

/// Returns whether every peak is within the allowance.
pub fn run(Options { programs, model }: &Options) -> Result<bool> {
    let [penstock] = machine::require([programs.penstock()])?;
    let mut is_met = true;
    let mut check = |name: &str, file: &Path| -> Result<()> {
        is_met &= measure(name, file, &penstock, programs.threads())? <= ALLOWANCE;
        Ok(())
    };
    for file in model {
        check(&file.display().to_string(), file)?;
    }
    if model.is_empty() {
        // Each file's bytes are freed before its server starts.
        let file = LargeModel::new(LLAMA_8B).q4_k_m().temp();
        check("llama-3.1-8b's shape in Q4_K_M", file.path())?;
        drop(file);
        for shape in ReleasedShape::ALL {
            for encoding in [Encoding::Q8_0, Encoding::Q4_0] {
                let file = shape.gguf(encoding, 1).context("the type is not written")?.temp();
                check(&format!("{}'s shape in {encoding:?}", shape.name()), file.path())?;
            }
        }
    }
    Ok(is_met)
}

/// Prints the peak, and returns its ratio to the file and the cache together.
fn measure(name: &str, model: &Path, penstock: &Path, threads: usize) -> Result<f64> {
    let file = model.metadata().with_context(|| format!("cannot read {name}"))?.len() >> 20;
    let flags = format!("-c {CONTEXT} -np 1");
    let server = Server::start(Engine::Penstock, penstock, model, threads, &flags)?;
    let number = |path: &str, pointer: &str| {
        let found = server.get::<Value>(path)?.pointer(pointer).and_then(Value::as_u64);
        found.with_context(|| format!("{path} has no {pointer}"))
    };
    let cache = number("/props", "/cache/bytes")? >> 20;
    let vocabulary = number("/v1/models", "/data/0/meta/n_vocab")? as usize;

    // Tokens from all over the embedding, so that all of it is touched, and every expert.
    let prompt: Vec<_> = (0..CONTEXT - 16).map(|index| index * vocabulary / CONTEXT).collect();
    let request = json!({"prompt": prompt, "n_predict": 15, "ignore_eos": true});
    let timed = server.time(request, || true)?;
    let peak = machine::peak_mebibytes(server.process_id()).context("this needs Linux")?;

    let ratio = peak as f64 / (file + cache) as f64;
    println!(
        "{name}, with its {CONTEXT} tokens of context full\n  \
         file {file} MiB, cache {cache} MiB, peak {peak} MiB: {ratio:.3} times their sum\n  \
         prefill {:.1} tokens/s",
        timed.prefill_rate(prompt.len())
    );
    Ok(ratio)
}
