//! What BERT and its relatives share: post-normalized blocks, and perhaps a classifier. A family
//! reads an [`Encoder`], changes what it must, and builds it.

mod graph;
mod names;
mod shape;
mod tensors;

use std::collections::BTreeMap;

use penstock_backend::{Rope, Tensor};

pub(super) use self::names::{BERT_NAMES, GGUF_NAMES, Names, Projections};
pub(super) use self::shape::Shape;
use self::tensors::{Parts, Tensors};
use super::heads::is_of_head;
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;
use crate::weights::Weights;

pub(super) struct Encoder {
    pub weights: Weights,
    /// What the names of its tensors start with.
    pub root: &'static str,
    names: &'static Names,
    shape: Shape,
    /// The row of the table of positions that the first token takes.
    pub first_position: usize,
    /// A rotation, and the longest sequence that it is for.
    pub rope: Option<(Rope, usize)>,
    /// For the scores of every layer's attention.
    pub relative_bias: Option<Tensor>,
}

impl Encoder {
    /// A folder with a head keeps the encoder's tensors under `root`.
    pub fn read(
        source: &Source,
        shape: Shape,
        names: &'static Names,
        root: &'static str,
    ) -> Result<Self> {
        let mut weights = match source {
            Source::Gguf(gguf) => gguf.weights()?,
            Source::Folder(folder) => folder.weights()?,
        };
        let is_nested = weights.entries().any(|(name, _)| name.starts_with(root));
        let root = if is_nested { root } else { "" };
        if let Source::Folder(_) = source {
            weights.rename(|name| current_name(name, root));
        }
        Ok(Self { weights, root, names, shape, first_position: 0, rope: None, relative_bias: None })
    }

    pub fn build(self, options: &RopeOptions) -> Result<Network> {
        let Self { mut weights, root, names, shape, .. } = self;
        if self.rope.is_none() && options.alters_rotation() {
            let problem = "this model has no RoPE; leave out the --rope-* and --yarn-* flags";
            return Err(weights.error(problem));
        }
        let mut parts = Parts { weights: &mut weights, root, has_biases: names.has_biases };
        let tensors = Tensors::take(&mut parts, &shape, names, self.first_position)?;
        // An embedding model has a pooler too, and never uses it.
        let pooler = format!("{root}pooler.");
        weights.discard_if(|name| {
            is_of_head(name) || name.starts_with("lm_head.") || name.starts_with(&pooler)
        });
        let (rope, context) = self.rope.unwrap_or((Rope::none(), 0));
        let training_context = tensors.positions.as_ref().map_or(context, Tensor::rows);
        let graph = graph::build(tensors, &shape, rope, self.relative_bias);
        Ok(Network {
            graph: graph.map_err(|cause| weights.error(cause))?,
            short_graph: None,
            picture_graphs: BTreeMap::new(),
            missing_output: None,
            weights: weights.finish()?,
            training_context,
            embedding_width: shape.width,
        })
    }
}

/// Norms once had TensorFlow's names, and a tied pair may be stored under its output's name.
fn current_name(name: &str, root: &str) -> Option<String> {
    match name.rsplit_once('.')? {
        (norm, "gamma") => Some(format!("{norm}.weight")),
        (norm, "beta") => Some(format!("{norm}.bias")),
        ("cls.predictions.decoder" | "lm_head.decoder", "weight") => {
            Some(format!("{root}{}.weight", BERT_NAMES.words))
        }
        _ => None,
    }
}
