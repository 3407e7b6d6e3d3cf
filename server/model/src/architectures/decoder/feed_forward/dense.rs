//! A feed-forward layer that every token passes through.

use penstock_backend::graph::Function;
use penstock_backend::{Activation, Value};

use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module};
use crate::architectures::decoder::pass::{Built, Pass, Sum, each};
use crate::error::Result;

struct Names {
    gate: Name,
    up: Name,
    fused: Name,
    down: Name,
}

const ALONE: Names = Names {
    gate: module(&["ffn_gate"], &["mlp.gate_proj", "feed_forward.w1", "feed_forward.gate_proj"]),
    up: module(
        &["ffn_up"],
        &["mlp.up_proj", "feed_forward.w3", "feed_forward.up_proj", "mixer.up_proj"],
    ),
    fused: module(&["ffn_up"], &["mlp.gate_up_proj", "shared_mlp.input_linear"]),
    down: module(
        &["ffn_down"],
        &[
            "mlp.down_proj",
            "feed_forward.w2",
            "feed_forward.down_proj",
            "mixer.down_proj",
            "shared_mlp.output_linear",
        ],
    ),
};

const SHARED: Names = Names {
    gate: module(
        &["ffn_gate_shexp"],
        &["mlp.shared_experts.gate_proj", "mlp.shared_expert.gate_proj"],
    ),
    up: module(
        &["ffn_up_shexp"],
        &[
            "mlp.shared_experts.up_proj",
            "mlp.shared_expert.up_proj",
            "mixer.shared_experts.up_proj",
        ],
    ),
    fused: module(&["ffn_up_shexp"], &["shared_mlp.input_linear"]),
    down: module(
        &["ffn_down_shexp"],
        &[
            "mlp.shared_experts.down_proj",
            "mlp.shared_expert.down_proj",
            "mixer.shared_experts.down_proj",
            "shared_mlp.output_linear",
        ],
    ),
};

#[derive(Clone, Copy)]
pub struct Dense {
    pub hidden_width: usize,
    pub activation: Activation,
    /// Whether one matrix holds the gate's rows and then the up matrix's.
    pub is_fused: bool,
    pub has_biases: bool,
}

/// Squared `ReLU` is applied to the up matrix's product itself.
pub(super) fn has_gate(activation: Activation) -> bool {
    activation != Activation::ReluSquared
}

impl Dense {
    /// A tensor that a fused layer lacks.
    pub const GATE: Name = ALONE.gate;

    /// Llama's.
    pub fn read(layer: &LayerConfig) -> Result<Self> {
        Self::read_with(layer, layer.activation("hidden_act")?)
    }

    pub fn read_with(layer: &LayerConfig, activation: Activation) -> Result<Self> {
        Ok(Self::new(layer.own_size("feed_forward_length", "intermediate_size")?, activation))
    }

    pub fn new(hidden_width: usize, activation: Activation) -> Self {
        Self { hidden_width, activation, is_fused: false, has_biases: false }
    }

    /// For the families whose matrices may have biases.
    pub fn with_stated_biases(self, layer: &LayerConfig) -> Result<Self> {
        Ok(Self { has_biases: layer.has_bias(ALONE.up, "mlp_bias")?, ..self })
    }

    pub(super) fn build(self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        self.build_from(&ALONE, pass, input, sum)
    }

    /// As the expert that all tokens share.
    pub(super) fn build_shared(self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        self.build_from(&SHARED, pass, input, sum)
    }

    fn build_from(self, names: &Names, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let (rows, width, has_biases) = (self.hidden_width, input.width(), self.has_biases);
        let hidden = if has_gate(self.activation) {
            let [gate, up] = if self.is_fused {
                pass.linear(names.fused, [2 * rows, width], has_biases)?.split([rows; 2])?
            } else {
                each(|i| pass.linear([names.gate, names.up][i], [rows, width], has_biases))?
            };
            if has_biases {
                let [gate, up] = pass.project(input, [gate, up])?;
                pass.graph.gate(self.activation, gate, up)?;
                gate
            } else {
                pass.graph.gated(input, self.activation, gate.weight, up.weight)?
            }
        } else {
            let hidden = pass.product(input, names.up, rows, has_biases)?;
            pass.graph.apply(hidden, Function::ReluSquared)?;
            hidden
        };
        pass.add_product(sum, hidden, names.down, has_biases)
    }
}
