//! Rotary embeddings as `config.json` describes them.

use std::f64::consts::TAU;

use penstock_backend::Rope;

use super::{
    DEFAULT_BASE, RopeConfig, RopeScaling, checked_divisors, checked_size, unknown_scaling,
};
use crate::error::Result;
use crate::metadata::Metadata;

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

impl RopeConfig {
    pub fn from_folder(config: &Metadata, head_size: usize, context: usize) -> Result<Self> {
        config.refuse_unless("rope_interleaved", &false, "interleaved RoPE in a folder")?;
        // transformers 5 moved everything into `rope_parameters`, by kind of layer if they differ.
        let parameters = config.section("rope_parameters")?;
        let mut values = parameters.values().clone();
        values.extend(parameters.section("full_attention")?.values().clone());
        values.extend(config.section("rope_scaling")?.values().clone());
        let section = config.with(values);

        let part = "partial_rotary_factor";
        let part = section.get::<f64>(part)?.or(config.get(part)?).unwrap_or(1.0);
        let turning = (head_size as f64 * part) as usize;
        let base = config.positive("rope_theta", Some(DEFAULT_BASE))?;
        if section.get("rope_type")? != Some("proportional") {
            let recipe = Self::new(checked_size(config, turning)?, base, context);
            return recipe.with_section(config, &section);
        }
        // The pairs and their speeds are those of a whole head, but the slow ones stand still.
        let base = section.positive("rope_theta", Some(base))?;
        let mut recipe = Self::new(checked_size(config, head_size)?, base, context);
        recipe.factor = section.positive("factor", Some(1.0))?.into();
        let divisor = |pair| if pair < turning / 2 { 1.0 } else { f64::INFINITY };
        recipe.divisors = (0..head_size / 2).map(divisor).collect();
        Ok(recipe)
    }

    /// Adds the base and the scaling that `section` of `config` states.
    pub fn with_section(mut self, config: &Metadata, section: &Metadata) -> Result<Self> {
        self.base = section.positive("rope_theta", Some(self.base))?;
        let context = self.original_context;
        let original = config
            .count(ORIGINAL_CONTEXT, Some(section.count(ORIGINAL_CONTEXT, Some(context))?))?;
        let implied_factor = context as f32 / original as f32;
        let strength = |key| section.get::<f64>(key).map(Option::unwrap_or_default);
        self.yarn.strengths = [strength("mscale")?, strength("mscale_all_dim")?];
        match section.get("rope_type")?.or(section.get("type")?) {
            None if section.values().contains_key("factor") => {
                return Err(config.error("RoPE scaling has a factor, but no rope_type"));
            }
            None | Some("default") => {}
            Some("linear") => self.factor = section.positive("factor", None)?.into(),
            Some("llama3") => self.divisors = self.llama3_divisors(section, original)?,
            // The first releases of Phi-3 had two other names for it.
            Some("longrope" | "su" | "yarn") if section.values().contains_key("long_factor") => {
                self.original_context = original;
                self.read_longrope(section, implied_factor)?;
            }
            Some("longrope" | "su") => return Err(config.error("long_factor is missing")),
            Some("yarn") => {
                self.original_context = original;
                self.read_yarn(section, implied_factor)?;
            }
            Some(other) => return Err(unknown_scaling(config, other)),
        }
        Ok(self)
    }

    /// Pairs that turn few times within the original context slow down by the whole factor, pairs
    /// that turn many times keep their speed, and those between are blended.
    fn llama3_divisors(&self, section: &Metadata, original_context: usize) -> Result<Vec<f64>> {
        let number = |key| section.positive(key, None).map(f64::from);
        let factor = number("factor")?;
        let (few, many) = (number("low_freq_factor")?, number("high_freq_factor")?);
        if few >= many {
            return Err(section.error("low_freq_factor must be below high_freq_factor"));
        }
        let divisor = |frequency: f64| {
            let turns = original_context as f64 * frequency / TAU;
            let kept = ((turns - few) / (many - few)).clamp(0.0, 1.0);
            1.0 / (kept + (1.0 - kept) / factor)
        };
        Ok(Rope::new(self.pairs, self.rotated, self.base)
            .frequencies
            .into_iter()
            .map(divisor)
            .collect())
    }

    fn read_longrope(&mut self, section: &Metadata, implied_factor: f32) -> Result<()> {
        let pairs = self.rotated / 2;
        let divisors =
            |key| checked_divisors(section, key, &section.require::<Vec<f32>>(key)?, pairs);
        (self.divisors, self.short_divisors) =
            (divisors("long_factor")?, Some(divisors("short_factor")?));
        let factor = f64::from(section.positive("factor", Some(implied_factor))?).max(1.0);
        let usual = (1.0 + libm::log(factor) / libm::log(self.original_context as f64)).sqrt();
        self.magnitude = section.positive("attention_factor", Some(usual as f32))?.into();
        Ok(())
    }

    fn read_yarn(&mut self, section: &Metadata, implied_factor: f32) -> Result<()> {
        (self.scaling, self.extends_context) = (RopeScaling::Yarn, true);
        self.factor = section.positive("factor", Some(implied_factor))?.into();
        self.yarn.beta_fast = section.positive("beta_fast", Some(self.yarn.beta_fast))?;
        self.yarn.beta_slow = section.positive("beta_slow", Some(self.yarn.beta_slow))?;
        self.yarn.truncate = section.get("truncate")?.unwrap_or(true);
        self.yarn.magnitude = section.get("attention_factor")?;
        Ok(())
    }
}
