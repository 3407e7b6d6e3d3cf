//! What a model's files say about one layer.

use std::ops::Deref;

use serde_json::Value;

use super::config::Config;
use super::names::Name;
use super::tensors::{Scope, Tensors};
use crate::error::Result;

pub(crate) struct LayerConfig<'a> {
    pub index: usize,
    pub(super) config: &'a Config,
    pub(super) tensors: &'a Tensors,
}

impl LayerConfig<'_> {
    /// As [`Config::size`]. A GGUF file may list one for each layer.
    pub fn own_size(&self, in_gguf: &str, in_folder: &str) -> Result<usize> {
        let key = self.key(in_gguf, in_folder);
        let Some(Value::Array(sizes)) = self.values().get(&key).filter(|_| self.is_gguf()) else {
            return self.size(in_gguf, in_folder);
        };
        match sizes.get(self.index).and_then(Value::as_u64) {
            Some(size) => self.bounded(&format!("item {} of {key}", self.index), size as usize),
            None => Err(self.error(format!("{key} has no size for layer {}", self.index))),
        }
    }

    /// Whether the layer has the part that `tensor` belongs to. A folder's settings say so. A GGUF
    /// file's leave much out, and its tensors tell.
    pub fn has(&self, tensor: Name, in_folder: bool) -> bool {
        if self.is_gguf() { self.stores(tensor) } else { in_folder }
    }

    /// Likewise for the bias of a matrix, which a folder turns on with `switch`.
    pub fn has_bias(&self, matrix: Name, switch: &str) -> Result<bool> {
        if self.is_gguf() {
            return Ok(self.tensors.has_bias(Scope::Layer(self.index), matrix));
        }
        self.flag(switch)
    }

    pub fn stores(&self, tensor: Name) -> bool {
        self.tensors.has_in(Scope::Layer(self.index), tensor)
    }

    /// Whether it is the last of a run of `period` layers.
    pub fn ends_run(&self, period: usize) -> bool {
        (self.index + 1).is_multiple_of(period)
    }
}

impl Deref for LayerConfig<'_> {
    type Target = Config;

    fn deref(&self) -> &Config {
        self.config
    }
}
