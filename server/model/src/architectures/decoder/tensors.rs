//! Takes a decoder's tensors from its files.

use std::sync::Arc;

use penstock_backend::{DType, Expert, Mixture, Router, Tensor};

use super::{Decoder, Experts};
use crate::error::Result;

#[derive(Clone)]
pub struct Tensors {
    pub embedding: Tensor,
    pub layers: Vec<(AttentionTensors, FeedForwardTensors)>,
    pub output_norm: Tensor,
    /// Absent where the embedding takes its place.
    pub output: Option<Tensor>,
}

#[derive(Clone)]
pub struct AttentionTensors {
    pub norm: Tensor,
    pub inputs: [Tensor; 3],
    pub input_biases: Option<[Tensor; 3]>,
    pub head_norms: Option<[Tensor; 2]>,
    pub output: Tensor,
    pub output_bias: Option<Tensor>,
    pub output_norm: Option<Tensor>,
}

#[derive(Clone)]
pub enum FeedForwardTensors {
    Dense { norm: Tensor, matrices: [Tensor; 3], output_norm: Option<Tensor> },
    Routed { norm: Tensor, router: Tensor, mixture: Mixture },
}

impl Decoder {
    pub(super) fn take_tensors(&mut self) -> Result<Tensors> {
        let (input, output) = (self.names.embedding.clone(), self.names.output.clone());
        // A tied pair is stored under either of its names.
        let is_under_output = self.may_tie_output && !self.has(&input) && self.has(&output);
        let stored = if is_under_output { &output } else { &input };
        let embedding = self.weights.take(&format!("{stored}.weight"), None, self.width)?;
        let layers = (0..self.layers).map(|index| {
            let layer = format!("{}.{index}", self.names.layers);
            Ok((self.take_attention(&layer)?, self.take_feed_forward(&layer)?))
        });
        let layers = layers.collect::<Result<_>>()?;
        let output_norm = self.norm(&self.names.output_norm.clone(), self.width)?;
        let output = self.has(&output).then(|| self.matrix(&output, embedding.rows(), self.width));
        Ok(Tensors { embedding, layers, output_norm, output: output.transpose()? })
    }

    fn take_attention(&mut self, layer: &str) -> Result<AttentionTensors> {
        let (names, width, head_size) = (self.names.layer, self.width, self.head_size);
        let at = |name: &str| format!("{layer}.{name}");
        let rows = [self.heads, self.kv_heads, self.kv_heads].map(|heads| heads * head_size);
        let norm = self.norm(&at(names.attention_norm), width)?;
        let fused = at(names.fused_query_key_value);
        let inputs = if self.has(&fused) {
            let all = rows.into_iter().fold(0, usize::saturating_add);
            unstack(&self.matrix(&fused, all, width)?, rows)
        } else {
            each(|i| self.matrix(&at(names.query_key_value[i]), rows[i], width))?
        };
        let input_biases =
            self.biases.inputs.then(|| each(|i| self.bias(&at(names.query_key_value[i]), rows[i])));
        let head_norms =
            self.norms.heads.then(|| each(|i| self.norm(&at(names.head_norms[i]), head_size)));
        let output_bias = self.biases.output.then(|| self.bias(&at(names.attention_output), width));
        Ok(AttentionTensors {
            norm,
            inputs,
            input_biases: input_biases.transpose()?,
            head_norms: head_norms.transpose()?,
            output: self.matrix(&at(names.attention_output), width, rows[0])?,
            output_bias: output_bias.transpose()?,
            output_norm: self.output_norm(&at(names.surrounding_norms[0]))?,
        })
    }

