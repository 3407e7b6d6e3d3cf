//! The layers of a vision transformer.

use penstock_backend::graph::{Function, TwoWayAttention};
use penstock_backend::{Activation, Rope, RopePairs, Tensor, Value};

use super::pass::Pass;
use super::tensors::Name;
use crate::error::Built;

const FIRST_NORM: Name = ["ln1", "input_layernorm"];
const SECOND_NORM: Name = ["ln2", "pre_feedforward_layernorm"];
const QUERY: Name = ["attn_q", "self_attn.q_proj"];
pub(super) const KEY: Name = ["attn_k", "self_attn.k_proj"];
const VALUE: Name = ["attn_v", "self_attn.v_proj"];
const FUSED: Name = ["attn_qkv", "attn.qkv"];
pub(super) const QUERY_NORM: Name = ["attn_q_norm", "self_attn.q_norm"];
const KEY_NORM: Name = ["attn_k_norm", "self_attn.k_norm"];
const OUTPUT: Name = ["attn_out", "self_attn.o_proj"];
const ATTENDED_NORM: Name = ["attn_post_norm", "post_attention_layernorm"];
const GATE: Name = ["ffn_gate", "mlp.gate_proj"];
const UP: Name = ["ffn_up", "mlp.up_proj"];
const DOWN: Name = ["ffn_down", "mlp.down_proj"];
const LAST_NORM: Name = ["ffn_post_norm", "post_feedforward_layernorm"];

pub(super) struct Layers {
    /// What their names start with in a folder, before the number.
    pub prefix: &'static str,
    pub depth: usize,
    pub attention: TwoWayAttention,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// `SigLIP`'s: a `LayerNorm` before each half, biases, and no gate.
    Plain(Function, &'static FolderNames),
    /// Gemma's: an RMS norm before and after each half and on each head, and a gate.
    Gemma(Activation),
}

pub(super) struct FolderNames {
    pub norms: [&'static str; 2],
    pub output: &'static str,
    pub up: &'static str,
    pub down: &'static str,
}

impl Layers {
    pub fn scope(prefix: &str, layer: usize, is_gguf: bool) -> String {
        format!("{}.{layer}.", if is_gguf { "v.blk" } else { prefix })
    }

    pub fn build(&self, pass: &mut Pass, stream: Value) -> Built {
        for layer in 0..self.depth {
            pass.tensors.scope = Self::scope(self.prefix, layer, pass.tensors.is_gguf());
            match self.kind {
                Kind::Plain(function, names) => self.plain(pass, stream, function, names)?,
                Kind::Gemma(activation) => self.gemma(pass, stream, activation)?,
            }
            pass.graph.end_layer();
        }
        pass.tensors.scope.clear();
        Ok(())
    }

    fn plain(&self, pass: &mut Pass, stream: Value, function: Function, of: &FolderNames) -> Built {
        let width = Some(stream.width());
        let input = pass.copy(stream)?;
        pass.layer_norm(input, [FIRST_NORM[0], of.norms[0]])?;
        let inputs = if pass.tensors.shape(FUSED, ".weight").is_empty() {
            let mut linear = |name| pass.linear(input, name, width);
            [linear(QUERY)?, linear(KEY)?, linear(VALUE)?]
        } else {
            fused_inputs(pass, input)?
        };
        let attended = pass.graph.attend_both_ways(inputs, self.attention.clone())?;
        let output = pass.linear(attended, [OUTPUT[0], of.output], width)?;
        pass.graph.add_onto(stream, output)?;

        let input = pass.copy(stream)?;
        pass.layer_norm(input, [SECOND_NORM[0], of.norms[1]])?;
        let (mut up, mut down) = ([UP[0], of.up], [DOWN[0], of.down]);
        // Projectors that were converted early have each of the two under the other's name.
        if matches!(*pass.tensors.shape(up, ".weight"), [_, columns] if columns != stream.width()) {
            (up[0], down[0]) = (down[0], up[0]);
        }
        let hidden = pass.linear(input, up, None)?;
        pass.graph.apply(hidden, function)?;
        let output = pass.linear(hidden, down, width)?;
        Ok(pass.graph.add_onto(stream, output)?)
    }

    fn gemma(&self, pass: &mut Pass, stream: Value, activation: Activation) -> Built {
        let TwoWayAttention { heads, kv_heads, head_size, .. } = self.attention;
        let width = stream.width();
        let input = pass.rms_norm(stream, FIRST_NORM, width)?;
        let mut rotated = |matrix, norm, heads: usize| -> Built<Value> {
            let value = pass.product(input, matrix, Some(heads * head_size))?;
            let value = pass.rms_norm(value, norm, head_size)?;
            // Each axis has a half of the head, and pairs the quarters in it. In this order they
            // pair as the halves of a whole head do.
            let quarter = |at: usize| (value, at * head_size / 4..(at + 1) * head_size / 4);
            Ok(pass.graph.gather(&[0, 2, 1, 3].map(quarter), heads)?)
        };
        let (query, key) = (rotated(QUERY, QUERY_NORM, heads)?, rotated(KEY, KEY_NORM, kv_heads)?);
        let value = pass.product(input, VALUE, Some(key.width()))?;
        let value = pass.bare_rms_norm(value, head_size)?;
        let attended = pass.graph.attend_both_ways([query, key, value], self.attention.clone())?;
        let output = pass.product(attended, OUTPUT, Some(width))?;
        let output = pass.rms_norm(output, ATTENDED_NORM, width)?;
        pass.graph.add_onto(stream, output)?;

        let input = pass.rms_norm(stream, SECOND_NORM, width)?;
        let gate = pass.product(input, GATE, None)?;
        let up = pass.product(input, UP, Some(gate.width()))?;
        pass.graph.gate(activation, gate, up)?;
        let output = pass.product(gate, DOWN, Some(width))?;
        let output = pass.rms_norm(output, LAST_NORM, width)?;
        Ok(pass.graph.add_onto(stream, output)?)
    }
}

fn fused_inputs(pass: &mut Pass, input: Value) -> Built<[Value; 3]> {
    let width = input.width();
    let weight = pass.tensors.matrix(FUSED, Some(3 * width), width)?;
    let bias = pass.tensors.vector(FUSED, ".bias", 3 * width)?;
    let weights = [0, 1, 2].map(|part| weight.slice(part * width..(part + 1) * width));
    let inputs = pass.graph.project(input, weights)?;
    for (value, part) in inputs.into_iter().zip(bias.to_f32().chunks(width)) {
        pass.graph.add_bias(value, Tensor::from_f32(bias.name(), width, part)?)?;
    }
    Ok(inputs)
}

/// Turns the first half of a head's pairs by one of the `axes`, and the rest by the other.
pub(super) fn axial_rope(head_size: usize, base: f32, axes: [u8; 2]) -> Result<Rope, String> {
    if head_size == 0 || !head_size.is_multiple_of(4) {
        return Err(format!("the tower's heads have size {head_size}, which is no multiple of 4"));
    }
    let one = Rope::new(RopePairs::Halves, head_size / 2, base);
    let axes = axes.map(|axis| vec![axis; one.frequencies.len()]).concat();
    Ok(Rope { frequencies: one.frequencies.repeat(2), axes, ..one })
}
