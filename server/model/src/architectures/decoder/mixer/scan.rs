//! The tensors that Gated `DeltaNet` and Mamba-2 have in common.

use penstock_backend::Value;

use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, Pass};

pub const FILTER: Name =
    module(&["ssm_conv1d"], &["linear_attn.conv1d", "mixer.conv1d", "mamba.conv1d"]);
pub const NORM: Name = module(&["ssm_norm"], &["linear_attn.norm", "mixer.norm", "mamba.norm"]);
pub const OUTPUT: Name =
    module(&["ssm_out"], &["linear_attn.out_proj", "mixer.out_proj", "mamba.out_proj"]);
const STEP_BIAS: Name =
    whole(&["ssm_dt.bias", "ssm_dt"], &["linear_attn.dt_bias", "mixer.dt_bias", "mamba.dt_bias"]);
const RATES: Name = whole(&["ssm_a"], &["linear_attn.A_log", "mixer.A_log", "mamba.A_log"]);

pub fn bias_steps(pass: &mut Pass, steps: Value) -> Built {
    let bias = pass.tensors.reshaped(STEP_BIAS, 1, steps.width())?;
    Ok(pass.graph.add_bias(steps, bias)?)
}

/// How fast each head's state decays. A folder holds the logarithms of their sizes.
pub fn rates(pass: &mut Pass, heads: usize) -> Built<Vec<f32>> {
    let tensors = &mut *pass.tensors;
    let mut rates = tensors.numbers(RATES, heads)?;
    if !tensors.is_gguf() {
        for rate in &mut rates {
            *rate = -libm::expf(*rate);
        }
    }
    if !rates.iter().all(|rate| rate.is_finite() && *rate <= 0.0) {
        let problem = format!("tensor {} holds a rate that is no decay", tensors.whole_name(RATES));
        return Err(tensors.weights.error(problem).into());
    }
    Ok(rates)
}
