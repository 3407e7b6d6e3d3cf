//! A layer's experts, however a file lays them out.

use penstock_backend::{Activation, Expert, Tensor};

use super::dense::has_gate;
use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, each};
use crate::architectures::decoder::tensors::{Tensors, bias_of};

/// Tensors that hold a matrix for each expert.
const GATES: Name = module(&["ffn_gate_exps"], &["mlp.experts.gate_proj"]);
const UPS: Name =
    whole(&["ffn_up_exps.weight"], &["mixer.experts.up_proj", "mlp.experts.up_proj.weight"]);
const FUSED: Name = whole(
    &["ffn_gate_up_exps.weight"],
    &[
        "mlp.experts.gate_up_proj",
        "experts.gate_up_proj",
        "feed_forward.experts.gate_up_proj",
        "block_sparse_moe.experts.gate_up_proj",
        "block_sparse_moe.input_linear.weight",
    ],
);
const DOWNS: Name = whole(
    &["ffn_down_exps.weight"],
    &[
        "mlp.experts.down_proj",
        "mlp.experts.down_proj.weight",
        "experts.down_proj",
        "mixer.experts.down_proj",
        "feed_forward.experts.down_proj",
        "block_sparse_moe.experts.down_proj",
        "block_sparse_moe.output_linear.weight",
    ],
);
/// Where a folder keeps experts that have tensors of their own, and what it calls those.
const LISTS: [&str; 5] =
    ["mlp.experts", "experts", "mixer.experts", "feed_forward.experts", "block_sparse_moe.experts"];
const MATRICES: [[&str; 3]; 3] =
    [["gate_proj", "up_proj", "down_proj"], ["w1", "w3", "w2"], ["gate_proj", "fc1", "fc2"]];

#[derive(Clone, Copy)]
pub struct Experts {
    pub count: usize,
    pub hidden_width: usize,
    pub activation: Activation,
    /// gpt-oss's have, and so has its router.
    pub has_biases: bool,
}

/// For each expert its gate, if they have one, its up matrix, and its down matrix.
type Stacks = (Option<Vec<Tensor>>, Vec<Tensor>, Vec<Tensor>);

/// Of a stack that is missing, a folder would usually have the fused one.
fn is_fused(tensors: &Tensors) -> bool {
    tensors.has(FUSED) || !tensors.is_gguf() && !tensors.has(GATES)
}

/// For experts with biases.
fn is_interleaved(tensors: &Tensors) -> bool {
    !tensors.is_gguf() && is_fused(tensors)
}

impl Experts {
    /// `width` is that of their input and output.
    pub(super) fn take(self, tensors: &mut Tensors, width: usize) -> Built<Vec<Expert>> {
        let (gates, ups, downs) = if !tensors.is_gguf() && !tensors.has(DOWNS) {
            self.take_listed(tensors, width)?
        } else if self.has_biases && is_interleaved(tensors) {
            self.take_interleaved(tensors, width)?
        } else {
            self.take_stacked(tensors, width)?
        };
        let biases = self.has_biases.then(|| self.take_biases(tensors, width)).transpose()?;
        let expert = |(index, (up, down))| Expert {
            gate: gates.as_ref().map(|gates: &Vec<Tensor>| Tensor::clone(&gates[index])),
            up,
            down,
            biases: biases.as_ref().map(|all| all.each_ref().map(|it| it.slice(index..index + 1))),
        };
        Ok(ups.into_iter().zip(downs).enumerate().map(expert).collect())
    }

    fn take_listed(self, tensors: &mut Tensors, width: usize) -> Built<Stacks> {
        let (layer, hidden) = (tensors.prefix(tensors.scope), self.hidden_width);
        let mut layouts = LISTS.into_iter().flat_map(|list| MATRICES.map(|names| (list, names)));
        let found = layouts
            .find(|(list, [.., down])| tensors.contains(&format!("{layer}{list}.0.{down}.weight")));
        let (list, [gate, up, down]) = found.unwrap_or((LISTS[0], MATRICES[0]));
        let mut take = |matrix: &str, rows, columns| -> Built<Vec<Tensor>> {
            let name = |index| format!("{layer}{list}.{index}.{matrix}.weight");
            (0..self.count).map(|it| Ok(tensors.take(&name(it), Some(rows), columns)?)).collect()
        };
        let gates = has_gate(self.activation).then(|| take(gate, hidden, width)).transpose()?;
        Ok((gates, take(up, hidden, width)?, take(down, width, hidden)?))
    }

    fn take_stacked(self, tensors: &mut Tensors, width: usize) -> Built<Stacks> {
        let hidden = self.hidden_width;
        let is_gated = has_gate(self.activation);
        if is_gated && is_fused(tensors) {
            let fused = self.stack(tensors, FUSED, [2 * hidden, width])?;
            let half = |start| fused.iter().map(|it| it.slice(start..start + hidden)).collect();
            return Ok((Some(half(0)), half(hidden), self.stack(tensors, DOWNS, [width, hidden])?));
        }
        let gates = is_gated.then(|| self.stack(tensors, GATES, [hidden, width])).transpose()?;
        let ups = self.stack(tensors, UPS, [hidden, width])?;
        Ok((gates, ups, self.stack(tensors, DOWNS, [width, hidden])?))
    }

    /// gpt-oss's folders have a column for each output, and those of gate and up alternate.
    fn take_interleaved(self, tensors: &mut Tensors, width: usize) -> Built<Stacks> {
        let hidden = self.hidden_width;
        let mut transposed = |name, shape| -> Built<Vec<Tensor>> {
            self.stack(tensors, name, shape)?.iter().map(|it| Ok(it.transposed()?)).collect()
        };
        let fused = transposed(FUSED, [width, 2 * hidden])?;
        let half = |first| -> Built<Vec<Tensor>> {
            fused.iter().map(|it| Ok(it.every_other_row(first)?)).collect()
        };
        Ok((Some(half(0)?), half(1)?, transposed(DOWNS, [hidden, width])?))
    }

    fn stack(self, tensors: &mut Tensors, name: Name, shape: [usize; 2]) -> Built<Vec<Tensor>> {
        Ok(tensors.stack(&tensors.whole_name(name), self.count, shape)?)
    }

    /// Those of the gates, the up matrices and the down matrices, with a row for each expert.
    fn take_biases(self, tensors: &mut Tensors, width: usize) -> Built<[Tensor; 3]> {
        let (hidden, is_interleaved) = (self.hidden_width, is_interleaved(tensors));
        let mut take = |name, columns| -> Built<Tensor> {
            Ok(tensors.take(&bias_of(&tensors.whole_name(name)), Some(self.count), columns)?)
        };
        let [gates, ups] = if is_interleaved {
            let fused = take(FUSED, 2 * hidden)?;
            let values = fused.to_f32();
            each(|first| {
                let half: Vec<f32> = values[first..].iter().step_by(2).copied().collect();
                Ok(Tensor::from_f32(fused.name(), hidden, &half)?)
            })?
        } else {
            [take(GATES, hidden)?, take(UPS, hidden)?]
        };
        Ok([gates, ups, take(DOWNS, width)?])
    }
}
