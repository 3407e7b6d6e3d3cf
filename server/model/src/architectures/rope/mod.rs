//! Rotary embeddings. Every kind of scaling slows some frequencies down, and may lengthen the
//! vectors that turn. None depends on how long a sequence has grown.

mod from_folder;
mod from_gguf;

use std::f64::consts::TAU;
use std::str::FromStr;

use penstock_backend::{Rope, RopePairs};

use crate::error::{Error, Result, excerpt};
use crate::metadata::Metadata;

pub(super) const DEFAULT_BASE: f32 = 10_000.0;
/// Far above any real head. A damaged size must not decide how much is allocated.
const MAX_HEAD_SIZE: usize = 4096;

/// How a factor stretches the context.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RopeScaling {
    /// The factor is ignored.
    None,
    /// Every pair slows down by it.
    Linear,
    /// Slow pairs slow down by it, fast pairs keep their speed, and those between are blended.
    Yarn,
}

/// What replaces a model's own settings.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RopeOptions {
    pub base: Option<f32>,
    pub scaling: Option<RopeScaling>,
    pub factor: Option<f32>,
    /// The context that the factor multiplies.
    pub original_context: Option<usize>,
    /// How much of their speed `YaRN` leaves the fast pairs, from 0 to 1.
    pub extrapolation: Option<f32>,
    /// Multiplies the magnitude that the scaling calls for.
    pub attention_factor: Option<f32>,
    /// The turns within the original context above which a pair is fast.
    pub beta_fast: Option<f32>,
    /// The turns below which a pair is slow.
    pub beta_slow: Option<f32>,
}

impl RopeOptions {
    /// Whether they ask for anything of a model that has no `RoPE`.
    pub(super) fn alters_rotation(&self) -> bool {
        let scaling = self.scaling.filter(|&it| it != RopeScaling::None);
        let factor = self.factor.filter(|&it| it != 1.0);
        Self { scaling, factor, ..*self } != Self::default()
    }
}

/// All that goes into a [`Rope`].
pub(super) struct RopeConfig {
    pub pairs: RopePairs,
    rotated: usize,
    base: f32,
    scaling: RopeScaling,
    factor: f64,
    original_context: usize,
    /// Whether the context that the model states leaves the factor out of account.
    extends_context: bool,
    yarn: Yarn,
    magnitude: f64,
    /// For each pair, from Llama 3's or `LongRoPE`'s scaling. Empty for none.
    divisors: Vec<f64>,
    /// `LongRoPE`'s divisors for a context no longer than the original.
    short_divisors: Option<Vec<f64>>,
}

struct Yarn {
    extrapolation: Option<f32>,
    beta_fast: f32,
    beta_slow: f32,
    /// Whether the blend starts and ends on whole pairs.
    truncate: bool,
    /// `mscale` and `mscale_all_dim`: how fast the magnitudes of the rotated numbers, and of all
    /// numbers, grow with the factor. 0 is for one that is not stated.
    strengths: [f64; 2],
    /// In place of the one that follows from the factor.
    magnitude: Option<f64>,
}

impl RopeConfig {
    fn new(rotated: usize, base: f32, original_context: usize) -> Self {
        Self {
            pairs: RopePairs::Halves,
            rotated,
            base,
            scaling: RopeScaling::Linear,
            factor: 1.0,
            original_context,
            extends_context: false,
            yarn: Yarn {
                extrapolation: None,
                beta_fast: 32.0,
                beta_slow: 1.0,
                truncate: true,
                strengths: [0.0; 2],
                magnitude: None,
            },
            magnitude: 1.0,
            divisors: Vec::new(),
            short_divisors: None,
        }
    }

    pub fn none() -> Self {
        Self::new(0, DEFAULT_BASE, 0)
    }

    pub fn rotates(&self) -> bool {
        self.rotated > 0
    }

    /// For the same heads, with another base and no scaling.
    pub fn unscaled(&self, base: f32) -> Self {
        Self { pairs: self.pairs, ..Self::new(self.rotated, base, self.original_context) }
    }

    /// For heads in which so many numbers turn.
    pub fn resized(self, metadata: &Metadata, rotated: usize) -> Result<Self> {
        Ok(Self { rotated: checked_size(metadata, rotated)?, ..self })
    }

    pub fn set_yarn_strengths(&mut self, strengths: [f64; 2]) {
        self.yarn.strengths = strengths;
    }

    /// Lets `YaRN`'s blend start and end between two pairs.
    pub fn blend_between_pairs(&mut self) {
        self.yarn.truncate = false;
    }

    pub fn original_context(&self) -> usize {
        self.original_context
    }

    /// What `YaRN` multiplies whole scores by, in the models whose heads it lengthens as a whole.
    pub fn score_factor(&self) -> f32 {
        let magnitude = yarn_magnitude(self.factor(), self.yarn.strengths[1].max(0.0));
        (magnitude * magnitude) as f32
    }

