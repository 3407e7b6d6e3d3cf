use std::path::Path;

use serde_json::{Map, Value};

use crate::conversion::Conversion;
use crate::error::Result;
use crate::folder::Folder;
use crate::gguf::Gguf;
use crate::metadata::Metadata;
use crate::weights::Weights;

/// A model on disk, in either format.
pub(crate) enum Source {
    Gguf(Gguf),
    Folder(Box<Folder>),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            Ok(Self::Folder(Folder::open(path)?.into()))
        } else {
            Gguf::open(path).map(Self::Gguf)
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Gguf(gguf) => gguf.metadata.path(),
            Self::Folder(folder) => &folder.path,
        }
    }

    /// A GGUF file's, or a folder's `config.json`.
    pub fn metadata(&self) -> &Metadata {
        match self {
            Self::Gguf(gguf) => &gguf.metadata,
            Self::Folder(folder) => &folder.config,
        }
    }

    pub fn override_metadata(&mut self, values: &Map<String, Value>) -> Result<()> {
        match self {
            Self::Gguf(gguf) => gguf.metadata.replace(values),
            Self::Folder(folder) => {
                values.iter().try_for_each(|(key, value)| folder.replace(key, value))?;
            }
        }
        Ok(())
    }

    pub fn convert(&mut self, conversion: Option<Conversion>) {
        match self {
            Self::Gguf(gguf) => gguf.conversion = conversion,
            Self::Folder(folder) => folder.conversion = conversion,
        }
    }

    pub fn weights(&self) -> Result<Weights> {
        let (mut weights, conversion) = match self {
            Self::Gguf(gguf) => (gguf.weights()?, &gguf.conversion),
            Self::Folder(folder) => (folder.weights()?, &folder.conversion),
        };
        conversion.iter().try_for_each(|conversion| conversion.apply(&mut weights))?;
        Ok(weights)
    }
}
