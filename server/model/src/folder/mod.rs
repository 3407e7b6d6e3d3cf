//! Hugging Face folders: JSON files beside one or more safetensors files.

mod generation;
mod mlx;
pub(crate) mod modules;
mod quantized;
mod sentence_transformers;
mod shards;
mod templates;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::generation::GenerationConfig;
pub(crate) use self::shards::open_safetensors;
pub(crate) use self::templates::Templates;
use crate::conversion::Conversion;
use crate::error::{Error, Result};
use crate::layout::{
    CONFIG, SENTENCE_CONFIG, SPECIAL_TOKENS, TOKENIZER_CONFIG, lists_added_tokens,
};
use crate::mapping::MappedFile;
use crate::metadata::{Metadata, is_present};
use crate::quantized::Settings;
use crate::weights::Weights;

pub(crate) struct Folder {
    pub path: PathBuf,
    /// Empty in a folder that holds only a tokenizer.
    pub config: Metadata,
    pub generation_config: Metadata,
    pub tokenizer_config: Metadata,
    pub sentence_config: Metadata,
    /// Whether sentence-transformers puts a text in lower case, whatever the tokenizer does.
    pub lowers_case: bool,
    pub conversion: Option<Conversion>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |name| Metadata::read_optional(&path.join(name));
        let (mut config, mut tokenizer_config) = (read(CONFIG)?, read(TOKENIZER_CONFIG)?);
        if !lists_added_tokens(&path.join(TOKENIZER_CONFIG)) {
            tokenizer_config.replace(read(SPECIAL_TOKENS)?.values());
        }
        let lowers_case = sentence_transformers::apply(path, &mut config, &mut tokenizer_config)?;
        Ok(Self {
            path: path.to_owned(),
            generation_config: generation::read(path, &config)?,
            config,
            tokenizer_config,
            sentence_config: read(SENTENCE_CONFIG)?,
            lowers_case,
            conversion: None,
        })
    }

    /// `key` is a file's name without `.json`, a dot, and the name of one of its settings.
    pub fn replace(&mut self, key: &str, value: &Value) -> Result<()> {
        let (file, name) = key.split_once('.').unwrap_or_default();
        let file = match file {
            "config" => &mut self.config,
            "generation_config" => &mut self.generation_config,
            "tokenizer_config" => &mut self.tokenizer_config,
            "config_sentence_transformers" => &mut self.sentence_config,
            _ => {
                let problem = format!(
                    "is a folder, so it has no GGUF key {key} to override; name a setting of \
                     config, generation_config, tokenizer_config or config_sentence_transformers, \
                     as in generation_config.top_k"
                );
                return Err(Error::new(&self.path, problem));
            }
        };
        file.replace(&Map::from_iter([(name.to_owned(), value.clone())]));
        Ok(())
    }

    pub fn model_type(&self) -> Result<&str> {
        if !is_present(&self.path.join(CONFIG)) {
            return Err(self.config.error(
                "is missing; give a Hugging Face model folder, or the path of a GGUF file itself",
            ));
        }
        self.config.require("model_type")
    }

    pub fn weights(&self) -> Result<Weights> {
        self.weights_in(&[])
    }

    /// Likewise, where some of its files are already `mapped`.
    pub fn weights_in(&self, mapped: &[Arc<MappedFile>]) -> Result<Weights> {
        let is_mlx = self.config.values().get(mlx::SECTION).is_some_and(Value::is_object);
        let settings = if is_mlx { None } else { Settings::read(&self.path, &self.config)? };
        let mut weights = shards::open(&self.path, mapped)?;
        if is_mlx {
            mlx::join(&mut weights, &self.config)?;
        } else if let Some(settings) = settings {
            quantized::join(&mut weights, settings)?;
        }
        mlx::unstack(&mut weights)?;
        Ok(weights)
    }

    pub fn templates(&self) -> Result<Templates> {
        templates::read(&self.path, &self.config, &self.tokenizer_config)
    }

    /// What sentence-transformers hands to a chat template, besides the messages.
    pub fn template_variables(&self) -> Result<Map<String, Value>> {
        sentence_transformers::template_variables(&self.path)
    }

    /// Refuses what sentence-transformers would do to an embedding, and we do not.
    pub fn check_embedding(&self) -> Result<()> {
        sentence_transformers::check(&self.sentence_config)
    }
}
