//! Seeded models of every family, and what transformers and llama.cpp made of them. The scripts in
//! `compat/oracles` record those outputs, and make the same weights from each tensor's name.

mod recipes;
mod vision;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use self::recipes::{Converted, Seeded, Tensors};
pub use self::vision::{PicturePrompt, VisionRecording};
use crate::{Encoding, Folder, Gguf, GgufValue, TinyModel};

#[derive(Debug, Clone, Deserialize)]
pub struct Recording {
    /// In the keys of a released `config.json`.
    pub config: Value,
    pub config_as_saved_by_transformers: Value,
    tensors: Vec<Seeded>,
    pub gguf_metadata: Map<String, Value>,
    gguf_tensors: Vec<Converted>,
    /// Present where the two oracles disagree.
    pub difference: Option<Difference>,
    /// Those that llama-server was given.
    pub flags: Vec<String>,
    pub context: usize,
    pub tokens: Vec<u32>,
    /// Those after which the next token's log-probabilities were recorded.
    pub positions: Vec<usize>,
    token_step: usize,
    transformers: Vec<Vec<f64>>,
    llama_cpp: Vec<Vec<f64>>,
}

/// Why llama.cpp disagrees with transformers.
#[derive(Debug, Clone, Deserialize)]
pub struct Difference {
    pub reason: String,
    /// The keys of `config.json`, nested ones too, that make transformers agree with it.
    pub config: Value,
    /// Whether the GGUF file has lost the setting, so that no reader of it can do better.
    pub is_in_file: bool,
}

/// `RECORDED_LOGITS` names it for tests that run away from the checkout.
fn recordings() -> PathBuf {
    let in_checkout = || concat!(env!("CARGO_MANIFEST_DIR"), "/data/logits").into();
    std::env::var_os("RECORDED_LOGITS").map_or_else(in_checkout, PathBuf::from)
}

impl Recording {
    /// A delta net, a Mamba-2, a latent and a windowed model.
    pub const OF_EACH_KIND: [&str; 4] = ["qwen-3.5", "nemotron-h", "deepseek-3", "gemma-4-e2b"];

    pub fn named(name: &str) -> Self {
        let path = recordings().join(format!("{name}.json"));
        let text = std::fs::read_to_string(path).expect("the recording exists");
        serde_json::from_str(&text).expect("the recording is valid")
    }

    pub fn all() -> BTreeMap<String, Self> {
        let files = std::fs::read_dir(recordings()).expect("the recordings exist").flatten();
        let names = files.filter_map(|file| Some(file.path().file_stem()?.to_str()?.to_owned()));
        names.map(|name| (name.clone(), Self::named(&name))).collect()
    }

    /// The largest difference from transformers, and from llama.cpp. `found` holds the logits or
    /// the log-probabilities of every token, for each of `positions`.
    pub fn distances(&self, found: &[Vec<f32>]) -> [f64; 2] {
        // A test may have dropped the later positions.
        let count = self.positions.len();
        [&self.transformers, &self.llama_cpp]
            .map(|rows| distance(found, &rows[..count], self.token_step))
    }

    pub fn folder(&self) -> Folder {
        let mut folder = TinyModel::random(0).folder(Encoding::F32);
        (folder.config, folder.tensors) = (self.config.clone(), made(&self.tensors));
        folder
    }

    /// What llama.cpp's converter makes of [`Self::folder`].
    pub fn gguf(&self, encoding: Encoding) -> Gguf {
        let sources = made(&self.tensors);
        let mut gguf = converted(&self.gguf_metadata, &self.gguf_tensors, &sources, encoding);
        gguf.set_vocabulary();
        gguf
    }
}

fn made(recipes: &[Seeded]) -> Tensors {
    let mut tensors = Tensors::new();
    for recipe in recipes {
        recipe.add_to(&mut tensors);
    }
    tensors
}

fn converted(
    metadata: &Map<String, Value>,
    recipes: &[Converted],
    sources: &Tensors,
    encoding: Encoding,
) -> Gguf {
    let mut gguf = Gguf::default();
    gguf.set("general.file_type", encoding.gguf_numbers().1);
    for (key, value) in metadata {
        // The converter's lists of whole numbers are signed.
        let signed = serde_json::from_value::<Vec<i32>>(value.clone());
        gguf.set(key, signed.map_or_else(|_| GgufValue::from_json(value), GgufValue::from));
    }
    gguf.tensors.extend(recipes.iter().flat_map(|it| it.tensors(sources, encoding)));
    gguf
}

/// The largest difference between rows of logits and the log-probabilities of each `step`th token.
fn distance(found: &[Vec<f32>], wanted: &[Vec<f64>], step: usize) -> f64 {
    assert_eq!(found.len(), wanted.len());
    let in_row = |(found, wanted): (&Vec<f32>, &Vec<f64>)| {
        let total = libm::log(found.iter().map(|&logit| libm::exp(logit.into())).sum());
        assert!(total.is_finite());
        let kept = found.iter().step_by(step).map(|&logit| f64::from(logit) - total);
        kept.zip(wanted).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    };
    found.iter().zip(wanted).map(in_row).fold(0.0, f64::max)
}
