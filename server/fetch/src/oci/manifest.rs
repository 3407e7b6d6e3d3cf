//! The files in a manifest, as ORAS, `ModelPack`, Docker and Ollama lay a model out.

use std::collections::HashMap;

use penstock_model::excerpt;
use penstock_model::layout::part_name;
use serde::Deserialize;

use super::reference::WEIGHTS_ONLY;
use crate::digest::{Checksum, is_sha256};
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent};
use crate::names::{is_gguf, is_inner_path, is_projector};

pub(super) const MEDIA_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const NAME_KEYS: [&str; 2] = ["org.cncf.model.filepath", "org.opencontainers.image.title"];
const GGUF_TYPES: [&str; 2] =
    ["application/vnd.docker.ai.gguf.v3", "application/vnd.ollama.image.model"];
const PROJECTOR_TYPES: [&str; 2] =
    ["application/vnd.docker.ai.mmproj", "application/vnd.ollama.image.projector"];
/// Words in the type or the name of a layer that changes answers, and what such a layer holds.
const SHAPING: [(&[&str], &str); 3] = [
    (&["adapter", "lora"], "an adapter; give it with --lora"),
    (&["template", "jinja"], "a chat template; give it with --chat-template-file"),
    (
        &["params", "system", "messages", "prompt", "generation", "modelfile"],
        "parameters; declare them as sampler defaults, or send them with each request",
    ),
];

/// A manifest, or an index of them.
#[derive(Deserialize)]
pub(super) struct Manifest {
    #[serde(default)]
    layers: Vec<Descriptor>,
    #[serde(default)]
    manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    size: u64,
    #[serde(default)]
    annotations: HashMap<String, String>,
}

impl Manifest {
    /// The digest of the manifest that an index leads to, or none if this is no index.
    pub fn indexed(&self) -> Result<Option<&str>, Failure> {
        let is_model = |it: &&Descriptor| !it.annotations.contains_key("vnd.docker.reference.type");
        match self.manifests.iter().filter(is_model).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [only] => only.sha256().map(Some),
            _ => {
                Err(permanent("is an index of several manifests; name one by its @sha256: digest"))
            }
        }
    }

    /// Refuses a layer that its maker's runtime would apply, unless it is among the `used` files.
    pub fn refuse_unapplied(&self, used: &[&RemoteFile]) -> Result<(), Failure> {
        let is_used = |layer: &&Descriptor| {
            let digest = layer.sha256().ok();
            used.iter().any(|file| file.checksum.as_ref().map(Checksum::hex) == digest)
        };
        let unused = self.layers.iter().filter(|layer| !is_used(layer));
        let found: Vec<_> = unused.filter_map(Descriptor::describe_if_shaping).collect();
        if found.is_empty() {
            return Ok(());
        }
        Err(permanent(format!(
            "has layers that would not be applied: {}. To serve the weights without them, end the \
             URI with {WEIGHTS_ONLY}",
            found.join(", ")
        )))
    }

    pub fn files(&self) -> Result<Vec<RemoteFile>, Failure> {
        let is_gguf_layer = |layer: &Descriptor| GGUF_TYPES.contains(&layer.media_type.as_str());
        let count = self.layers.iter().filter(|layer| is_gguf_layer(layer)).count();
        let (mut files, mut part) = (Vec::<RemoteFile>::new(), 0);
        for layer in self.layers.iter().filter(|layer| !layer.is_archive()) {
            part += usize::from(is_gguf_layer(layer));
            let name = match layer.name() {
                Some(name) if !is_inner_path(name) => {
                    let name = excerpt(name);
                    return Err(permanent(format!("a layer's name leaves its folder: {name:?}")));
                }
                Some(name) if is_gguf(name) && is_projector(name) => name.clone(),
                _ if PROJECTOR_TYPES.contains(&layer.media_type.as_str()) => {
                    format!("mmproj-{}.gguf", files.len())
                }
                Some(name) if is_gguf(name) || !is_gguf_layer(layer) => name.clone(),
                _ if !is_gguf_layer(layer) => continue,
                _ if count == 1 => "model.gguf".into(),
                _ => part_name("model", part, count),
            };
            if files.iter().any(|file| file.name == name) {
                return Err(permanent(format!("two layers are named {:?}", excerpt(name))));
            }
            let checksum = Some(Checksum::Sha256(layer.sha256()?.into()));
            files.push(RemoteFile { name, checksum, size: Some(layer.size), version: None });
        }
        if files.is_empty() && self.layers.iter().any(Descriptor::is_archive) {
            return Err(permanent(
                "holds archives, as a container image does, and those are not supported; \
                 push the model's files themselves, as `oras push` does",
            ));
        }
        Ok(files)
    }
}

impl Descriptor {
    fn name(&self) -> Option<&String> {
        NAME_KEYS.iter().find_map(|key| self.annotations.get(*key))
    }

    fn describe_if_shaping(&self) -> Option<String> {
        let name = self.name().unwrap_or(&self.media_type);
        let text = format!("{} {name}", self.media_type).to_lowercase();
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
        let (_, what) =
            SHAPING.iter().find(|(marks, _)| marks.iter().any(|it| words.contains(it)))?;
        Some(format!("{:?} ({what})", excerpt(name)))
    }

    fn sha256(&self) -> Result<&str, Failure> {
        let hex = self.digest.strip_prefix("sha256:").filter(|hex| is_sha256(hex));
        hex.ok_or_else(|| permanent(format!("{:?} is no SHA-256 digest", excerpt(&self.digest))))
    }

    /// ORAS gives a plain file the type of an archive, and its name as a title.
    fn is_archive(&self) -> bool {
        let is_plain_file = self.media_type == "application/vnd.oci.image.layer.v1.tar"
            && self.annotations.contains_key("org.opencontainers.image.title");
        self.media_type.split(['.', '+']).any(|word| word == "tar") && !is_plain_file
    }
}
