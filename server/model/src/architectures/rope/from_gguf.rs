//! Rotary embeddings as a GGUF file describes them.

use super::{
    DEFAULT_BASE, RopeConfig, RopeScaling, checked_divisors, checked_size, unknown_scaling,
};
use crate::architectures::decoder::Config;
use crate::error::Result;
use crate::weights::Weights;

impl RopeConfig {
    pub fn from_gguf(
        config: &Config,
        head_size: usize,
        context: usize,
        weights: &mut Weights,
    ) -> Result<Self> {
        let key = |name| config.gguf_key(&format!("rope.{name}"));
        // Writers store 0 for a number that they do not have.
        let stated = |name| -> Result<Option<f32>> {
            let is_stated = config.get::<f32>(&key(name))?.is_some_and(|number| number != 0.0);
            is_stated.then(|| config.positive(&key(name), None)).transpose()
        };
        let rotated =
            checked_size(config, config.count(&key("dimension_count"), Some(head_size))?)?;
        let base = config.positive(&key("freq_base"), Some(DEFAULT_BASE))?;
        let original =
            config.get::<u32>(&key("scaling.original_context_length"))?.filter(|&n| n > 0);
        let mut recipe = Self::new(rotated, base, original.map_or(context, |n| n as usize));

        recipe.scaling = match config.get(&key("scaling.type"))? {
            None | Some("longrope") => RopeScaling::Linear,
            Some(name) => name.parse().map_err(|_| unknown_scaling(config, name))?,
        };
        recipe.extends_context = recipe.scaling == RopeScaling::Yarn && original.is_some();
        // The second key is the older.
        recipe.factor = stated("scaling.factor")?.or(stated("scale_linear")?).unwrap_or(1.0).into();
        recipe.magnitude = stated("scaling.attn_factor")?.unwrap_or(1.0).into();
        recipe.yarn.magnitude = stated("scaling.yarn_attn_factor")?.map(f64::from);
        recipe.yarn.extrapolation =
            config.get(&key("scaling.yarn_ext_factor"))?.filter(|x: &f32| *x >= 0.0);
        recipe.yarn.beta_fast = stated("scaling.yarn_beta_fast")?.unwrap_or(recipe.yarn.beta_fast);
        recipe.yarn.beta_slow = stated("scaling.yarn_beta_slow")?.unwrap_or(recipe.yarn.beta_slow);

        let [has_plain, has_long] = [DIVISORS, LONG_DIVISORS].map(|name| weights.contains(name));
        let mut divisors = |name| {
            let found = weights.take(name, Some(1), rotated / 2)?.to_f32();
            checked_divisors(config, name, &found, rotated / 2)
        };
        if has_plain {
            recipe.divisors = divisors(DIVISORS)?;
        } else if has_long {
            recipe.divisors = divisors(LONG_DIVISORS)?;
            recipe.short_divisors = Some(divisors(SHORT_DIVISORS)?);
        }
        Ok(recipe)
    }
}

/// Llama 3's scaling.
const DIVISORS: &str = "rope_freqs.weight";
const LONG_DIVISORS: &str = "rope_factors_long.weight";
const SHORT_DIVISORS: &str = "rope_factors_short.weight";
