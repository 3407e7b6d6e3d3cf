//! How a token picks its experts.

use penstock_backend::Value;
use penstock_backend::graph::{self, ExpertGroups, Scoring};

use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, Pass};
use crate::error::Result;

const MATRIX: Name = module(
    &["ffn_gate_inp"],
    &[
        "mlp.gate",
        "mlp.router",
        "mixer.gate",
        "feed_forward.gate",
        "block_sparse_moe.gate",
        "block_sparse_moe.router.layer",
        "block_sparse_moe.router",
        "router.proj",
    ],
);
const RANK_BIASES: Name = whole(
    &["exp_probs_b.bias", "exp_probs_b"],
    &[
        "mlp.gate.e_score_correction_bias",
        "mixer.gate.e_score_correction_bias",
        "feed_forward.expert_bias",
    ],
);
/// The values of a GGUF file's `expert_gating_func`.
const SOFTMAX: u32 = 1;
const SIGMOID: u32 = 2;

#[derive(Clone, Copy)]
pub struct Router {
    rule: Rule,
    renormalize: bool,
    scale: Option<f32>,
}

#[derive(Clone, Copy)]
enum Rule {
    Softmax,
    Sigmoid { is_biased: bool, groups: Option<ExpertGroups> },
}

impl Router {
    /// With the next, tensors whose presence tells a layer's kind.
    pub const MATRIX: Name = MATRIX;
    pub const RANK_BIASES: Name = RANK_BIASES;

    /// `renormalize` is the family's way, which only a GGUF file can override.
    pub fn softmax(layer: &LayerConfig, renormalize: bool) -> Result<Self> {
        let usual = Self { rule: Rule::Softmax, renormalize, scale: None };
        if layer.is_gguf() {
            return usual.as_stated(layer);
        }
        layer.refuse_unless("norm_topk_prob", &renormalize, "this weighing of the experts")?;
        Ok(usual)
    }

    /// `DeepSeek`'s. `renormalize` is for files that do not say.
    pub fn sigmoid(layer: &LayerConfig, is_biased: bool, renormalize: bool) -> Result<Self> {
        layer.refuse_other("scoring_func", &["sigmoid"], "this way to score experts")?;
        layer.refuse_other("topk_method", &["noaux_tc"], "this way to pick experts")?;
        let is_biased = layer.has(RANK_BIASES, is_biased);
        let rule = Rule::Sigmoid { is_biased, groups: None };
        Self { rule, renormalize, scale: None }.as_stated(layer)
    }

    fn as_stated(self, layer: &LayerConfig) -> Result<Self> {
        let count = layer.optional_size("expert_group_count", "n_group")?.unwrap_or(1);
        let used = layer.optional_size("expert_group_used_count", "topk_group")?.unwrap_or(count);
        let groups = (count > 1 && used != count).then_some(ExpertGroups { count, used });
        let function = layer.gguf_key("expert_gating_func");
        let rule = match (layer.get(&function)?.filter(|it: &u32| *it != 0), self.rule) {
            (Some(SOFTMAX), _) | (None, Rule::Softmax) if groups.is_some() => {
                let key = layer.gguf_key("expert_group_count");
                return Err(layer.refusal(&key, "a softmax over groups of experts"));
            }
            (Some(SOFTMAX), _) | (None, Rule::Softmax) => Rule::Softmax,
            (None, Rule::Sigmoid { is_biased, .. }) => Rule::Sigmoid { is_biased, groups },
            (Some(SIGMOID), _) => Rule::Sigmoid { is_biased: layer.stores(RANK_BIASES), groups },
            _ => return Err(layer.refusal(&function, "this way to score experts")),
        };
        let renormalize = layer.value("expert_weights_norm", "norm_topk_prob")?;
        let scale = layer.factor("expert_weights_scale", "routed_scaling_factor")?;
        Ok(Self {
            rule,
            renormalize: renormalize.unwrap_or(self.renormalize),
            scale: scale.filter(|scale| *scale != 1.0),
        })
    }

    /// The scores of `count` experts, and what to make of them.
    pub(super) fn build(
        self,
        pass: &mut Pass,
        input: Value,
        count: usize,
        has_bias: bool,
    ) -> Built<(Value, graph::Router)> {
        let scores = pass.product(input, MATRIX, count, has_bias)?;
        let scoring = match self.rule {
            Rule::Softmax => Scoring::Softmax,
            Rule::Sigmoid { is_biased, groups } => {
                let biases = is_biased.then(|| pass.tensors.numbers(RANK_BIASES, count));
                let biases = biases.transpose()?.unwrap_or_else(|| vec![0.0; count]);
                // A folder may keep those that it has switched off.
                pass.tensors.discard(RANK_BIASES);
                Scoring::Sigmoid { biases, groups }
            }
        };
        let scales = self.scale.map(|scale| vec![scale; count]);
        Ok((scores, graph::Router { scoring, renormalize: self.renormalize, scales }))
    }
}
