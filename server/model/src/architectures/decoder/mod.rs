//! What the decoder families share. A family reads a [`Decoder`], says which mixer and which
//! feed-forward each [`Layer`] has, and builds it.

mod config;
mod feed_forward;
mod layer;
mod layer_config;
mod layer_ends;
mod mixer;
mod names;
mod pass;
mod pictures;
mod refusals;
mod tensors;
mod windows;

use std::collections::BTreeMap;

use penstock_backend::graph::Function;
use penstock_backend::{Graph, GraphBuilder, Rope, RopePairs, Tensor};

pub(super) use self::config::Config;
pub(super) use self::feed_forward::{Dense, FeedForward, Parallel, Routed, Router};
pub(super) use self::layer::{Layer, Residual};
pub(super) use self::layer_config::LayerConfig;
pub(super) use self::layer_ends::LayerEnds;
pub(super) use self::mixer::{
    Attention, DeltaNet, KeysAndValues, Latent, Mamba, Mixer, ShortConvolution,
};
use self::names::{EMBEDDING, FINAL_NORM, OUTPUT};
pub(crate) use self::names::{interleaves_heads, is_beside_the_text, is_of_tower};
pub(super) use self::pass::Direction;
use self::pass::{Built, Pass};
pub(super) use self::pictures::PictureRows;
pub(crate) use self::pictures::TowerKind;
use self::tensors::{Scope, Tensors};
pub(super) use self::windows::{WindowedLayers, Windows};
use super::heads::is_of_head;
use super::rope::RopeConfig;
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) struct Decoder {
    pub tensors: Tensors,
    pub width: usize,
    /// How many layers there are, those that only draft tokens aside.
    pub depth: usize,
    layers: Vec<Layer>,
    epsilon: f32,
    training_context: usize,
    /// Whether the embedding stands in for an output matrix that is not stored.
    may_tie_output: bool,
    pub direction: Direction,
    pub rope: RopeConfig,
    pub embedding_scale: Option<f32>,
    pub residual: Residual,
    pub layer_ends: Option<LayerEnds>,
    pub logit_scale: Option<f32>,
    pub logit_cap: Option<f32>,
    /// For each tower that it can follow. A fault here leaves text alone.
    pub pictures: Vec<(TowerKind, Result<PictureRows>)>,
}

impl Decoder {
    pub fn read(source: &Source, config: &Config) -> Result<Self> {
        let mut decoder = Self::read_without_rope(source, config)?;
        let (head_size, context) = (config.head_size()?, decoder.training_context);
        decoder.rope = if config.is_gguf() {
            RopeConfig::from_gguf(config, head_size, context, &mut decoder.tensors.weights)?
        } else {
            RopeConfig::from_folder(config, head_size, context)?
        };
        if config.architecture().is_some_and(interleaves_heads) {
            decoder.rope.pairs = RopePairs::Adjacent;
        }
        Ok(decoder)
    }

    /// For a model that has none. Its files still describe one, which need not be valid.
    pub fn read_without_rope(source: &Source, config: &Config) -> Result<Self> {
        let mut tensors = Tensors::new(source.weights()?, config.is_gguf());
        let count = |in_gguf, in_folder| config.count(&config.key(in_gguf, in_folder), None);
        let width = config.width()?;
        let training_context = count("context_length", "max_position_embeddings")?;
        let stated = count("block_count", "num_hidden_layers")?;
        let drafts = config.optional_size("nextn_predict_layers", "num_nextn_predict_layers")?;
        let drafts = drafts.unwrap_or(0);
        // Only GGUF counts them among the layers.
        let depth = if config.is_gguf() { stated.saturating_sub(drafts) } else { stated };
        if depth == 0 {
            return Err(config.error("holds only the layers that draft tokens, and no model"));
        }
        tensors.discard_layers(&(depth..depth + drafts));
        tensors.check_layers(depth)?;

        let epsilon = config.key("attention.layer_norm_rms_epsilon", "rms_norm_eps");
        let is_causal = config.value("attention.causal", "is_causal")?.unwrap_or(true);
        let is_tied = config.get(&config.folder_key("tie_word_embeddings"))?;
        Ok(Self {
            tensors,
            width,
            depth,
            layers: Vec::new(),
            epsilon: config.positive(&epsilon, (!config.is_gguf()).then_some(1e-6))?,
            training_context,
            may_tie_output: is_tied.unwrap_or(config.is_gguf()),
            direction: if is_causal { Direction::Causal } else { Direction::BothWays },
            rope: RopeConfig::none(),
            embedding_scale: None,
            residual: Residual::Plain,
            layer_ends: None,
            logit_scale: None,
            logit_cap: None,
            pictures: Vec::new(),
        })
    }

    /// Describes each layer. The family has then read all that it applies, and the rest is refused.
    pub fn stack(
        mut self,
        config: &Config,
        describe: impl Fn(&LayerConfig) -> Result<Layer>,
    ) -> Result<Self> {
        let layer = |index| describe(&LayerConfig { index, config, tensors: &self.tensors });
        self.layers = (0..self.depth).map(layer).collect::<Result<_>>()?;
        refusals::refuse_unapplied(config)?;
        if self.direction == Direction::Causal {
            refusals::refuse_two_way_classes(config)?;
        } else if !self.mixers().all(Mixer::can_see_both_ways) {
            let feature = "attention to later tokens in this architecture";
            return Err(config.refusal(&config.key("attention.causal", "is_causal"), feature));
        }
        Ok(self)
    }

