//! LFM2's convolution over the last few tokens, with a gate on each side.

use penstock_backend::{Activation, Value};

use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module};
use crate::architectures::decoder::pass::{Built, Pass, Sum};
use crate::error::Result;

const INPUTS: Name = module(&["shortconv.in_proj"], &["conv.in_proj"]);
const FILTER: Name = module(&["shortconv.conv"], &["conv.conv"]);
const OUTPUT: Name = module(&["shortconv.out_proj"], &["conv.out_proj"]);

pub struct ShortConvolution {
    taps: usize,
    has_biases: bool,
}

impl ShortConvolution {
    /// A tensor that only such a layer has.
    pub const OUTPUT: Name = OUTPUT;

    pub fn read(layer: &LayerConfig) -> Result<Self> {
        Ok(Self {
            taps: layer.size("shortconv.l_cache", "conv_L_cache")?,
            has_biases: layer.has_bias(FILTER, "conv_bias")?,
        })
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let width = input.width();
        let inputs = pass.linear(INPUTS, [3 * width, width], self.has_biases)?;
        let [before, after, value] = pass.project(input, inputs.split([width; 3])?)?;
        pass.graph.gate(Activation::Identity, before, value)?;
        let filter = pass.filter(FILTER, [width, self.taps], self.has_biases)?;
        let filtered = pass.convolve(before, filter, false)?;
        pass.graph.gate(Activation::Identity, after, filtered)?;
        pass.add_product(sum, after, OUTPUT, self.has_biases)
    }
}
