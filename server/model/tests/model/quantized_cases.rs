//! Writes quantized folders. `data/quantized.safetensors` has one matrix as each library wrote it.

use std::collections::BTreeMap;
use std::fs;

use penstock_backend::{KvCapacity, KvType};
use penstock_cpu::{CpuBackend, CpuOptions};
use penstock_model::Model;
use penstock_testkit::{Encoding, Folder, Shape, TempModel, TinyModel};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

const RECORDED: &[u8] = include_bytes!("../data/quantized.safetensors");
pub const MODULE: &str = "model.layers.0.mlp.down_proj";
pub const COLUMNS: usize = 192;
pub const TOKENS: [u32; 4] = [9, 40, 77, 23];

pub type Stored = (Dtype, Vec<usize>, Vec<u8>);

/// A model with one quantized matrix.
#[derive(Clone)]
pub struct Case {
    file: String,
    pub config: Value,
    /// By their names within [`MODULE`].
    pub parts: BTreeMap<String, Stored>,
    /// Of each row's values, times their columns' numbers.
    pub sums: Vec<f64>,
}

pub fn model() -> TinyModel {
    let (width, hidden_width) = (32, COLUMNS);
    let shape = Shape { layers: 1, width, hidden_width, heads: 2, kv_heads: 1, ..Shape::default() };
    TinyModel::random_with(shape, 1)
}

pub fn cases() -> BTreeMap<String, Case> {
    let (_, header) = SafeTensors::read_metadata(RECORDED).unwrap();
    let facts: Value = header.metadata().as_ref().unwrap()["recorded"].parse().unwrap();
    let tensors = SafeTensors::deserialize(RECORDED).unwrap();
    let case = |(name, facts): (&String, &Value)| {
        let part = |(key, it): (&str, TensorView)| {
            let leaf = key.strip_prefix(name)?.strip_prefix('/')?;
            Some((leaf.into(), (it.dtype(), it.shape().into(), it.data().into())))
        };
        let case = Case {
            file: facts["file"].as_str().unwrap().into(),
            config: facts["config"].clone(),
            parts: tensors.iter().filter_map(part).collect(),
            sums: serde_json::from_value(facts["sums"].clone()).unwrap(),
        };
        (name.clone(), case)
    };
    facts["cases"].as_object().unwrap().iter().map(case).collect()
}

pub fn case(name: &str) -> Case {
    cases().remove(name).unwrap()
}

pub fn f32s(shape: &[usize], values: &[f32]) -> Stored {
    (Dtype::F32, shape.into(), values.iter().flat_map(|it| it.to_le_bytes()).collect())
}

/// Opens it, and packs its weights for the CPU.
pub fn load(model: &TempModel) -> Result<(), String> {
    let graph = Model::open(model).map_err(|error| error.to_string())?.graph();
    let (kv, mut options) = (KvCapacity::new(64, KvType::F32, KvType::F32), CpuOptions::default());
    options.threads = 1.try_into().ok();
    CpuBackend::load(&graph, kv, options).map(drop).map_err(|error| error.to_string())
}

impl Case {
    pub fn temp(&self) -> TempModel {
        let mut folder = model().folder(Encoding::F32);
        folder.tensors.remove(&format!("{MODULE}.weight"));
        let parts = self.parts.iter().map(|(leaf, it)| (format!("{MODULE}.{leaf}"), it.clone()));
        self.write(folder, parts.collect())
    }

    pub fn write(&self, mut folder: Folder, mut tensors: BTreeMap<String, Stored>) -> TempModel {
        if self.file == "config.json" {
            folder.config["quantization_config"] = self.config.clone();
        }
        let written = folder.temp();
        if self.file != "config.json" {
            fs::write(written.path().join(&self.file), self.config.to_string()).unwrap();
        }
        tensors.extend(folder.tensors.iter().map(|(name, it)| (name.clone(), f32s(&it.0, &it.1))));
        let views = tensors.iter().map(|(name, (dtype, shape, bytes))| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        let bytes = safetensors::serialize(views, None).unwrap();
        fs::write(written.path().join("model.safetensors"), bytes).unwrap();
        written
    }

    pub fn with(mut self, leaf: &str, part: Option<Stored>) -> Self {
        self.parts.remove(leaf);
        self.parts.extend(part.map(|part| (leaf.into(), part)));
        self
    }

    pub fn renamed(self, old: &str, new: &str) -> Self {
        let part = self.parts[old].clone();
        self.with(old, None).with(new, Some(part))
    }

    pub fn setting(mut self, pointer: &str, value: Value) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.config.pointer_mut(parent).unwrap()[key] = value;
        self
    }
}
