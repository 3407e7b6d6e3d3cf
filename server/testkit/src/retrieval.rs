//! Seeded models for embedding and reranking, and what their references answered.
//! `compat/oracles/record_retrieval.py` records them, and makes the same weights.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::random::Random;
use crate::{Encoding, Gguf, GgufTensor, GgufValue, TempModel, TinyModel};

/// A tensor's shape, mean and deviation.
type Recipe = (Vec<usize>, f32, f32);

/// Its files are open to change before they are written.
#[derive(Debug, Clone, Deserialize)]
pub struct RetrievalModel {
    pub json: BTreeMap<String, Value>,
    pub base64: BTreeMap<String, String>,
    /// By file, and then by name.
    pub tensors: BTreeMap<String, BTreeMap<String, Recipe>>,
    /// Each with the embeddings or the scores that its folder should give.
    pub requests: Vec<(Value, Value)>,
    /// llama-server's answer to the first, from the GGUF file.
    pub llama_cpp: Option<Value>,
    gguf: Option<Converted>,
}

/// What llama.cpp's converter wrote.
#[derive(Debug, Clone, Deserialize)]
struct Converted {
    metadata: Map<String, Value>,
    tensors: BTreeMap<String, Origin>,
}

/// Rows of a folder's tensor.
#[derive(Debug, Clone, Deserialize)]
struct Origin {
    file: String,
    name: String,
    /// The first row and the length of each.
    runs: Vec<(usize, usize)>,
    offset: f32,
}

impl RetrievalModel {
    pub fn named(name: &str) -> Self {
        let path = format!("{}/data/retrieval/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let text = fs::read_to_string(path).expect("the recording exists");
        serde_json::from_str(&text).expect("the recording is valid")
    }

    /// The contents of one of its JSON files.
    pub fn file(&mut self, name: &str) -> &mut Value {
        self.json.entry(name.into()).or_default()
    }

    pub fn folder(&self) -> TempModel {
        TempModel::new("tiny", |path| self.write(path))
    }

    fn write(&self, folder: &Path) -> io::Result<()> {
        let write = |name: &str, bytes: Vec<u8>| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().expect("it is in the folder"))?;
            fs::write(path, bytes)
        };
        for (name, value) in &self.json {
            write(name, value.to_string().into())?;
        }
        for (name, text) in &self.base64 {
            write(name, BASE64_STANDARD.decode(text).expect("it is base64"))?;
        }
        let mut weights = TinyModel::random(0).folder(Encoding::F32);
        for (file, recipes) in &self.tensors {
            let tensor =
                |(name, it): (&String, &Recipe)| (name.clone(), (it.0.clone(), values(name, it)));
            weights.tensors = recipes.iter().map(tensor).collect();
            write(file, weights.safetensors(recipes.keys()))?;
        }
        Ok(())
    }

    /// Absent if the converter writes none.
    pub fn gguf(&self) -> Option<Gguf> {
        let (Converted { metadata, tensors }, mut gguf) = (self.gguf.as_ref()?, Gguf::default());
        for (key, value) in metadata {
            gguf.set(key, GgufValue::from_json(value));
        }
        for (converted, Origin { file, name, runs, offset }) in tensors {
            let recipe = &self.tensors[file][name];
            let (all, columns) = (values(name, recipe), recipe.0[recipe.0.len() - 1]);
            let rows =
                runs.iter().flat_map(|(first, rows)| &all[first * columns..][..rows * columns]);
            let rows: Vec<_> = rows.map(|number| number + offset).collect();
            gguf.tensors.insert(converted.clone(), GgufTensor::new(&rows, columns, Encoding::F32));
        }
        Some(gguf)
    }
}

fn values(name: &str, (shape, mean, deviation): &Recipe) -> Vec<f32> {
    let mut random = Random::named(name);
    (0..shape.iter().product()).map(|_: usize| random.next() * deviation + mean).collect()
}
