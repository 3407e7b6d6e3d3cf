//! BERT: an encoder of post-normalized blocks, with learnt positions, and perhaps a classifier.

use penstock_backend::graph::{Function, TwoWayAttention};
use penstock_backend::{Graph, GraphBuilder, Tensor, Value};
use serde_json::Map;

use super::heads::is_of_head;
use super::{Network, RopeOptions, RopeScaling};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::source::Source;
use crate::weights::Weights;

pub(super) fn load(source: &Source, rope: &RopeOptions) -> Result<Network> {
    let (mut weights, shape, names) = match source {
        Source::Gguf(gguf) => (gguf.weights()?, Shape::from_gguf(&gguf.metadata)?, &GGUF_NAMES),
        Source::Folder(folder) => {
            (folder.weights()?, Shape::from_config(&folder.config)?, &FOLDER_NAMES)
        }
    };
    let (scaling, factor) =
        (rope.scaling.filter(|&it| it != RopeScaling::None), rope.factor.filter(|&it| it != 1.0));
    if (RopeOptions { scaling, factor, ..*rope }) != RopeOptions::default() {
        return Err(weights.error("BERT has no RoPE; leave out the --rope-* and --yarn-* flags"));
    }
    // A checkpoint with a head keeps the encoder under this name.
    let is_nested = weights.entries().any(|(name, _)| name.starts_with("bert."));
    let root = if is_nested { "bert." } else { "" };
    if let Source::Folder(_) = source {
        weights.rename(|name| current_name(name, root));
    }
    let bert = Bert::take(&mut Parts { weights: &mut weights, root }, &shape, names)?;
    weights.discard_if(|name| is_of_head(name) || name.starts_with("lm_head."));
    let training_context = bert.positions.rows();
    Ok(Network {
        graph: bert.graph(&shape).map_err(|cause| weights.error(cause))?,
        short_graph: None,
        missing_output: None,
        weights: weights.finish()?,
        training_context,
        embedding_width: shape.width,
    })
}

/// Norms once had TensorFlow's names, and a tied pair may be stored under its output's name.
fn current_name(name: &str, root: &str) -> Option<String> {
    match name.rsplit_once('.')? {
        (norm, "gamma") => Some(format!("{norm}.weight")),
        (norm, "beta") => Some(format!("{norm}.bias")),
        ("cls.predictions.decoder", "weight") => {
            Some(format!("{root}{}.weight", FOLDER_NAMES.words))
        }
        _ => None,
    }
}

/// A weight and its bias.
type Affine = [Tensor; 2];

struct Bert {
    words: Tensor,
    positions: Tensor,
    types: Tensor,
    embedding_norm: Affine,
    layers: Vec<Layer>,
    /// Comes before the classifier, with `tanh` after it.
    pooler: Option<Affine>,
    classifier: Option<Affine>,
}

struct Layer {
    query_key_value: [Affine; 3],
    attention_output: Affine,
    attention_norm: Affine,
    up: Affine,
    down: Affine,
    output_norm: Affine,
}

impl Bert {
    fn graph(self, shape: &Shape) -> Result<Graph, penstock_backend::Error> {
        let mut graph = GraphBuilder::default();
        let stream = graph.embed(self.words);
        graph.add_places(stream, self.positions, self.types)?;
        graph.layer_norm(stream, self.embedding_norm, shape.epsilon)?;
        for layer in self.layers {
            let projected = project(&mut graph, stream, layer.query_key_value)?;
            let attended = graph.attend_both_ways(
                projected,
                TwoWayAttention::new(shape.heads, shape.width / shape.heads),
            )?;
            project_onto(&mut graph, stream, attended, layer.attention_output)?;
            graph.layer_norm(stream, layer.attention_norm, shape.epsilon)?;

            let [hidden] = project(&mut graph, stream, [layer.up])?;
            graph.apply(hidden, Function::Gelu)?;
            project_onto(&mut graph, stream, hidden, layer.down)?;
            graph.layer_norm(stream, layer.output_norm, shape.epsilon)?;
            graph.end_layer();
        }
        let stream = graph.keep_output_rows(stream)?;
        let mut scores = graph.read_hidden(stream)?;
        if let Some(pooler) = self.pooler {
            [scores] = project(&mut graph, scores, [pooler])?;
            graph.apply(scores, Function::Tanh)?;
        }
        if let Some(classifier) = self.classifier {
            [scores] = project(&mut graph, scores, [classifier])?;
        }
        graph.finish(scores)
    }

    fn take(parts: &mut Parts, shape: &Shape, names: &Names) -> Result<Self> {
        let width = shape.width;
        // Old checkpoints store the positions, which count from 0, and the types, which are 0.
        for list in ["position_ids", "token_type_ids"] {
            parts.weights.discard(&format!("{}embeddings.{list}", parts.root));
        }
        let layers = (0..shape.layers).map(|index| Layer::take(parts, shape, names, index));
        let layers = layers.collect::<Result<_>>()?;
        let pooler = parts.optional(names.pooler, width)?;
        let classifier =
            Parts { weights: parts.weights, root: "" }.optional(names.classifier, width)?;
        Ok(Self {
            words: parts.weight(names.words, None, width)?,
            positions: parts.weight(names.positions, None, width)?,
            types: parts.weight(names.types, None, width)?,
            embedding_norm: parts.norm(names.embedding_norm, width)?,
            layers,
            // An embedding model has a pooler too, and never uses it.
            pooler: pooler.filter(|_| classifier.is_some()),
            classifier,
        })
    }
}

