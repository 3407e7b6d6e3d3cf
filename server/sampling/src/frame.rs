//! A sampler's whole state, as data that another process can carry on from.

use std::sync::Arc;

use penstock_policy::Settings;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::selector::Selector;
use crate::{CompiledSettings, Sampler, SamplingError};

const VERSION: u32 = 1;
/// A token takes at most two passes, and a pass at most two outputs of any one generator.
const MAX_OUTPUTS_PER_TOKEN: u64 = 4;

/// A sampler's state, for a self-describing format such as JSON. Only `version`, `settings` and
/// `seed` are required; any other missing field is as at the start of a sequence. A window that is
/// missing from `settings` is the whole history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SamplerFrame {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    #[serde(serialize_with = "write_shared", deserialize_with = "read_shared")]
    settings: Arc<Settings>,
    seed: u32,
    #[serde(default)]
    prompt: Vec<u32>,
    /// Penalty counts and the grammar's position are rebuilt from these.
    #[serde(default)]
    generated: Vec<u32>,
    /// How far each generator has run from the seed.
    #[serde(default)]
    generator_outputs: u64,
    /// One for each XTC stage in the chain.
    #[serde(default)]
    xtc_generator_outputs: Vec<u64>,
    /// Running values are stored as the bits of their f32, which no format rounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mirostat_mu_bits: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adaptive_sums_bits: Option<[u32; 2]>,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!(
            "the sampler frame has version {other}, and this build reads only version {VERSION}"
        ))),
    }
}

fn write_shared<S: Serializer>(settings: &Arc<Settings>, to: S) -> Result<S::Ok, S::Error> {
    Settings::serialize(settings, to)
}

fn read_shared<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Settings>, D::Error> {
    Settings::deserialize(from).map(Arc::new)
}

impl SamplerFrame {
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }
}

impl Sampler {
    pub fn frame(&self) -> SamplerFrame {
        let (prompt, generated) = self.history.split_at(self.prompt_length);
        let (mirostat_mu_bits, adaptive_sums_bits) = match self.selector {
            Selector::Ordinary => (None, None),
            Selector::Mirostat { mu } => (Some(mu.to_bits()), None),
            Selector::Adaptive { sum, weight } => (None, Some([sum, weight].map(f32::to_bits))),
        };
        SamplerFrame {
            version: VERSION,
            settings: self.settings.clone(),
            seed: self.seed,
            prompt: prompt.to_vec(),
            generated: generated.to_vec(),
            generator_outputs: self.generator.outputs(),
            xtc_generator_outputs: self.chain.xtc_outputs(),
            mirostat_mu_bits,
            adaptive_sums_bits,
        }
    }

    /// A sampler that draws exactly what the one that made `frame` would have drawn next.
    /// `compiled` is made of the frame's settings, or of ones that differ only in the seed.
    pub fn from_frame(
        frame: &SamplerFrame,
        compiled: &Arc<CompiledSettings>,
    ) -> Result<Self, SamplingError> {
        let outputs =
            frame.xtc_generator_outputs.iter().copied().fold(frame.generator_outputs, u64::max);
        let tokens = frame.generated.len() as u64;
        if outputs > tokens * MAX_OUTPUTS_PER_TOKEN {
            let reason = format!("{tokens} tokens cannot have taken {outputs} random numbers");
            return Err(SamplingError::Frame(reason));
        }
        compiled.vocabulary.check("the frame", &frame.generated)?;
        let mut sampler = Self::seeded(compiled, &frame.prompt, frame.seed)?;
        frame.generated.iter().try_for_each(|&token| sampler.record(token))?;
        sampler.generator.skip(frame.generator_outputs);
        sampler.chain.skip_xtc_outputs(&frame.xtc_generator_outputs);
        match (&mut sampler.selector, frame.mirostat_mu_bits, frame.adaptive_sums_bits) {
            (_, None, None) => {}
            (Selector::Mirostat { mu }, Some(bits), None) => *mu = f32::from_bits(bits),
            (Selector::Adaptive { sum, weight }, None, Some(bits)) => {
                [*sum, *weight] = bits.map(f32::from_bits);
            }
            _ => return Err(SamplingError::Frame("its state does not fit its settings".into())),
        }
        Ok(sampler)
    }
}