    pub fn apply(&mut self, options: &RopeOptions) {
        self.base = options.base.unwrap_or(self.base);
        self.scaling = options.scaling.unwrap_or(self.scaling);
        if let Some(factor) = options.factor {
            (self.factor, self.extends_context, self.yarn.magnitude) = (factor.into(), true, None);
        }
        self.original_context = options.original_context.unwrap_or(self.original_context);
        self.magnitude *= f64::from(options.attention_factor.unwrap_or(1.0));
        self.yarn.extrapolation = options.extrapolation.or(self.yarn.extrapolation);
        self.yarn.beta_fast = options.beta_fast.unwrap_or(self.yarn.beta_fast);
        self.yarn.beta_slow = options.beta_slow.unwrap_or(self.yarn.beta_slow);
    }

    pub fn rope(&self) -> Rope {
        self.with_divisors(&self.divisors)
    }

    /// The longest context that has a rotation of its own, and that rotation.
    pub fn for_short_context(&self) -> Option<(usize, Rope)> {
        Some((self.original_context, self.with_divisors(self.short_divisors.as_ref()?)))
    }

    /// The context that scaling reaches, or 0 if the model's own figure stands.
    pub fn extended_context(&self) -> usize {
        let reach = (self.original_context as f64 * self.factor()).round().min(u32::MAX.into());
        if self.extends_context { reach as usize } else { 0 }
    }

    fn factor(&self) -> f64 {
        if self.scaling == RopeScaling::None { 1.0 } else { self.factor }
    }

    fn with_divisors(&self, divisors: &[f64]) -> Rope {
        let mut rope = Rope::new(self.pairs, self.rotated, self.base);
        rope.frequencies
            .iter_mut()
            .zip(divisors)
            .for_each(|(frequency, divisor)| *frequency /= divisor);
        let usual = if self.scaling == RopeScaling::Yarn { 1.0 } else { 0.0 };
        let (factor, extrapolation) =
            (self.factor(), f64::from(self.yarn.extrapolation.unwrap_or(usual)));
        rope.magnitude = self.magnitude;
        if extrapolation == 0.0 {
            rope.frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
            return rope;
        }
        let (first, last) = self.blended_pairs();
        for (pair, frequency) in (0..).zip(&mut rope.frequencies) {
            let slowness = (f64::from(pair) - first) / (last - first).max(0.001);
            let kept = extrapolation * (1.0 - slowness.clamp(0.0, 1.0));
            *frequency *= kept + (1.0 - kept) / factor;
        }
        rope.magnitude *= self.yarn.magnitude.unwrap_or_else(|| match self.yarn.strengths {
            [own, all] if own > 0.0 && all > 0.0 => {
                yarn_magnitude(factor, own) / yarn_magnitude(factor, all)
            }
            _ => yarn_magnitude(factor, 1.0),
        });
        rope
    }

    /// The pairs at which `YaRN`'s blend starts and ends.
    fn blended_pairs(&self) -> (f64, f64) {
        let pair_with = |turns: f32| {
            let wavelengths = self.original_context as f64 / (f64::from(turns) * TAU);
            self.rotated as f64 * libm::log(wavelengths) / (2.0 * libm::log(self.base.into()))
        };
        let (mut first, mut last) =
            (pair_with(self.yarn.beta_fast), pair_with(self.yarn.beta_slow));
        if self.yarn.truncate {
            (first, last) = (first.floor(), last.ceil());
        }
        let end = self.rotated as f64 - 1.0;
        (first.max(0.0).min(end), last.min(end))
    }
}

impl FromStr for RopeScaling {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "none" => Ok(Self::None),
            "linear" => Ok(Self::Linear),
            "yarn" => Ok(Self::Yarn),
            _ => Err(format!("expected none, linear or yarn, but got {name:?}")),
        }
    }
}

fn yarn_magnitude(factor: f64, strength: f64) -> f64 {
    0.1 * strength * libm::log(factor.max(1.0)) + 1.0
}

fn checked_size(metadata: &Metadata, rotated: usize) -> Result<usize> {
    if !(2..=MAX_HEAD_SIZE).contains(&rotated) || !rotated.is_multiple_of(2) {
        return Err(metadata.error(format!(
            "RoPE needs an even head size of at most {MAX_HEAD_SIZE}, but it is {rotated}"
        )));
    }
    Ok(rotated)
}

/// One divisor for each pair.
fn checked_divisors(
    metadata: &Metadata,
    name: &str,
    found: &[f32],
    pairs: usize,
) -> Result<Vec<f64>> {
    if found.len() != pairs || !found.iter().all(|divisor| divisor.is_finite() && *divisor > 0.0) {
        return Err(metadata.error(format!("{name} must hold {pairs} numbers above 0")));
    }
    Ok(found.iter().copied().map(f64::from).collect())
}

fn unknown_scaling(metadata: &Metadata, name: &str) -> Error {
    let (name, known) = (excerpt(name), "linear, llama3, longrope, proportional, yarn");
    metadata.error(format!("RoPE scaling {name:?} is not supported (supported: {known})"))
}
