//! Gated `DeltaNet`: a short convolution, then a state that each token corrects toward its value.

use penstock_backend::graph::{Scan, ScanRule};
use penstock_backend::{Activation, Value};

use super::scan::{FILTER, NORM, OUTPUT, bias_steps, rates};
use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module};
use crate::architectures::decoder::pass::{Built, Pass, Sum, constant, each};
use crate::error::Result;

const INPUTS: Name = module(&["attn_qkv"], &["linear_attn.in_proj_qkv"]);
const GATE: Name = module(&["attn_gate"], &["linear_attn.in_proj_z"]);
const STRENGTHS: Name = module(&["ssm_beta"], &["linear_attn.in_proj_b"]);
const STEPS: Name = module(&["ssm_alpha"], &["linear_attn.in_proj_a"]);
/// Qwen3-Next joins the first two, and the last two, with a run of rows for each key head.
const GROUPED_INPUTS: Name = module(&["ssm_in"], &["linear_attn.in_proj_qkvz"]);
const GROUPED_RATIOS: Name = module(&["ssm_ba"], &["linear_attn.in_proj_ba"]);
/// Is added to the squared length of a query or a key.
const EPSILON: f32 = 1e-6;

pub struct DeltaNet {
    heads: usize,
    key_heads: usize,
    key_size: usize,
    value_size: usize,
    taps: usize,
    /// See [`Scan::is_tiled`].
    is_tiled: bool,
}

impl DeltaNet {
    /// A tensor that only such a layer has.
    pub const OUTPUT: Name = OUTPUT;

    pub fn read(layer: &LayerConfig) -> Result<Self> {
        for key in ["hidden_act", "output_gate_type"] {
            layer.refuse_other(key, &["silu", "swish"], "another activation in a DeltaNet")?;
        }
        let heads = layer.size("ssm.time_step_rank", "linear_num_value_heads")?;
        let stated = layer.size("ssm.inner_size", "linear_value_head_dim")?;
        let value_size = if layer.is_gguf() { stated / heads } else { stated };
        Ok(Self {
            heads,
            key_heads: layer.size("ssm.group_count", "linear_num_key_heads")?,
            key_size: layer.size("ssm.state_size", "linear_key_head_dim")?,
            value_size: layer.bounded("the size of a DeltaNet's values", value_size)?,
            taps: layer.size("ssm.conv_kernel", "linear_conv_kernel_dim")?,
            // Conversion reorders the heads of Qwen3.5, and not those of Qwen3-Next.
            is_tiled: layer.is_gguf() && !layer.stores(GROUPED_RATIOS),
        })
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let Self { heads, key_heads, key_size, value_size, is_tiled, .. } = *self;
        let widths = [key_heads * key_size, key_heads * key_size, heads * value_size];
        let ([query, key, value, gate], [strength, steps]) = self.project(pass, input, widths)?;
        let filters = pass.filter(FILTER, [widths.iter().sum(), self.taps], false)?;
        let [of_query, of_key, of_value] = filters.split(widths)?;
        let query = pass.convolve(query, of_query, true)?;
        let key = pass.convolve(key, of_key, true)?;
        let value = pass.convolve(value, of_value, true)?;
        let query = self.with_length(pass, query, 1.0 / (key_size as f32).sqrt())?;
        let key = self.with_length(pass, key, 1.0)?;

        bias_steps(pass, steps)?;
        let (rates, rule) = (rates(pass, heads)?, ScanRule::Delta { strength });
        let shape = Scan { heads, key_heads, is_tiled, key_size, value_size, rates, rule };
        let scanned = pass.graph.scan([query, key, value], steps, shape)?;
        // Unlike the model's other norms, this one is stored as it is used.
        let weight = pass.tensors.matrix(NORM, 1, value_size)?;
        let normalized = pass.graph.rms_norm_heads(scanned, weight, pass.epsilon)?;
        pass.graph.gate(Activation::Silu, gate, normalized)?;
        pass.add_product(sum, gate, OUTPUT, false)
    }

    /// The query, key, value and gate; and each head's strength and step.
    fn project(
        &self,
        pass: &mut Pass,
        input: Value,
        widths: [usize; 3],
    ) -> Built<([Value; 4], [Value; 2])> {
        let (width, [keys, _, values]) = (input.width(), widths);
        if pass.tensors.has(GROUPED_INPUTS) {
            let inputs = self.ungroup(pass, input, GROUPED_INPUTS, [keys, keys, values, values])?;
            return Ok((inputs, self.ungroup(pass, input, GROUPED_RATIOS, [self.heads; 2])?));
        }
        let [q, k, v] = pass.linear(INPUTS, [2 * keys + values, width], false)?.split(widths)?;
        let gate = pass.linear(GATE, [values, width], false)?;
        if pass.tensors.has(GROUPED_RATIOS) {
            let inputs = pass.project(input, [q, k, v, gate])?;
            return Ok((inputs, self.ungroup(pass, input, GROUPED_RATIOS, [self.heads; 2])?));
        }
        let strengths = pass.linear(STRENGTHS, [self.heads, width], false)?;
        let steps = pass.linear(STEPS, [self.heads, width], false)?;
        let [inputs @ .., strengths, steps] =
            pass.project(input, [q, k, v, gate, strengths, steps])?;
        Ok((inputs, [strengths, steps]))
    }

    /// The parts of a product that holds each key head's share of every part in turn.
    fn ungroup<const N: usize>(
        &self,
        pass: &mut Pass,
        input: Value,
        matrix: Name,
        widths: [usize; N],
    ) -> Built<[Value; N]> {
        let grouped = pass.product(input, matrix, widths.iter().sum(), false)?;
        let mut end = 0;
        each(|part| {
            let share = end..end + widths[part] / self.key_heads;
            end = share.end;
            Ok(pass.graph.gather(&[(grouped, share)], self.key_heads)?)
        })
    }

    /// Scales each head to a `length`, which is an RMS norm with a constant weight.
    fn with_length(&self, pass: &mut Pass, input: Value, length: f32) -> Built<Value> {
        let size = self.key_size as f32;
        let weight = constant(length / size.sqrt(), self.key_size)?;
        Ok(pass.graph.rms_norm_heads(input, weight, EPSILON / size)?)
    }
}
