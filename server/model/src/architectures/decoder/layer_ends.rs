//! What ends each of Gemma 4's layers: an embedding of the layer's own, and a factor on the stream.

use penstock_backend::{Activation, Value};

use super::names::{Name, module, whole};
use super::pass::{Built, Pass};

const TABLE: Name = module(&["per_layer_token_embd"], &["embed_tokens_per_layer"]);
const FROM_STREAM: Name = module(&["per_layer_model_proj"], &["per_layer_model_projection"]);
const FROM_STREAM_NORM: Name = module(&["per_layer_proj_norm"], &["per_layer_projection_norm"]);
const GATE: Name = module(&["inp_gate"], &["per_layer_input_gate"]);
const OUTPUT: Name = module(&["proj"], &["per_layer_projection"]);
const OUTPUT_NORM: Name = module(&["post_norm"], &["post_per_layer_input_norm"]);
const FACTOR: Name = whole(&["layer_output_scale.weight"], &["layer_scalar"]);

#[derive(Clone, Copy)]
pub struct LayerEnds {
    /// Of each layer's own embedding, in the models that have them.
    pub embedding_width: Option<usize>,
    pub activation: Activation,
}

impl LayerEnds {
    /// The embeddings of all the layers, side by side. Each is half looked up, and half computed
    /// from the model's own.
    pub(super) fn embed(
        self,
        pass: &mut Pass,
        layers: usize,
        tokens: usize,
    ) -> Built<Option<Value>> {
        let Some(width) = self.embedding_width else { return Ok(None) };
        let table = pass.tensors.take(&pass.tensors.whole_name(TABLE), None, layers * width)?;
        let embeddings = pass.graph.embed(table.slice(0..tokens.min(table.rows())));
        pass.graph.scale(embeddings, (width as f32).sqrt())?;
        let computed = pass.product(pass.stream, FROM_STREAM, layers * width, false)?;
        pass.graph.scale(computed, 1.0 / (pass.stream.width() as f32).sqrt())?;
        let computed = pass.norm_heads(computed, FROM_STREAM_NORM, width)?;
        pass.graph.add_onto(embeddings, computed)?;
        pass.graph.scale(embeddings, std::f32::consts::FRAC_1_SQRT_2)?;
        Ok(Some(embeddings))
    }

    pub(super) fn build(self, pass: &mut Pass, embeddings: Option<Value>) -> Built {
        if let Some((embeddings, width)) = embeddings.zip(self.embedding_width) {
            let start = pass.layer * width;
            let own = pass.graph.gather(&[(embeddings, start..start + width)], 1)?;
            let gate = pass.product(pass.stream, GATE, width, false)?;
            pass.graph.gate(self.activation, gate, own)?;
            let output = pass.product(gate, OUTPUT, pass.stream.width(), false)?;
            let output = pass.norm(output, OUTPUT_NORM)?;
            pass.graph.add_onto(pass.stream, output)?;
        }
        if pass.tensors.has(FACTOR) {
            let factor = pass.tensors.numbers(FACTOR, 1)?[0];
            pass.graph.scale(pass.stream, factor)?;
        }
        Ok(())
    }
}
