//! A mixture of experts, of which each token uses a few, and perhaps one that all share.

use penstock_backend::{Activation, Mixture, Value};

use super::dense::Dense;
use super::experts::Experts;
use super::router::Router;
use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module};
use crate::architectures::decoder::pass::{Built, Pass, Sum};
use crate::error::Result;

const SHARED_WEIGHT: Name = module(&["ffn_gate_inp_shexp"], &["mlp.shared_expert_gate"]);
const TO_LATENT: Name = module(&["ffn_latent_down"], &["mixer.fc1_latent_proj"]);
const FROM_LATENT: Name = module(&["ffn_latent_up"], &["mixer.fc2_latent_proj"]);
/// What folders call the count of experts. transformers takes each in place of the later ones.
const COUNTS: [&str; 3] = ["num_local_experts", "n_routed_experts", "num_experts"];

#[derive(Clone, Copy)]
pub struct Routed {
    pub experts: Experts,
    pub used: usize,
    pub router: Router,
    pub shared: Option<Dense>,
    /// Whether a token gives the shared expert a weight of its own.
    pub weighs_shared: bool,
    /// A narrower space that the routed experts work in.
    pub latent_width: Option<usize>,
}

impl Routed {
    /// With no shared expert.
    pub fn read(layer: &LayerConfig, router: Router) -> Result<Self> {
        Self::read_with(layer, router, layer.activation("hidden_act")?)
    }

    pub fn read_with(layer: &LayerConfig, router: Router, activation: Activation) -> Result<Self> {
        let count = COUNTS.into_iter().find(|key| layer.states(key)).unwrap_or(COUNTS[0]);
        let (in_gguf, in_folder) = ("expert_feed_forward_length", "moe_intermediate_size");
        let hidden_width = if layer.states(&layer.key(in_gguf, in_folder)) {
            layer.own_size(in_gguf, in_folder)?
        } else {
            layer.own_size("feed_forward_length", "intermediate_size")?
        };
        let count = layer.count(&layer.key("expert_count", count), None)?;
        Ok(Self {
            experts: Experts { count, hidden_width, activation, has_biases: false },
            used: layer.own_size("expert_used_count", "num_experts_per_tok")?,
            router,
            shared: None,
            weighs_shared: false,
            latent_width: None,
        })
    }

    /// With a shared expert of `hidden_width`, if that is given.
    pub fn sharing(self, hidden_width: Option<usize>) -> Self {
        let shared = hidden_width.map(|width| Dense::new(width, self.experts.activation));
        Self { shared, ..self }
    }

    /// With the shared experts that the model counts, which run as one wide one.
    pub fn sharing_counted(self, layer: &LayerConfig) -> Result<Self> {
        let count = layer.optional_size("expert_shared_count", "n_shared_experts")?;
        Ok(self.sharing(count.map(|count| count * self.experts.hidden_width)))
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        if let Some(width) = self.latent_width {
            let (scores, mixture) = self.route(pass, input, width)?;
            let latent = pass.product(input, TO_LATENT, width, false)?;
            let mixed = pass.graph.zeros(width);
            pass.graph.mix_onto(mixed, latent, scores, mixture)?;
            pass.add_product(sum, mixed, FROM_LATENT, false)?;
        } else {
            let (scores, mixture) = self.route(pass, input, input.width())?;
            let onto = pass.value_of(sum);
            pass.graph.mix_onto(onto, input, scores, mixture)?;
        }
        let Some(shared) = self.shared else { return Ok(()) };
        if !self.weighs_shared {
            return shared.build_shared(pass, input, sum);
        }
        let mut own = Sum(None);
        shared.build_shared(pass, input, &mut own)?;
        let output = pass.value_of(&mut own);
        let score = pass.product(input, SHARED_WEIGHT, 1, false)?;
        pass.graph.weigh(output, score)?;
        pass.add(sum, output)
    }

    /// The scores that `input` gives, and experts for a space of `width`.
    pub(super) fn route(
        &self,
        pass: &mut Pass,
        input: Value,
        width: usize,
    ) -> Built<(Value, Mixture)> {
        let Experts { count, activation, has_biases, .. } = self.experts;
        let (scores, router) = self.router.build(pass, input, count, has_biases)?;
        let experts = self.experts.take(pass.tensors, width)?;
        Ok((scores, Mixture { experts, activation, used: self.used, router }))
    }
}
