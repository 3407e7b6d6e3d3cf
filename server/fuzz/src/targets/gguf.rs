//! A GGUF file is refused, or else it tokenizes and runs.

use std::io::Write;

use penstock_engine::{Generate, Request, Work};
use penstock_model::{Chat, Model};
use penstock_policy::{SamplingLayer, Settings};
use penstock_testkit::Encoding;
use serde_json::json;

use crate::Target;
use crate::fixtures::{compile, finishes, smallest_model, start, words};

/// An input is a header. Zeros stand for the weights, where a mutation would teach nothing.
const WEIGHT_BYTES: u64 = 1 << 18;

pub const TARGET: Target = Target { run, seeds, words: keys };

fn run(bytes: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    drop(Model::open(file.path()));
    file.as_file().set_len(bytes.len() as u64 + WEIGHT_BYTES).unwrap();
    let Ok(model) = Model::open(file.path()) else { return false };

    let tokenizer = model.tokenizer();
    let prompt = tokenizer.encode("<|im_start|>the mill é\n\n12🌊", true, true);
    tokenizer.decode(&prompt, true);
    let messages = [json!({"role": "user", "content": "a"})];
    drop(model.chat_template().and_then(|template| template.render(&Chat::new(&messages))));
    let suggested = SamplingLayer::from_metadata(&model.info().sampling);
    let (Ok(settings), Ok(engine)) = (Settings::default().with(&suggested), start(&model)) else {
        return false;
    };
    let Some(settings) = compile(settings, &engine) else { return false };
    let generate = Generate { max_tokens: 2.try_into().ok(), ..Generate::new(settings) };
    finishes(&engine, Request::new(vec![prompt.into()], Work::Generate(generate)))
}

fn seeds() -> Vec<Vec<u8>> {
    let header = |encoding| {
        let mut gguf = smallest_model().gguf(encoding);
        gguf.set("general.sampling.temp", 0.5_f32);
        gguf.set("general.alignment", 32_u32);
        gguf.set("llama.rope.scaling.type", "yarn");
        gguf.set("llama.rope.scaling.factor", 2.0_f32);
        gguf.set("llama.rope.scaling.original_context_length", 2048_u32);
        let weights: usize = gguf.tensors.values().map(|tensor| tensor.bytes.len()).sum();
        let bytes = gguf.to_bytes();
        bytes[..bytes.len() - weights].to_vec()
    };
    [Encoding::F32, Encoding::Q4_0].map(header).into()
}

fn keys() -> Vec<String> {
    words(
        "llama qwen2 qwen3 qwen3moe gemma3 phi3 bert gpt2 linear longrope split.count expert_count \
         attention.sliding_window tokenizer.ggml.scores rope_freqs.weight .bias",
    )
}
