//! Stands in for a registry. An image is a folder of programs, and by default the local build.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::state::StateFolder;

/// A file for each name and each digest that was pushed, which holds the path of its programs.
pub struct Images(PathBuf);

impl Images {
    pub fn of(state: &StateFolder) -> Self {
        Self(state.join("images"))
    }

    pub fn push(&self, image: &str, folder: &Path) -> Result<()> {
        let path = folder.to_str().context("the folder's path is not text")?;
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join(digest((image, Some(folder)))), path)?;
        Ok(fs::write(self.0.join(digest(image)), path)?)
    }

    /// `None` for the local build.
    pub fn programs(&self, image: &str) -> Option<PathBuf> {
        let entry = image.split_once("@sha256:").map_or_else(|| digest(image), |it| it.1.into());
        fs::read_to_string(self.0.join(entry)).ok().map(Into::into)
    }

    /// What a node reports once it has pulled the image.
    pub fn id(&self, image: &str) -> String {
        if image.contains('@') {
            return image.into();
        }
        let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let digest = digest((image, self.programs(image).as_deref()));
        format!("{}@sha256:{digest}", repository.map_or(image, |(name, _)| name))
    }
}

fn digest(content: impl Hash) -> String {
    format!("{:064x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(content))
}
