//! A tower's settings and tensors, in either format.

use penstock_backend::graph::Function;

use super::processor::Processor;
use super::tensors::{Modules, Tensors};
use crate::error::{Result, excerpt};
use crate::folder::Folder;
use crate::gguf::Gguf;
use crate::metadata::Metadata;
use crate::weights::Weights;

/// A setting's name in a projector, after `clip.vision.`, and in a folder's `vision_config`.
pub(super) type Key = [&'static str; 2];

pub(super) const WIDTH: Key = ["embedding_length", "hidden_size"];
pub(super) const DEPTH: Key = ["block_count", "num_hidden_layers"];
pub(super) const HEADS: Key = ["attention.head_count", "num_attention_heads"];
pub(super) const PATCH_SIZE: Key = ["patch_size", "patch_size"];

/// Far above any real size or count, and low enough that three multiply safely.
const MAX_SIZE: usize = 1 << 16;

pub(super) struct Files {
    /// A projector's metadata, or a folder's `vision_config`.
    pub config: Metadata,
    /// All of a folder's `config.json`. A projector's is empty.
    pub model_config: Metadata,
    pub processor: Processor,
    pub tensors: Tensors,
}

impl Files {
    pub fn of_folder(
        folder: &Folder,
        weights: Weights,
        modules: Modules,
        processors: &[&str],
    ) -> Result<Self> {
        Ok(Self {
            config: folder.config.section("vision_config")?,
            model_config: folder.config.with(folder.config.values().clone()),
            tensors: Tensors::of_folder(weights, modules)?,
            processor: Processor::of_folder(&folder.path, processors)?,
        })
    }

    pub fn of_projector(gguf: Gguf) -> Result<Self> {
        Ok(Self {
            tensors: Tensors::of_projector(gguf.weights()?),
            processor: Processor::of_projector(&gguf.metadata),
            model_config: gguf.metadata.with(serde_json::Map::new()),
            config: gguf.metadata,
        })
    }

    pub fn is_gguf(&self) -> bool {
        self.tensors.is_gguf()
    }

    pub fn key(&self, [in_gguf, in_folder]: Key) -> String {
        if self.is_gguf() { format!("clip.vision.{in_gguf}") } else { in_folder.into() }
    }

    /// `default` is transformers'.
    pub fn size(&self, key: Key, default: usize) -> Result<usize> {
        bounded_size(&self.config, &self.key(key), default)
    }

    pub fn epsilon(&self, in_folder: &'static str) -> Result<f32> {
        self.config.positive(&self.key(["attention.layer_norm_epsilon", in_folder]), Some(1e-6))
    }

    /// That of a feed-forward layer with no gate.
    pub fn activation(&self) -> Result<Function> {
        self.config.refuse_unless("clip.use_silu", &false, "this activation")?;
        match self.config.get("hidden_act")? {
            None | Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Function::GeluTanh),
            Some("gelu") => Ok(Function::Gelu),
            Some(_) => Err(self.config.refusal("hidden_act", "this activation in a tower")),
        }
    }

    /// The base of a rotation by rows and columns.
    pub fn rope_base(&self, default: f32) -> Result<f32> {
        let base = self.config.positive("rope_theta", Some(default))?;
        let mut section = self.config.section("rope_parameters")?;
        section.replace(self.config.section("rope_scaling")?.values());
        match section.get("rope_type")?.or(section.get("type")?) {
            None | Some("default" | "axial") => section.positive("rope_theta", Some(base)),
            Some(other) => {
                let problem =
                    format!("RoPE scaling {:?} in a tower is not supported", excerpt(other));
                Err(section.error(problem))
            }
        }
    }

    pub fn check_width(&self, of_model: usize) -> Result<()> {
        match self.config.get::<usize>("clip.vision.projection_dim")? {
            Some(own) if own != of_model => Err(self.config.error(format!(
                "gives embeddings of width {own}, and the model takes {of_model}; give the \
                 projector that was made with it"
            ))),
            _ => Ok(()),
        }
    }
}

pub(super) fn bounded_size(config: &Metadata, key: &str, default: usize) -> Result<usize> {
    match config.count(key, Some(default))? {
        size @ ..=MAX_SIZE => Ok(size),
        size => Err(config.error(format!("{key} must be from 1 to {MAX_SIZE}, but is {size}"))),
    }
}
