//! Seeded models of every family, and what transformers and llama.cpp made of them. The scripts in
//! `compat/oracles` record those outputs, and make the same weights from each tensor's name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::random::Random;
use crate::{Encoding, Folder, Gguf, GgufTensor, GgufValue, TinyModel};

#[derive(Debug, Clone, Deserialize)]
pub struct Recording {
    /// In the keys of a released `config.json`.
    pub config: Value,
    pub config_as_saved_by_transformers: Value,
    gguf_metadata: Map<String, Value>,
    gguf_tables: BTreeMap<String, Vec<f32>>,
    layers: usize,
    experts: usize,
    tensors: Vec<Recipe>,
    /// Those that llama-server was given.
    pub flags: Vec<String>,
    pub context: usize,
    pub tokens: Vec<u32>,
    /// Those after which the next token's log-probabilities were recorded.
    pub positions: Vec<usize>,
    token_step: usize,
    transformers: Vec<Vec<f64>>,
    /// It ends early where llama.cpp lacks the model's sliding window.
    llama_cpp: Vec<Vec<f64>>,
}

/// A tensor in every layer and expert.
#[derive(Debug, Clone, Deserialize)]
struct Recipe {
    name: String,
    shape: Vec<usize>,
    mean: f32,
    deviation: f32,
    gguf_name: Option<String>,
    gguf_offset: f32,
    gguf_head_size: usize,
}

/// `RECORDED_LOGITS` names it for tests that run away from the checkout.
fn recordings() -> PathBuf {
    let in_checkout = || concat!(env!("CARGO_MANIFEST_DIR"), "/data/logits").into();
    std::env::var_os("RECORDED_LOGITS").map_or_else(in_checkout, PathBuf::from)
}

impl Recording {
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
        assert_eq!(found.len(), self.positions.len());
        let in_row = |(found, wanted): (&Vec<f32>, &Vec<f64>)| {
            let total = libm::log(found.iter().map(|&logit| libm::exp(logit.into())).sum());
            assert!(total.is_finite());
            let kept = found.iter().step_by(self.token_step).map(|&logit| f64::from(logit) - total);
            kept.zip(wanted).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
        };
        [&self.transformers, &self.llama_cpp]
            .map(|rows| found.iter().zip(rows).map(in_row).fold(0.0, f64::max))
    }

    pub fn folder(&self) -> Folder {
        let mut folder = TinyModel::random(0).folder(Encoding::F32);
        folder.config = self.config.clone();
        folder.tensors.clear();
        for recipe in &self.tensors {
            for name in (0..self.layers).flat_map(|layer| self.names(recipe, layer)) {
                folder
                    .tensors
                    .entry(name)
                    .or_insert_with_key(|name| (recipe.shape.clone(), recipe.values(name)));
            }
        }
        folder
    }

    pub fn gguf(&self, encoding: Encoding) -> Gguf {
        let mut gguf = Gguf::default();
        gguf.set_vocabulary();
        gguf.metadata.extend(
            self.gguf_metadata
                .iter()
                .map(|(key, value)| (key.clone(), GgufValue::from_json(value))),
        );
        for (name, table) in &self.gguf_tables {
            gguf.tensors.insert(name.clone(), GgufTensor::new(table, table.len(), Encoding::F32));
        }
        for recipe in &self.tensors {
            let Some(pattern) = &recipe.gguf_name else { continue };
            for layer in 0..self.layers {
                let name = pattern.replace("{layer}", &layer.to_string());
                gguf.tensors
                    .entry(name)
                    .or_insert_with(|| recipe.converted(&self.names(recipe, layer), encoding));
            }
        }
        gguf
    }

    /// The recipe's tensors in one layer.
    fn names(&self, recipe: &Recipe, layer: usize) -> Vec<String> {
        let name = recipe.name.replace("{layer}", &layer.to_string());
        let count = if name.contains("{expert}") { self.experts } else { 1 };
        (0..count).map(|expert| name.replace("{expert}", &expert.to_string())).collect()
    }
}

impl Recipe {
    fn values(&self, name: &str) -> Vec<f32> {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        let mut random = Random(name.bytes().fold(0xCBF2_9CE4_8422_2325, mix));
        (0..self.shape.iter().product())
            .map(|_: usize| random.next() * self.deviation + self.mean)
            .collect()
    }

    /// The tensors `names`, as a GGUF file stacks and orders them.
    fn converted(&self, names: &[String], encoding: Encoding) -> GgufTensor {
        let mut values: Vec<f32> = names.iter().flat_map(|name| self.values(name)).collect();
        if self.gguf_head_size > 0 {
            let rows: Vec<_> = values.chunks(values.len() / self.shape[0]).collect();
            let half = self.gguf_head_size / 2;
            let heads = rows.chunks(self.gguf_head_size);
            values = heads
                .flat_map(|head| (0..half).flat_map(|i| [head[i], head[half + i]].concat()))
                .collect();
        }
        for value in &mut values {
            *value += self.gguf_offset;
        }
        let encoding = if self.shape.len() == 1 { Encoding::F32 } else { encoding };
        let sizes = self.shape.iter().rev().copied().chain(Some(names.len()).filter(|&n| n > 1));
        let dimensions = sizes.map(|size| size as u64).collect();
        GgufTensor { dimensions, ..GgufTensor::new(&values, values.len(), encoding) }
    }
}
