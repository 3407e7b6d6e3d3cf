//! A decoder's forward pass.

use penstock_backend::{Attention, Error, Graph, GraphBuilder, Rope, Tensor, Value};

use super::Decoder;
use super::tensors::{AttentionTensors, FeedForwardTensors, Tensors};

/// A graph in the making, and the residual stream that each half of a layer adds to.
struct Pass<'a> {
    decoder: &'a Decoder,
    graph: GraphBuilder,
    stream: Value,
}

impl Decoder {
    pub(super) fn graph(&self, tensors: Tensors, rope: &Rope) -> Result<Graph, Error> {
        let mut graph = GraphBuilder::default();
        let stream = graph.embed(tensors.embedding.clone());
        if let Some(factor) = self.embedding_scale {
            graph.scale(stream, factor)?;
        }
        let mut pass = Pass { decoder: self, graph, stream };
        for (index, (attention, feed_forward)) in tensors.layers.into_iter().enumerate() {
            pass.attend(attention, self.attention(index, rope))?;
            pass.feed_forward(feed_forward)?;
            pass.graph.end_layer();
        }
        let stream = pass.graph.keep_output_rows(stream)?;
        let input = pass.norm(stream, tensors.output_norm)?;
        let input = pass.graph.read_hidden(input)?;
        let [logits] = pass.graph.project(input, [tensors.output.unwrap_or(tensors.embedding)])?;
        pass.graph.finish(logits)
    }
}

impl Pass<'_> {
    fn attend(&mut self, tensors: AttentionTensors, shape: Attention) -> Result<(), Error> {
        let input = self.norm(self.stream, tensors.norm)?;
        let mut projected = self.graph.project(input, tensors.inputs)?;
        for (value, bias) in projected.into_iter().zip(tensors.input_biases.into_iter().flatten()) {
            self.graph.add_bias(value, bias)?;
        }
        for (value, norm) in projected.iter_mut().zip(tensors.head_norms.into_iter().flatten()) {
            *value = self.graph.rms_norm_heads(*value, norm, self.decoder.epsilon)?;
        }
        let attended = self.graph.attend(projected, shape)?;
        self.add_to_stream(attended, tensors.output, tensors.output_bias, tensors.output_norm)
    }

    fn feed_forward(&mut self, tensors: FeedForwardTensors) -> Result<(), Error> {
        match tensors {
            FeedForwardTensors::Dense { norm, matrices: [gate, up, down], output_norm } => {
                let input = self.norm(self.stream, norm)?;
                let hidden = self.graph.gated(input, self.decoder.activation, gate, up)?;
                self.add_to_stream(hidden, down, None, output_norm)
            }
            FeedForwardTensors::Routed { norm, router, mixture } => {
                let input = self.norm(self.stream, norm)?;
                let [scores] = self.graph.project(input, [router])?;
                self.graph.mix_onto(self.stream, input, scores, mixture)
            }
        }
    }

    fn add_to_stream(
        &mut self,
        input: Value,
        weight: Tensor,
        bias: Option<Tensor>,
        norm: Option<Tensor>,
    ) -> Result<(), Error> {
        if bias.is_none() && norm.is_none() {
            return self.graph.project_onto(self.stream, input, weight);
        }
        let [mut output] = self.graph.project(input, [weight])?;
        if let Some(bias) = bias {
            self.graph.add_bias(output, bias)?;
        }
        if let Some(norm) = norm {
            output = self.norm(output, norm)?;
        }
        self.graph.add_onto(self.stream, output)
    }

    fn norm(&mut self, input: Value, weight: Tensor) -> Result<Value, Error> {
        self.graph.rms_norm(input, weight, self.decoder.epsilon)
    }
}