    fn take_feed_forward(&mut self, layer: &str) -> Result<FeedForwardTensors> {
        let (names, width, hidden) = (self.names.layer, self.width, self.hidden_width);
        let at = |name: &str| format!("{layer}.{name}");
        let norm =
            if self.norms.outputs { names.surrounding_norms[1] } else { names.feed_forward_norm };
        let norm = self.norm(&at(norm), width)?;
        if self.has(&at(names.router)) {
            let Some(shape) = self.experts else {
                return Err(self.weights.error("a mixture of experts is supported only in Qwen3"));
            };
            let Experts { count, used, renormalize, .. } = shape;
            let router = self.matrix(&at(names.router), count, width)?;
            let experts = self.take_experts(layer, shape)?;
            let mixture = Mixture {
                experts,
                activation: self.activation,
                used,
                router: Router::softmax(renormalize),
            };
            return Ok(FeedForwardTensors::Routed { norm, router, mixture });
        }
        let [gate, up] = if self.gate_is_fused {
            unstack(&self.matrix(&at(names.fused_gate_up), 2 * hidden, width)?, [hidden; 2])
        } else {
            each(|i| self.matrix(&at(names.gate_up_down[i]), hidden, width))?
        };
        let down = self.matrix(&at(names.gate_up_down[2]), width, hidden)?;
        let output_norm = self.output_norm(&at(names.surrounding_norms[2]))?;
        Ok(FeedForwardTensors::Dense { norm, matrices: [gate, up, down], output_norm })
    }

    fn take_experts(&mut self, layer: &str, shape: Experts) -> Result<Vec<Expert>> {
        let Experts { count, hidden_width: hidden, .. } = shape;
        let shapes = [[hidden, self.width], [hidden, self.width], [self.width, hidden]];
        let expert = |[gate, up, down]: [Tensor; 3]| Expert::gated(gate, up, down);
        let Some(stacked) = self.names.layer.stacked_gate_up_down else {
            let take = |index| {
                let name = |i: usize| {
                    format!("{layer}.mlp.experts.{index}.{}_proj", ["gate", "up", "down"][i])
                };
                each(|i| self.matrix(&name(i), shapes[i][0], shapes[i][1])).map(expert)
            };
            return (0..count).map(take).collect();
        };
        let stacks: [_; 3] = each(|i| {
            let name = format!("{layer}.{}.weight", stacked[i]);
            self.weights.take_stack(&name, count, shapes[i])
        })?;
        Ok((0..count)
            .map(|index| expert(stacks.each_ref().map(|stack| stack[index].clone())))
            .collect())
    }

    fn has(&self, name: &str) -> bool {
        self.weights.contains(&format!("{name}.weight"))
    }

    fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<Tensor> {
        self.weights.take(&format!("{name}.weight"), Some(rows), columns)
    }

    fn bias(&mut self, name: &str, width: usize) -> Result<Tensor> {
        self.weights.take(&format!("{name}.bias"), Some(1), width)
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<Tensor> {
        let stored = self.matrix(name, 1, width)?;
        if !self.norms.stored_less_one {
            return Ok(stored);
        }
        let bytes: Vec<u8> = stored.to_f32().iter().flat_map(|x| (1.0 + x).to_le_bytes()).collect();
        let tensor = Tensor::new(stored.name(), DType::F32, [1, width], Arc::new(bytes), 0);
        tensor.map_err(|cause| self.weights.error(cause))
    }

    fn output_norm(&mut self, name: &str) -> Result<Option<Tensor>> {
        self.norms.outputs.then(|| self.norm(name, self.width)).transpose()
    }
}

/// `std::array::try_from_fn`, which is not yet stable.
fn each<T, const N: usize>(take: impl FnMut(usize) -> Result<T>) -> Result<[T; N]> {
    let mut items = (0..N).map(take).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(std::array::from_fn(|_| items.next().expect("there are N of them")))
}

/// The matrices whose rows `fused` holds in turn.
fn unstack<const N: usize>(fused: &Tensor, heights: [usize; N]) -> [Tensor; N] {
    let mut end = 0;
    heights.map(|height| {
        end += height;
        fused.slice(end - height..end)
    })
}
