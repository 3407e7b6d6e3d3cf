//! One file for each architecture, and one row for it in [`ARCHITECTURES`].

mod bert;
mod decoder;
mod deepseek;
mod embedding_gemma;
mod encoder;
mod gemma2;
mod gemma3;
mod gemma4;
mod glm4_moe;
mod gpt_oss;
mod granite;
mod heads;
mod lfm2;
mod llama;
mod mistral;
mod mistral3;
mod mixtral;
mod mpnet;
mod nemotron_h;
mod nomic_bert;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod qwen3_moe;
mod roberta;
mod rope;
mod smollm3;

use std::collections::BTreeMap;

use penstock_backend::Graph;

pub(crate) use self::decoder::{TowerKind, interleaves_heads, is_beside_the_text, is_of_tower};
pub use self::rope::{RopeOptions, RopeScaling};
use crate::error::{Error, Result, excerpt};
use crate::source::Source;
use crate::weights::Taken;

/// What an architecture makes of a model's files.
pub(crate) struct Network {
    pub graph: Graph,
    /// A graph that serves better where no sequence is longer than this.
    pub short_graph: Option<(usize, Graph)>,
    /// For each tower that it can follow, the graph that also takes its embeddings.
    pub picture_graphs: BTreeMap<TowerKind, Result<Graph>>,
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

/// Of the rows with one name, the first takes a GGUF file.
const ARCHITECTURES: &[Architecture] = &[
    Architecture { name: "bert", model_types: &["bert"], load: bert::load },
    Architecture { name: "bert", model_types: &["roberta", "xlm-roberta"], load: roberta::load },
    Architecture {
        name: "deepseek2",
        model_types: &["deepseek_v3", "kimi_k2", "kimi_k25"],
        load: deepseek::load,
    },
    Architecture { name: "deepseek2", model_types: &["glm4_moe_lite"], load: deepseek::load_glm },
    Architecture { name: "gemma-embedding", model_types: &[], load: embedding_gemma::load },
    Architecture { name: "gemma2", model_types: &["gemma2"], load: gemma2::load },
    Architecture { name: "gemma3", model_types: &["gemma3", "gemma3_text"], load: gemma3::load },
    Architecture { name: "gemma4", model_types: &["gemma4", "gemma4_text"], load: gemma4::load },
    Architecture {
        name: "gemma4",
        model_types: &["gemma4_unified", "gemma4_unified_text"],
        load: gemma4::load_unified,
    },
    Architecture { name: "glm4moe", model_types: &["glm4_moe"], load: glm4_moe::load },
    Architecture { name: "gpt-oss", model_types: &["gpt_oss"], load: gpt_oss::load },
    Architecture { name: "granite", model_types: &["granite"], load: granite::load },
    Architecture { name: "granitehybrid", model_types: &["granitemoehybrid"], load: granite::load },
    Architecture {
        name: "granitemoe",
        model_types: &["granitemoe", "granitemoeshared"],
        load: granite::load,
    },
    Architecture { name: "lfm2", model_types: &["lfm2", "lfm2_vl"], load: lfm2::load },
    Architecture { name: "lfm2moe", model_types: &["lfm2_moe"], load: lfm2::load },
    Architecture { name: "llama", model_types: &["llama"], load: llama::load },
    Architecture {
        name: "llama",
        model_types: &["idefics3", "smolvlm"],
        load: llama::load_smolvlm,
    },
    Architecture { name: "llama", model_types: &["mistral", "ministral"], load: mistral::load },
    Architecture { name: "llama", model_types: &["mixtral"], load: mixtral::load },
    Architecture {
        name: "mistral3",
        model_types: &["mistral3", "ministral3"],
        load: mistral3::load,
    },
    Architecture { name: "mpnet", model_types: &["mpnet"], load: mpnet::load },
    Architecture { name: "nemotron_h", model_types: &["nemotron_h"], load: nemotron_h::load },
    Architecture { name: "nemotron_h_moe", model_types: &[], load: nemotron_h::load },
    Architecture { name: "nomic-bert", model_types: &["nomic_bert"], load: nomic_bert::load },
    Architecture { name: "phi3", model_types: &["phi3"], load: phi3::load },
    Architecture { name: "qwen2", model_types: &["qwen2"], load: qwen2::load },
    Architecture { name: "qwen3", model_types: &["qwen3"], load: qwen3::load },
    Architecture { name: "qwen35", model_types: &["qwen3_5", "qwen3_5_text"], load: qwen3_5::load },
    Architecture {
        name: "qwen35moe",
        model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
        load: qwen3_5::load_moe,
    },
    Architecture { name: "qwen3moe", model_types: &["qwen3_moe"], load: qwen3_moe::load },
    Architecture { name: "qwen3next", model_types: &["qwen3_next"], load: qwen3_5::load_next },
    Architecture { name: "smollm3", model_types: &["smollm3"], load: smollm3::load },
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
