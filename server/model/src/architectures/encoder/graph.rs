//! An encoder's forward pass.

use penstock_backend::graph::{Function, TwoWayAttention};
use penstock_backend::{Activation, Error, Graph, GraphBuilder, Rope, Tensor, Value};

use super::shape::Shape;
use super::tensors::{Linear, Tensors};

pub(super) fn build(
    tensors: Tensors,
    shape: &Shape,
    rope: Rope,
    bias: Option<Tensor>,
) -> Result<Graph, Error> {
    let attention =
        TwoWayAttention { rope, bias, ..TwoWayAttention::new(shape.heads, shape.head_size) };
    let mut graph = GraphBuilder::default();
    let stream = graph.embed(tensors.words);
    let no_types = || Tensor::from_f32("no types", shape.width, &vec![0.0; shape.width]);
    let types = tensors.types.map_or_else(no_types, Ok)?;
    match tensors.positions {
        Some(positions) => graph.add_places(stream, positions, types)?,
        // No such family has a classifier, so there is no second text.
        None => graph.add_bias(stream, types.slice(0..1))?,
    }
    graph.layer_norm(stream, tensors.embedding_norm, shape.epsilon)?;
    for layer in tensors.layers {
        let projected = project(&mut graph, stream, layer.query_key_value)?;
        let attended = graph.attend_both_ways(projected, attention.clone())?;
        project_onto(&mut graph, stream, attended, layer.attention_output)?;
        graph.layer_norm(stream, layer.attention_norm, shape.epsilon)?;

        let hidden = if let Some(gate) = layer.gate {
            graph.gated(stream, Activation::Silu, gate, layer.up.weight)?
        } else {
            let [hidden] = project(&mut graph, stream, [layer.up])?;
            graph.apply(hidden, Function::Gelu)?;
            hidden
        };
        project_onto(&mut graph, stream, hidden, layer.down)?;
        graph.layer_norm(stream, layer.output_norm, shape.epsilon)?;
        graph.end_layer();
    }
    let stream = graph.keep_output_rows(stream)?;
    let mut scores = graph.read_hidden(stream)?;
    if let Some(pooler) = tensors.pooler {
        [scores] = project(&mut graph, scores, [pooler])?;
        graph.apply(scores, Function::Tanh)?;
    }
    if let Some(classifier) = tensors.classifier {
        [scores] = project(&mut graph, scores, [classifier])?;
    }
    graph.finish(scores)
}

fn project<const N: usize>(
    graph: &mut GraphBuilder,
    input: Value,
    layers: [Linear; N],
) -> Result<[Value; N], Error> {
    let outs = graph.project(input, layers.each_ref().map(|layer| layer.weight.clone()))?;
    for (out, layer) in outs.into_iter().zip(layers) {
        layer.bias.map_or(Ok(()), |bias| graph.add_bias(out, bias))?;
    }
    Ok(outs)
}

fn project_onto(
    graph: &mut GraphBuilder,
    residual: Value,
    input: Value,
    Linear { weight, bias }: Linear,
) -> Result<(), Error> {
    graph.project_onto(residual, input, weight)?;
    bias.map_or(Ok(()), |bias| graph.add_bias(residual, bias))
}
