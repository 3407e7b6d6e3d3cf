//! Hugging Face folders: JSON files beside one or more safetensors files.

mod mlx;
mod shards;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use self::shards::open_safetensors;
use crate::conversion::Conversion;
use crate::error::Result;
use crate::layout::{CONFIG, GENERATION_CONFIG, TEMPLATE, TOKENIZER_CONFIG, TOOL_USE_TEMPLATE};
use crate::metadata::{Metadata, TemplateSources, is_present, read_text};
use crate::weights::Weights;

/// Sampler settings that have one name in `generation_config.json` and in a GGUF file.
const SAMPLING_KEYS: &str = "top_k top_p min_p xtc_probability xtc_threshold penalty_last_n \
    penalty_repeat mirostat mirostat_tau mirostat_eta sequence";

pub(crate) struct Folder {
    pub path: PathBuf,
    /// Empty in a folder that holds only a tokenizer.
    pub config: Metadata,
    pub generation_config: Metadata,
    pub tokenizer_config: Metadata,
    pub conversion: Option<Conversion>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template, or a list of names and templates")]
enum ConfiguredTemplates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |name| Metadata::read_optional(&path.join(name));
        Ok(Self {
            path: path.to_owned(),
            config: read(CONFIG)?,
            generation_config: read(GENERATION_CONFIG)?,
            tokenizer_config: read(TOKENIZER_CONFIG)?,
            conversion: None,
        })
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
        let is_mlx = self.config.values().get(mlx::SECTION).is_some_and(Value::is_object);
        if !is_mlx {
            let feature = "a quantized folder that is not MLX's";
            self.config.refuse_unless("quantization_config", &Map::new(), feature)?;
        }
        let mut weights = shards::open(&self.path)?;
        if is_mlx {
            mlx::join(&mut weights, &self.config)?;
        }
        mlx::unstack(&mut weights)?;
        Ok(weights)
    }

    /// Template files come before `tokenizer_config.json`, as in transformers.
    pub fn templates(&self) -> Result<TemplateSources> {
        let configured = self.tokenizer_config.get("chat_template")?;
        let named = |wanted: &str| match configured.as_ref()? {
            ConfiguredTemplates::One(source) => (wanted == "default").then(|| source.clone()),
            ConfiguredTemplates::Named(all) => {
                all.iter().find(|one| one.name == wanted).map(|one| one.template.clone())
            }
        };
        Ok(TemplateSources {
            default: self.text(TEMPLATE)?.or_else(|| named("default")),
            tool_use: self.text(TOOL_USE_TEMPLATE)?.or_else(|| named("tool_use")),
        })
    }

    /// The suggested sampler settings, under the keys that they get in a GGUF file.
    pub fn sampling(&self) -> Map<String, Value> {
        let renamed = [("temperature", "temp"), ("repetition_penalty", "penalty_repeat")];
        let names =
            renamed.into_iter().chain(SAMPLING_KEYS.split_whitespace().map(|key| (key, key)));
        let setting = |(name, key): (&str, &str)| {
            let value = self.generation_config.values().get(name).filter(|v| !v.is_null())?;
            Some((format!("general.sampling.{key}"), value.clone()))
        };
        names.filter_map(setting).collect()
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        let path = self.path.join(name);
        is_present(&path).then(|| read_text(&path)).transpose()
    }
}