impl Layer {
    fn take(parts: &mut Parts, shape: &Shape, names: &Names, index: usize) -> Result<Self> {
        let Shape { width, hidden_width, .. } = *shape;
        let name = |part: &str| format!("{}.{index}.{part}", names.layers);
        let mut square = |part| parts.linear(&name(part), Some(width), width);
        Ok(Self {
            query_key_value: [square(names.query)?, square(names.key)?, square(names.value)?],
            attention_output: square(names.attention_output)?,
            attention_norm: parts.norm(&name(names.attention_norm), width)?,
            up: parts.linear(&name(names.up), Some(hidden_width), width)?,
            down: parts.linear(&name(names.down), Some(width), hidden_width)?,
            output_norm: parts.norm(&name(names.output_norm), width)?,
        })
    }
}

fn project<const N: usize>(
    graph: &mut GraphBuilder,
    input: Value,
    layers: [Affine; N],
) -> Result<[Value; N], penstock_backend::Error> {
    let outs = graph.project(input, layers.each_ref().map(|[weight, _]| weight.clone()))?;
    outs.into_iter().zip(layers).try_for_each(|(out, [_, bias])| graph.add_bias(out, bias))?;
    Ok(outs)
}

fn project_onto(
    graph: &mut GraphBuilder,
    residual: Value,
    input: Value,
    [weight, bias]: Affine,
) -> Result<(), penstock_backend::Error> {
    graph.project_onto(residual, input, weight)?;
    graph.add_bias(residual, bias)
}

/// The tensors whose names start with `root`.
struct Parts<'a> {
    weights: &'a mut Weights,
    root: &'static str,
}

impl Parts<'_> {
    fn weight(&mut self, name: &str, rows: Option<usize>, columns: usize) -> Result<Tensor> {
        self.weights.take(&format!("{}{name}.weight", self.root), rows, columns)
    }

    fn bias(&mut self, name: &str, width: usize) -> Result<Tensor> {
        self.weights.take(&format!("{}{name}.bias", self.root), Some(1), width)
    }

    fn linear(&mut self, name: &str, rows: Option<usize>, columns: usize) -> Result<Affine> {
        let weight = self.weight(name, rows, columns)?;
        let bias = self.bias(name, weight.rows())?;
        Ok([weight, bias])
    }

    fn optional(&mut self, name: &str, columns: usize) -> Result<Option<Affine>> {
        let is_stored = self.weights.contains(&format!("{}{name}.weight", self.root));
        is_stored.then(|| self.linear(name, None, columns)).transpose()
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<Affine> {
        Ok([self.weight(name, Some(1), width)?, self.bias(name, width)?])
    }
}

struct Shape {
    layers: usize,
    width: usize,
    hidden_width: usize,
    heads: usize,
    epsilon: f32,
}

impl Shape {
    fn from_gguf(metadata: &Metadata) -> Result<Self> {
        metadata.refuse_unless("bert.attention.causal", &false, "a causal BERT")?;
        Ok(Self {
            layers: metadata.count("bert.block_count", None)?,
            width: metadata.count("bert.embedding_length", None)?,
            hidden_width: metadata.count("bert.feed_forward_length", None)?,
            heads: metadata.count("bert.attention.head_count", None)?,
            epsilon: metadata.positive("bert.attention.layer_norm_epsilon", None)?,
        })
    }

    fn from_config(config: &Metadata) -> Result<Self> {
        config.refuse_unless("is_decoder", &false, "a causal BERT")?;
        config.refuse_unless("is_causal", &false, "a causal BERT")?;
        config.refuse_unless("per_layer_config", &Map::new(), "a setting for one layer")?;
        config.refuse_unless("hidden_act", &"gelu".to_owned(), "an activation other than gelu")?;
        let relative = "an embedding of relative positions";
        config.refuse_unless("position_embedding_type", &"absolute".to_owned(), relative)?;
        Ok(Self {
            layers: config.count("num_hidden_layers", None)?,
            width: config.count("hidden_size", None)?,
            hidden_width: config.count("intermediate_size", None)?,
            heads: config.count("num_attention_heads", None)?,
            epsilon: config.positive("layer_norm_eps", Some(1e-12))?,
        })
    }
}

/// What a format calls each part. A layer's are `{layers}.{index}.{name}`.
struct Names {
    words: &'static str,
    positions: &'static str,
    types: &'static str,
    embedding_norm: &'static str,
    pooler: &'static str,
    classifier: &'static str,
    layers: &'static str,
    query: &'static str,
    key: &'static str,
    value: &'static str,
    attention_output: &'static str,
    attention_norm: &'static str,
    up: &'static str,
    down: &'static str,
    output_norm: &'static str,
}

const GGUF_NAMES: Names = Names {
    words: "token_embd",
    positions: "position_embd",
    types: "token_types",
    embedding_norm: "token_embd_norm",
    pooler: "cls",
    classifier: "cls.output",
    layers: "blk",
    query: "attn_q",
    key: "attn_k",
    value: "attn_v",
    attention_output: "attn_output",
    attention_norm: "attn_output_norm",
    up: "ffn_up",
    down: "ffn_down",
    output_norm: "layer_output_norm",
};

const FOLDER_NAMES: Names = Names {
    words: "embeddings.word_embeddings",
    positions: "embeddings.position_embeddings",
    types: "embeddings.token_type_embeddings",
    embedding_norm: "embeddings.LayerNorm",
    pooler: "pooler.dense",
    classifier: "classifier",
    layers: "encoder.layer",
    query: "attention.self.query",
    key: "attention.self.key",
    value: "attention.self.value",
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    output_norm: "output.LayerNorm",
};