    fn mixers(&self) -> impl Iterator<Item = &Mixer> {
        self.layers.iter().filter_map(|layer| layer.mixer.as_ref())
    }

    pub fn build(mut self, options: &RopeOptions) -> Result<Network> {
        let rotates = self.rope.rotates() && self.mixers().any(Mixer::takes_models_rope);
        if options.alters_rotation() && !rotates {
            let problem = "has no RoPE, so the --rope and --yarn flags cannot apply to it";
            return Err(self.tensors.weights.error(problem));
        }
        self.rope.apply(options);
        let graph = self.graph(self.rope.rope(), None)?;
        let short = self.rope.for_short_context();
        let short_graph =
            short.map(|(limit, rope)| Ok((limit, self.graph(rope, None)?))).transpose()?;
        let is_plain = short_graph.is_none() && self.direction == Direction::Causal;
        let mut picture_graphs = BTreeMap::new();
        for (kind, rows) in std::mem::take(&mut self.pictures).into_iter().filter(|_| is_plain) {
            picture_graphs.insert(kind, rows.and_then(|it| self.graph(self.rope.rope(), Some(it))));
        }

        let needs_output = self.direction == Direction::Causal;
        let tensors = &mut self.tensors;
        let missing_output =
            (needs_output && !self.may_tie_output && !tensors.has(OUTPUT)).then(|| {
                tensors.weights.error(format!(
                    "tensor {} is missing; without it the model can only embed, with --embedding",
                    tensors.whole_name(OUTPUT)
                ))
            });
        let output = tensors.whole_name(OUTPUT);
        tensors.discard_empty();
        // Old checkpoints store the table of frequencies, which follows from the configuration.
        tensors.weights.discard_if(|name| {
            name == output
                || is_of_head(name)
                || is_beside_the_text(name)
                || name.ends_with("rotary_emb.inv_freq")
        });
        Ok(Network {
            graph,
            short_graph,
            picture_graphs,
            training_context: self.training_context.max(self.rope.extended_context()),
            embedding_width: self.width,
            weights: self.tensors.weights.finish()?,
            missing_output,
        })
    }

    fn graph(&mut self, rope: Rope, pictures: Option<PictureRows>) -> Result<Graph> {
        self.pass(rope, pictures).map_err(|fault| fault.of(self.tensors.weights.path()))
    }

    /// Leaves the tensors' scope at the head.
    fn pass(&mut self, mut rope: Rope, pictures: Option<PictureRows>) -> Built<Graph> {
        let embedding = self.take_embedding()?;
        let mut graph = GraphBuilder::default();
        let stream = graph.embed(embedding.clone());
        self.embedding_scale.into_iter().try_for_each(|factor| graph.scale(stream, factor))?;
        if let Some(pictures) = pictures {
            graph.take_embeddings(stream)?;
            rope.axes = pictures.axes(rope.frequencies.len());
        }
        let mut pass = Pass {
            graph,
            tensors: &mut self.tensors,
            stream,
            epsilon: self.epsilon,
            direction: self.direction,
            rope,
            score_factor: self.rope.score_factor(),
            pictures,
            layer: 0,
            kv_layers: BTreeMap::new(),
        };
        let ends = self.layer_ends;
        let of_layers = ends.map(|it| it.embed(&mut pass, self.depth, embedding.rows()));
        let of_layers = of_layers.transpose()?.flatten();
        for (index, layer) in self.layers.iter().enumerate() {
            (pass.layer, pass.tensors.scope) = (index, Scope::Layer(index));
            layer.build(&mut pass, self.residual)?;
            ends.iter().try_for_each(|it| it.build(&mut pass, of_layers))?;
            pass.graph.end_layer();
        }

        pass.tensors.scope = Scope::Body;
        let stream = pass.graph.keep_output_rows(stream)?;
        let hidden = pass.norm(stream, FINAL_NORM)?;
        let hidden = pass.graph.read_hidden(hidden)?;
        let Pass { mut graph, tensors, .. } = pass;
        tensors.scope = Scope::Head;
        if self.direction != Direction::Causal {
            return Ok(graph.finish(hidden)?);
        }
        let own = tensors.has(OUTPUT).then(|| tensors.matrix(OUTPUT, embedding.rows(), self.width));
        let output = own.transpose()?.unwrap_or(embedding);
        let [logits] = graph.project(hidden, [output])?;
        self.logit_scale.into_iter().try_for_each(|factor| graph.scale(logits, factor))?;
        if let Some(cap) = self.logit_cap {
            graph.apply(logits, Function::SoftCap(cap))?;
        }
        Ok(graph.finish(logits)?)
    }

    /// A tied pair is stored under either of its names.
    fn take_embedding(&mut self) -> Result<Tensor> {
        let tensors = &mut self.tensors;
        tensors.scope = Scope::Head;
        let output = tensors.whole_name(OUTPUT);
        tensors.scope = Scope::Body;
        let is_under_output =
            self.may_tie_output && !tensors.has(EMBEDDING) && tensors.contains(&output);
        let name = if is_under_output { output } else { tensors.whole_name(EMBEDDING) };
        tensors.take(&name, None, self.width)
    }
}
