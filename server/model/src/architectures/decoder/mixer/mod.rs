//! The half of a layer in which a token learns about others. Each kind has a file.

mod attention;
mod delta_net;
mod latent;
mod mamba;
mod scan;
mod short_convolution;

use penstock_backend::Value;

pub use self::attention::{Attention, KeysAndValues};
pub use self::delta_net::DeltaNet;
pub use self::latent::Latent;
pub use self::mamba::Mamba;
pub use self::short_convolution::ShortConvolution;
use super::pass::{Built, Pass, Sum};

pub enum Mixer {
    Attention(Attention),
    Latent(Latent),
    DeltaNet(DeltaNet),
    Mamba(Mamba),
    ShortConvolution(ShortConvolution),
}

impl Mixer {
    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        match self {
            Self::Attention(mixer) => mixer.build(pass, input, sum),
            Self::Latent(mixer) => mixer.build(pass, input, sum),
            Self::DeltaNet(mixer) => mixer.build(pass, input, sum),
            Self::Mamba(mixer) => mixer.build(pass, input, sum),
            Self::ShortConvolution(mixer) => mixer.build(pass, input, sum),
        }
    }

    pub(super) fn takes_models_rope(&self) -> bool {
        matches!(self, Self::Attention(Attention { rope: None, .. }) | Self::Latent(_))
    }

    /// The others need the cache, or a state that runs forward.
    pub(super) fn can_see_both_ways(&self) -> bool {
        matches!(self, Self::Attention(it) if !matches!(it.source, KeysAndValues::OfLayer(_)))
    }
}

impl From<Attention> for Mixer {
    fn from(attention: Attention) -> Self {
        Self::Attention(attention)
    }
}
