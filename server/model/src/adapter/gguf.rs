//! Adapters as llama.cpp stores them.

use std::collections::BTreeMap;
use std::path::Path;

use super::pairs::{Contents, Pair, modules, take_pair};
use crate::error::{Result, excerpt};
use crate::gguf::Gguf;

const SUFFIXES: [&str; 2] = [".weight.lora_a", ".weight.lora_b"];

pub(super) fn read(path: &Path, architecture: &str) -> Result<Contents> {
    let gguf = Gguf::open(path)?;
    let metadata = &gguf.metadata;
    if metadata.get("adapter.type")? != Some("lora") {
        return Err(metadata.error("is not a LoRA adapter: its adapter.type is not \"lora\""));
    }
    let trained_on: &str = metadata.require("general.architecture")?;
    if trained_on != architecture {
        let problem = format!("adapts {:?}, but the model is {architecture}", excerpt(trained_on));
        return Err(metadata.error(problem));
    }
    let activated = "an adapter that tokens switch on";
    metadata.refuse_unless("adapter.alora.invocation_tokens", &Vec::<u32>::new(), activated)?;
    let alpha: Option<f32> = metadata.get("adapter.lora.alpha")?.filter(|&alpha| alpha != 0.0);

    let (mut weights, mut pairs) = (gguf.weights()?, BTreeMap::new());
    for module in modules(&weights, SUFFIXES[0]) {
        let (place, [down, up]) = take_pair(&mut weights, &module, SUFFIXES)?;
        let scale = alpha.map_or(1.0, |alpha| alpha / up.columns() as f32);
        pairs.insert(place, Pair { down, up, scale });
    }
    Contents::new(pairs, Vec::new(), weights)
}
