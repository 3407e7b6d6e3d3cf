//! The half of a layer that works on each token alone. Each kind has a file.

mod dense;
mod experts;
mod parallel;
mod routed;
mod router;

use penstock_backend::Value;

pub use self::dense::Dense;
pub use self::parallel::Parallel;
pub use self::routed::Routed;
pub use self::router::Router;
use super::pass::{Built, Pass, Sum};

pub enum FeedForward {
    Dense(Dense),
    Routed(Routed),
    Parallel(Parallel),
}

impl FeedForward {
    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        match self {
            Self::Dense(dense) => dense.build(pass, input, sum),
            Self::Routed(routed) => routed.build(pass, input, sum),
            Self::Parallel(parallel) => parallel.build(pass, input, sum),
        }
    }
}

impl From<Dense> for FeedForward {
    fn from(dense: Dense) -> Self {
        Self::Dense(dense)
    }
}

impl From<Routed> for FeedForward {
    fn from(routed: Routed) -> Self {
        Self::Routed(routed)
    }
}
