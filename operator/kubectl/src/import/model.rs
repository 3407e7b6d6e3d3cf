//! The flags that say where the model and its projector are.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub const FLAGS: [&str; 7] = [
    "--model",
    "--hf-repo",
    "--hf-file",
    "--model-url",
    "--docker-repo",
    "--mmproj",
    "--mmproj-url",
];

pub struct Model {
    pub uri: String,
    /// The local file that must be copied to the claim.
    pub local_path: Option<String>,
}

impl Model {
    /// `given` holds the last value of each of [`FLAGS`]. Beside a remote source, `--model` only
    /// says where llama-server keeps the download.
    pub fn of(given: &BTreeMap<&str, &str>, claim: &str) -> Result<Self> {
        let remote = |uri| Ok(Self { uri, local_path: None });
        if let Some(image) = given.get("--docker-repo") {
            let owner = if image.contains('/') { "" } else { "ai/" };
            return remote(format!("oci://docker.io/{owner}{image}"));
        }
        if let Some(repository) = given.get("--hf-repo") {
            let bare = repository.split(':').next().unwrap_or(repository);
            return remote(match given.get("--hf-file") {
                Some(file) => format!("hf://{bare}/{file}"),
                None => format!("hf://{repository}"),
            });
        }
        let named = given.get("--model-url").or(given.get("--model"));
        let named =
            named.context("the command line names no model; it needs -m, -hf, -mu or -dr")?;
        Ok(Self::at(named, claim))
    }

    pub fn projector(given: &BTreeMap<&str, &str>, claim: &str) -> Option<Self> {
        let mut named = ["--mmproj-url", "--mmproj"].into_iter().filter_map(|flag| given.get(flag));
        Some(Self::at(named.find(|place| !place.is_empty())?, claim))
    }

    fn at(place: &str, claim: &str) -> Self {
        if place.contains("://") {
            return Self { uri: place.into(), local_path: None };
        }
        Self { uri: format!("pvc://{claim}/{}", last_part(place)), local_path: Some(place.into()) }
    }

    pub fn name(&self) -> &str {
        let path = self.uri.split(['?', '#']).next().unwrap_or_default();
        last_part(path).trim_end_matches(".gguf")
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(path)
}
