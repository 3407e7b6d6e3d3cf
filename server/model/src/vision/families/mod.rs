//! One file for each family of towers, and one row for it in [`FAMILIES`].

mod gemma4;
mod gemma4_unified;
mod idefics3;
mod qwen3_5;

use std::sync::Arc;

use super::files::Files;
use super::parts::Parts;
use super::tensors::Modules;
use crate::architectures::TowerKind;
use crate::error::{Built, Result, excerpt};
use crate::folder::Folder;
use crate::gguf::Gguf;
use crate::tokenizer::Tokenizer;

pub(super) struct Family {
    pub kind: TowerKind,
    pub projector_type: &'static str,
    /// `model_type` in `config.json`.
    model_types: &'static [&'static str],
    /// Of the decoders that take its embeddings.
    pub architectures: &'static [&'static str],
    /// What the names of transformers' image processors for it start with.
    pub processors: &'static [&'static str],
    pub modules: Modules,
    /// For a decoder of this width.
    pub load: fn(&mut Files, &Arc<Tokenizer>, usize) -> Built<Parts>,
}

const FAMILIES: &[Family] = &[
    Family {
        kind: TowerKind::Gemma4Unified,
        projector_type: "gemma4uv",
        model_types: &["gemma4_unified"],
        architectures: &["gemma4"],
        processors: &["Gemma4Unified"],
        modules: gemma4_unified::MODULES,
        load: gemma4_unified::load,
    },
    Family {
        kind: TowerKind::Gemma4,
        projector_type: "gemma4v",
        model_types: &["gemma4"],
        architectures: &["gemma4"],
        processors: &["Gemma4"],
        modules: gemma4::MODULES,
        load: gemma4::load,
    },
    Family {
        kind: TowerKind::Idefics3,
        projector_type: "idefics3",
        model_types: &["idefics3", "smolvlm"],
        architectures: &["llama"],
        processors: &["Idefics3", "SmolVLM"],
        modules: idefics3::MODULES,
        load: idefics3::load,
    },
    Family {
        kind: TowerKind::Qwen3_5,
        projector_type: "qwen3vl_merger",
        model_types: &["qwen3_5", "qwen3_5_moe"],
        architectures: &["qwen35", "qwen35moe"],
        processors: &["Qwen2VL", "Qwen2_5_VL", "Qwen3VL"],
        modules: qwen3_5::MODULES,
        load: qwen3_5::load,
    },
];

impl Family {
    pub fn of_folder(folder: &Folder) -> Result<&'static Self> {
        let name = folder.model_type()?;
        FAMILIES.iter().find(|it| it.model_types.contains(&name)).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().flat_map(|it| it.model_types).copied().collect();
            let known = known.join(", ");
            folder
                .config
                .error(format!("the tower of {name} is not supported (supported: {known})"))
        })
    }

    pub fn of_projector(gguf: &Gguf) -> Result<&'static Self> {
        let metadata = &gguf.metadata;
        if !gguf.is_projector() {
            return Err(metadata.error("is not a projector; those are usually named mmproj-*.gguf"));
        }
        if metadata.get("clip.has_vision_encoder")? != Some(true) {
            return Err(metadata.error("has no tower for pictures, and audio is not supported"));
        }
        let name: &str = match metadata.get("clip.vision.projector_type")? {
            Some(name) => name,
            None => metadata.require("clip.projector_type")?,
        };
        FAMILIES.iter().find(|it| it.projector_type == name).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().map(|it| it.projector_type).collect();
            let (name, known) = (excerpt(name), known.join(", "));
            metadata.error(format!(
                "has the type {name:?}, which is not supported (supported: {known})"
            ))
        })
    }
}
