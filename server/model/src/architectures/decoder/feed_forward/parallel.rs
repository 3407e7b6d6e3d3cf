//! Gemma 4's mixture: a dense layer beside routed experts, each with norms of its own.

use penstock_backend::{Tensor, Value};

use super::dense::Dense;
use super::routed::Routed;
use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, Pass, Sum};

const AFTER_DENSE: Name = module(&["post_ffw_norm_1"], &["post_feedforward_layernorm_1"]);
const BEFORE_EXPERTS: Name = module(&["pre_ffw_norm_2"], &["pre_feedforward_layernorm_2"]);
const AFTER_EXPERTS: Name = module(&["post_ffw_norm_2"], &["post_feedforward_layernorm_2"]);
const BEFORE_ROUTER: Name = whole(&["ffn_gate_inp.scale"], &["router.scale"]);
const EXPERT_SCALES: Name = whole(&["ffn_down_exps.scale"], &["router.per_expert_scale"]);

pub struct Parallel {
    pub dense: Dense,
    pub routed: Routed,
}

impl Parallel {
    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let mut dense = Sum(None);
        self.dense.build(pass, input, &mut dense)?;
        let dense = pass.value_of(&mut dense);
        let dense = pass.norm(dense, AFTER_DENSE)?;

        let (stream, width) = (pass.stream, input.width());
        let mut factors = pass.tensors.numbers(BEFORE_ROUTER, width)?;
        for factor in &mut factors {
            *factor /= (width as f32).sqrt();
        }
        let weight = Tensor::from_f32(&pass.tensors.whole_name(BEFORE_ROUTER), width, &factors)?;
        let for_router = pass.graph.rms_norm(stream, weight, pass.epsilon)?;
        let (scores, mut mixture) = self.routed.route(pass, for_router, width)?;
        // A quantized GGUF file may hold these within the experts' own scales.
        if pass.tensors.has(EXPERT_SCALES) || !pass.tensors.is_gguf() {
            let own = pass.tensors.numbers(EXPERT_SCALES, scores.width())?;
            let scales = mixture.router.scales.get_or_insert_with(|| vec![1.0; own.len()]);
            scales.iter_mut().zip(own).for_each(|(scale, own)| *scale *= own);
        }
        let for_experts = pass.norm(stream, BEFORE_EXPERTS)?;
        let mixed = pass.graph.zeros(width);
        pass.graph.mix_onto(mixed, for_experts, scores, mixture)?;
        let mixed = pass.norm(mixed, AFTER_EXPERTS)?;
        pass.add(sum, dense)?;
        pass.add(sum, mixed)
    }
}
