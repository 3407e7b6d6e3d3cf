//! One file for each architecture, and one row for it in [`ARCHITECTURES`].

mod bert;
mod decoder;
mod gemma3;
mod heads;
mod llama;
mod mistral;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_moe;
mod rope;

use penstock_backend::Graph;

pub use self::rope::{RopeOptions, RopeScaling};
use crate::error::{Error, Result, excerpt};
use crate::source::Source;
use crate::weights::Taken;

/// What an architecture makes of a model's files.
pub(crate) struct Network {
    pub graph: Graph,
    /// A graph that serves better where no sequence is longer than this.
    pub short_graph: Option<(usize, Graph)>,
    pub weights: Taken,
    /// Why a decoder's logits mean nothing: its embedding only stands in for the output matrix.
    pub missing_output: Option<Error>,
    pub training_context: usize,
    pub embedding_width: usize,
}

struct Architecture {
    /// `general.architecture` in a GGUF file.
    name: &'static str,
    /// `model_type` in `config.json`.
    model_types: &'static [&'static str],
    load: fn(&Source, &RopeOptions) -> Result<Network>,
}

const ARCHITECTURES: &[Architecture] = &[
    Architecture { name: "bert", model_types: &["bert"], load: bert::load },
    Architecture { name: "gemma3", model_types: &["gemma3", "gemma3_text"], load: gemma3::load },
    Architecture { name: "llama", model_types: &["llama"], load: llama::load },
    // In a GGUF file Mistral goes by Llama's name, and the row above takes it.
    Architecture { name: "llama", model_types: &["mistral"], load: mistral::load },
    Architecture { name: "phi3", model_types: &["phi3"], load: phi3::load },
    Architecture { name: "qwen2", model_types: &["qwen2"], load: qwen2::load },
    Architecture { name: "qwen3", model_types: &["qwen3"], load: qwen3::load },
    Architecture { name: "qwen3moe", model_types: &["qwen3_moe"], load: qwen3_moe::load },
];

impl Architecture {
    fn names(&self, source: &Source) -> &[&'static str] {
        match source {
            Source::Gguf(_) => std::slice::from_ref(&self.name),
            Source::Folder(_) => self.model_types,
        }
    }
}

/// The architecture's name, and its network.
pub(crate) fn load(source: &Source, rope: &RopeOptions) -> Result<(&'static str, Network)> {
    let (metadata, name) = match source {
        Source::Gguf(gguf) => (&gguf.metadata, gguf.architecture()?),
        Source::Folder(folder) => (&folder.config, folder.model_type()?),
    };
    let Some(found) = ARCHITECTURES.iter().find(|known| known.names(source).contains(&name)) else {
        let mut known: Vec<_> =
            ARCHITECTURES.iter().flat_map(|a| a.names(source)).copied().collect();
        known.dedup();
        let (name, known) = (excerpt(name), known.join(", "));
        return Err(metadata.error(format!("unknown architecture {name:?} (supported: {known})")));
    };
    Ok((found.name, (found.load)(source, rope)?))
}
