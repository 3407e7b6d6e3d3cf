//! Mamba-2: a short convolution, then a state that decays and gains each token's value. The paper's
//! `C`, `B` and `x` are the scan's query, key and value.

use penstock_backend::graph::{Scan, ScanRule};
use penstock_backend::{Activation, Value};

use super::scan::{FILTER, NORM, OUTPUT, bias_steps, rates};
use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, Pass, Sum};
use crate::error::Result;
use crate::metadata::Float;

const INPUTS: Name = module(&["ssm_in"], &["mixer.in_proj", "mamba.in_proj"]);
const SKIPS: Name = whole(&["ssm_d"], &["mixer.D", "mamba.D"]);

pub struct Mamba {
    heads: usize,
    head_size: usize,
    /// Of heads that share a key, and are normalized together.
    groups: usize,
    state_size: usize,
    taps: usize,
    step_limits: [f32; 2],
    has_filter_bias: bool,
    has_biases: bool,
}

impl Mamba {
    /// A tensor that only such a layer has.
    pub const OUTPUT: Name = OUTPUT;

    /// A folder's keys are Nemotron's.
    pub fn read(layer: &LayerConfig) -> Result<Self> {
        layer.refuse_other(
            "mamba_hidden_act",
            &["silu", "swish"],
            "another activation in Mamba",
        )?;
        let heads = layer.size("ssm.time_step_rank", "mamba_num_heads")?;
        let stated = layer.size("ssm.inner_size", "mamba_head_dim")?;
        let head_size = if layer.is_gguf() { stated / heads } else { stated };
        let key = layer.folder_key("time_step_limit");
        let limits = layer.get::<[Float; 2]>(&key)?.map(|limits| limits.map(f32::from));
        let step_limits @ [least, most] = limits.unwrap_or([0.0, f32::INFINITY]);
        if !(f32::MIN..=most).contains(&least) {
            return Err(layer.error(format!("{key} must go from a number to one no smaller")));
        }
        Ok(Self {
            heads,
            head_size: layer.bounded("the size of Mamba's heads", head_size)?,
            groups: layer.size("ssm.group_count", "n_groups")?,
            state_size: layer.size("ssm.state_size", "ssm_state_size")?,
            taps: layer.size("ssm.conv_kernel", "conv_kernel")?,
            step_limits,
            has_filter_bias: layer.has_bias(FILTER, "use_conv_bias")?,
            has_biases: layer.has_bias(INPUTS, "use_bias")?,
        })
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let Self { heads, groups, step_limits, .. } = *self;
        let (inner, keys) = (heads * self.head_size, groups * self.state_size);
        let widths = [inner, inner, keys, keys, heads];
        let inputs = pass.linear(INPUTS, [widths.iter().sum(), input.width()], self.has_biases)?;
        let [gate, value, key, query, steps] = pass.project(input, inputs.split(widths)?)?;
        let filters = pass.filter(FILTER, [inner + 2 * keys, self.taps], self.has_filter_bias)?;
        let [of_value, of_key, of_query] = filters.split([inner, keys, keys])?;
        let value = pass.convolve(value, of_value, true)?;
        let key = pass.convolve(key, of_key, true)?;
        let query = pass.convolve(query, of_query, true)?;

        bias_steps(pass, steps)?;
        let shape = Scan {
            heads,
            key_heads: groups,
            is_tiled: false,
            key_size: self.state_size,
            value_size: self.head_size,
            rates: rates(pass, heads)?,
            rule: ScanRule::Mamba { skips: pass.tensors.numbers(SKIPS, heads)?, step_limits },
        };
        let scanned = pass.graph.scan([query, key, value], steps, shape)?;
        pass.graph.gate(Activation::Silu, gate, scanned)?;
        let weight = pass.tensors.reshaped(NORM, 1, inner)?;
        let normalized = if groups == 1 {
            pass.graph.rms_norm(gate, weight, pass.epsilon)?
        } else {
            let normalized = pass.bare_norm_heads(gate, inner / groups)?;
            pass.graph.multiply(normalized, weight)?;
            normalized
        };
        pass.add_product(sum, normalized, OUTPUT, self.has_biases)
    }
}
