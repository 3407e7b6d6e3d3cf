//! Seeded models that take pictures, and what transformers made of some.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::recipes::{Converted, Seeded};
use super::{converted, distance, made, recordings};
use crate::folder::tokenizer;
use crate::{Encoding, Folder, GgufPair, TinyModel, pictures, vocabulary};

/// Its vocabulary has the bytes under their usual ids, an empty line, and its family's marks.
#[derive(Debug, Clone, Deserialize)]
pub struct VisionRecording {
    /// In the keys of a released `config.json`.
    pub config: Value,
    pub config_as_saved_by_transformers: Value,
    /// The processor's, as released.
    files: BTreeMap<String, Value>,
    /// The one `processor_config.json` that transformers saves in their place.
    pub processor_as_saved_by_transformers: Value,
    marks: Vec<String>,
    /// What its chat template writes for a picture.
    pub spelling: String,
    tokenizer_config: Map<String, Value>,
    /// With these bounds, the GGUF files take a picture as the folder does.
    pub min_tokens: Option<usize>,
    pub max_tokens: Option<usize>,
    tensors: Vec<Seeded>,
    gguf_metadata: Map<String, Value>,
    gguf_tensors: Vec<Converted>,
    projector_metadata: Map<String, Value>,
    projector_tensors: Vec<Converted>,
    /// A width, a height, and the tokens of such a picture unless the processor refuses it.
    pub token_counts: Vec<(u32, u32, Option<usize>)>,
    pub prompts: Vec<PicturePrompt>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct PicturePrompt {
    /// With the model's spelling for each picture.
    pub text: String,
    /// The width, height and seed of each.
    pub pictures: Vec<(u32, u32, u64)>,
    token_runs: Vec<(u32, usize)>,
    /// One number of each, from each column in turn.
    embeddings: Vec<f64>,
    /// Those after which the next token's log-probabilities were recorded.
    positions: Vec<usize>,
    token_step: usize,
    transformers: Vec<Vec<f64>>,
}

impl VisionRecording {
    /// The two of Qwen rotate by rows and columns. The last two see whole pictures, which in
    /// `gemma-4-31b` are longer than the window.
    pub const NAMES: [&str; 6] =
        ["idefics3", "qwen-3.5", "qwen-3.5-moe", "gemma-4-e2b", "gemma-4-31b", "gemma-4-unified"];

    pub fn named(name: &str) -> Self {
        let path = recordings().with_file_name("towers").join(format!("{name}.json"));
        let text = std::fs::read_to_string(path).expect("the recording exists");
        serde_json::from_str(&text).expect("the recording is valid")
    }

    pub fn folder(&self) -> Folder {
        let mut folder = TinyModel::random(0).folder(Encoding::F32);
        (folder.config, folder.tensors) = (self.config.clone(), made(&self.tensors));
        folder.files.clone_from(&self.files);
        let (spellings, merges) = vocabulary::bytes_alone();
        folder.tokenizer = tokenizer(spellings, &merges, &self.marks);
        folder.tokenizer_config["chat_template"] = self.template().into();
        for (key, value) in &self.tokenizer_config {
            folder.tokenizer_config[key] = value.clone();
        }
        folder
    }

    /// What llama.cpp's converter makes of [`Self::folder`].
    pub fn gguf(&self, encoding: Encoding) -> GgufPair {
        let sources = made(&self.tensors);
        let mut model = converted(&self.gguf_metadata, &self.gguf_tensors, &sources, encoding);
        let (spellings, merges) = vocabulary::bytes_alone();
        model.set_vocabulary();
        model.set_tokens_and_marks(spellings, &self.marks);
        model.set("tokenizer.ggml.merges", merges);
        model.set("tokenizer.ggml.padding_token_id", vocabulary::END_OF_TEXT);
        model.set("tokenizer.chat_template", self.template());
        let projector =
            converted(&self.projector_metadata, &self.projector_tensors, &sources, encoding);
        GgufPair { model, projector }
    }

    fn template(&self) -> String {
        vocabulary::chat_template_with_parts(&self.spelling)
    }
}

impl PicturePrompt {
    pub fn files(&self) -> Vec<Vec<u8>> {
        self.pictures
            .iter()
            .map(|&(width, height, seed)| pictures::png(width, height, seed))
            .collect()
    }

    pub fn tokens(&self) -> Vec<u32> {
        self.token_runs.iter().flat_map(|&(id, count)| std::iter::repeat_n(id, count)).collect()
    }

    /// The largest difference from transformers. `found` is `[row][column]`, for all the pictures.
    pub fn embeddings_distance(&self, found: &[f32]) -> f64 {
        assert!(found.iter().all(|number| number.is_finite()));
        let width = found.len() / self.embeddings.len();
        let kept = found.chunks(width).enumerate().map(|(row, it)| f64::from(it[row % width]));
        kept.zip(&self.embeddings).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    }

    /// The same for log-probabilities. `found` holds the logits after each token.
    pub fn logits_distance(&self, found: &[Vec<f32>]) -> f64 {
        let kept: Vec<_> = self.positions.iter().map(|&at| found[at].clone()).collect();
        distance(&kept, &self.transformers, self.token_step)
    }

    /// The same after the prompt's last token alone.
    pub fn last_logits_distance(&self, found: Vec<f32>) -> f64 {
        distance(&[found], &self.transformers[self.transformers.len() - 1..], self.token_step)
    }
}
