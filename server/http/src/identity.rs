//! All that decides a server's answers, besides its policy and its numerics id.

use penstock_model::{Digests, Model, Vision};
use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

#[derive(Debug)]
pub struct Identity {
    digests: Digests,
    /// The type and the size of the weights.
    quantization: String,
    /// The options that change the pass.
    flags: String,
    /// All else that a flag, a variable or a file can change of an answer.
    settings: String,
}

impl Identity {
    /// It reads every byte of the model. `pooling` and `settings` count only for equality.
    pub fn new(
        model: &Model,
        context: usize,
        pooling: &str,
        settings: &str,
    ) -> Result<Self, penstock_model::Error> {
        let info = model.info();
        Ok(Self {
            digests: model.digests()?,
            quantization: format!("{:?}, {} bytes", info.weight_type, info.weight_bytes),
            flags: format!("{} {} {pooling}", info.alterations, model.has_short_graph_for(context)),
            settings: digest(settings),
        })
    }

    /// For `/props`. Only the adapters count that have a scale in `scales`.
    pub fn describe(&self, scales: &[f32]) -> Value {
        let Digests { weights, norms, adapters, steering } = &self.digests;
        let applied = adapters.iter().zip(scales).filter(|(_, scale)| **scale != 0.0);
        json!({
            "weights": format!("{weights:016x}"),
            "norms": format!("{norms:016x}"),
            "quantization": self.quantization,
            "adapters": digest(&format!("{steering} {:?}", applied.collect::<Vec<_>>())),
            "flags": digest(&self.flags),
            "settings": digest(&format!("{} {adapters:?}", self.settings)),
        })
    }
}

/// All that decides a picture's embeddings, besides its file and the tower's numerics id.
pub fn of_tower(model: &Model, vision: &Vision) -> Result<String, penstock_model::Error> {
    let weights = model.projector_digest()?.map_or_else(|| Ok(model.digests()?.weights), Ok)?;
    Ok(digest(&format!("{weights} {}", vision.settings())))
}

fn digest(text: &str) -> String {
    let mut digest = Context::new(&SHA256);
    digest.update(text.as_bytes());
    hex(digest)
}

pub fn hex(digest: Context) -> String {
    let bytes = digest.finish();
    format!(
        "{:032x}",
        bytes.as_ref()[..16].iter().fold(0, |all, &byte| all << 8 | u128::from(byte))
    )
}
