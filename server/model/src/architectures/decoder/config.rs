//! A decoder's settings, in either format.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use penstock_backend::Activation;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Result, excerpt};
use crate::metadata::Metadata;
use crate::source::Source;

/// Far above any real width or count of heads, and low enough that three multiply safely.
const MAX_SIZE: usize = 1 << 20;
const TIED: &str = "tie_word_embeddings";

pub(crate) struct Config {
    metadata: Metadata,
    /// What a GGUF file's keys start with. A folder has none.
    architecture: Option<String>,
    aliases: BTreeMap<String, String>,
    /// The keys that [`Self::key`] and [`Self::gguf_key`] have given out.
    asked: RefCell<BTreeSet<String>>,
}

impl Config {
    /// `defaults` holds what transformers assumes for keys that `config.json` leaves out.
    pub fn new(source: &Source, defaults: Value) -> Result<Self> {
        let (metadata, architecture) = match source {
            Source::Gguf(gguf) => {
                let architecture = gguf.architecture()?;
                let own =
                    gguf.metadata.values().iter().filter(|(key, _)| key.starts_with(architecture));
                let own = own.map(|(key, value)| (key.clone(), value.clone())).collect();
                (gguf.metadata.with(own), Some(architecture.into()))
            }
            Source::Folder(folder) => {
                let mut values =
                    if let Value::Object(values) = defaults { values } else { Map::new() };
                values.extend(folder.config.values().clone());
                let is_tied = values.get(TIED) == Some(&Value::Bool(true));
                // A model that also sees images keeps its text model's settings apart.
                values.extend(folder.config.section("text_config")?.values().clone());
                // The output matrix belongs to the whole, which may tie it without its text model.
                values.extend(is_tied.then(|| (TIED.into(), true.into())));
                (folder.config.with(values), None)
            }
        };
        Ok(Self { metadata, architecture, aliases: BTreeMap::new(), asked: RefCell::default() })
    }

    /// A family's defaults, with those of one of its members.
    pub fn merged(mut common: Value, own: Value) -> Value {
        if let (Value::Object(common), Value::Object(own)) = (&mut common, own) {
            common.extend(own);
        }
        common
    }

    pub fn is_gguf(&self) -> bool {
        self.architecture.is_some()
    }

    /// A GGUF file's.
    pub fn architecture(&self) -> Option<&str> {
        self.architecture.as_deref()
    }

    pub fn states(&self, key: &str) -> bool {
        self.values().get(key).is_some_and(|value| !value.is_null())
    }

    /// Has `other` read in place of `usual`, if it is stated.
    pub fn alias(&mut self, usual: &str, other: &str) {
        if self.states(other) {
            self.aliases.insert(usual.into(), other.into());
        }
    }

    /// For a setting of a folder that transformers derives from others.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.replace(&Map::from_iter([(key.into(), value.into())]));
    }

    /// The rotation of a folder that describes none.
    pub fn default_rope(&mut self, parameters: Value) {
        if !self.is_gguf() && !self.states("rope_parameters") && !self.states("rope_scaling") {
            self.set("rope_parameters", parameters);
        }
    }

    /// Of a setting's two names, the one for this format. Whoever asks must apply the setting.
    pub fn key(&self, in_gguf: &str, in_folder: &str) -> String {
        if self.is_gguf() { self.gguf_key(in_gguf) } else { self.folder_key(in_folder) }
    }

    pub fn gguf_key(&self, name: &str) -> String {
        self.ask(format!("{}.{name}", self.architecture().unwrap_or_default()))
    }

    pub fn folder_key(&self, name: &str) -> String {
        self.ask(name.to_owned())
    }

    fn ask(&self, key: String) -> String {
        let key = self.aliases.get(&key).cloned().unwrap_or(key);
        self.asked.borrow_mut().insert(key.clone());
        key
    }

    pub fn was_asked(&self, key: &str) -> bool {
        self.asked.borrow().contains(key)
    }

    pub fn value<T: DeserializeOwned>(&self, in_gguf: &str, in_folder: &str) -> Result<Option<T>> {
        self.get(&self.key(in_gguf, in_folder))
    }

    /// A switch of a folder, which is off unless it is stated.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(&self.folder_key(name))?.unwrap_or(false))
    }

    pub fn size(&self, in_gguf: &str, in_folder: &str) -> Result<usize> {
        let key = self.key(in_gguf, in_folder);
        self.bounded(&key, self.count(&key, None)?)
    }

    /// The size of a part that the model may lack. Writers store 0 for that, or nothing.
    pub fn optional_size(&self, in_gguf: &str, in_folder: &str) -> Result<Option<usize>> {
        let is_stated = self.value::<u32>(in_gguf, in_folder)?.is_some_and(|size| size > 0);
        is_stated.then(|| self.size(in_gguf, in_folder)).transpose()
    }

    /// Likewise for a factor or a cap.
    pub fn factor(&self, in_gguf: &str, in_folder: &str) -> Result<Option<f32>> {
        let key = self.key(in_gguf, in_folder);
        let is_stated = self.get::<f32>(&key)?.is_some_and(|it| it != 0.0);
        is_stated.then(|| self.positive(&key, None)).transpose()
    }

    pub fn bounded(&self, key: &str, size: usize) -> Result<usize> {
        if (1..=MAX_SIZE).contains(&size) {
            return Ok(size);
        }
        Err(self.error(format!("{key} must be from 1 to {MAX_SIZE}, but is {size}")))
    }

    pub fn width(&self) -> Result<usize> {
        self.size("embedding_length", "hidden_size")
    }

    pub fn head_size(&self) -> Result<usize> {
        let (in_gguf, in_folder) = ("attention.key_length", "head_dim");
        if self.states(&self.key(in_gguf, in_folder)) {
            return self.size(in_gguf, in_folder);
        }
        let heads = self.size("attention.head_count", "num_attention_heads")?;
        self.bounded(&self.key(in_gguf, in_folder), self.width()? / heads)
    }

    pub fn activation(&self, name: &str) -> Result<Activation> {
        let key = self.folder_key(name);
        match self.get(&key)? {
            None | Some("silu" | "swish") => Ok(Activation::Silu),
            Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Activation::GeluTanh),
            Some(other) => Err(self.error(format!(
                "{key} is {:?}, but only silu and gelu_pytorch_tanh are supported",
                excerpt(other)
            ))),
        }
    }

    /// Refuses a setting of a folder that is none of the `known` words.
    pub fn refuse_other(&self, name: &str, known: &[&str], feature: &str) -> Result<()> {
        let key = self.folder_key(name);
        match self.get::<&str>(&key)? {
            Some(word) if !known.contains(&word) => Err(self.refusal(&key, feature)),
            _ => Ok(()),
        }
    }

    /// The list under `key` of a folder, which has one of the `known` words for each layer.
    pub fn layer_types(&self, key: &str, known: &[&str]) -> Result<Option<Vec<&str>>> {
        let Some(types) = self.get::<Vec<&str>>(key)? else { return Ok(None) };
        if types.len() != self.count("num_hidden_layers", None)? {
            return Err(self.error(format!("{key} must have one item for each layer")));
        }
        match types.iter().find(|it| !known.contains(it)) {
            Some(other) => {
                Err(self.error(format!("{key} has the unknown layer type {:?}", excerpt(other))))
            }
            None => Ok(Some(types)),
        }
    }
}

impl Deref for Config {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.metadata
    }
}
