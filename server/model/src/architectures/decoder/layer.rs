//! A layer: a mixer and then a feed-forward, each of which adds to the residual stream.

use penstock_backend::Value;

use super::feed_forward::FeedForward;
use super::mixer::Mixer;
use super::names::{FIRST_NORM, Name, module};
use super::pass::{Built, Pass, Sum};

const SECOND_NORM: Name =
    module(&["ffn_norm", "post_attention_norm"], &["post_attention_layernorm", "ffn_norm"]);
/// With the next two, the names in a layer that normalizes its outputs.
const AFTER_MIXER: Name = module(&["post_attention_norm"], &["post_attention_layernorm"]);
const BEFORE_FEED_FORWARD: Name = module(&["ffn_norm"], &["pre_feedforward_layernorm"]);
const AFTER_FEED_FORWARD: Name = module(&["post_ffw_norm"], &["post_feedforward_layernorm"]);

pub struct Layer {
    pub mixer: Option<Mixer>,
    pub feed_forward: Option<FeedForward>,
}

/// What happens to the output of each half of a layer before the stream gains it.
#[derive(Clone, Copy, Default)]
pub enum Residual {
    #[default]
    Plain,
    Normalized,
    Scaled(f32),
}

impl Layer {
    pub fn new(mixer: impl Into<Mixer>, feed_forward: impl Into<FeedForward>) -> Self {
        Self { mixer: Some(mixer.into()), feed_forward: Some(feed_forward.into()) }
    }

    pub(super) fn build(&self, pass: &mut Pass, residual: Residual) -> Built {
        if let Some(mixer) = &self.mixer {
            let norms = [FIRST_NORM, AFTER_MIXER];
            residual.around(pass, norms, |pass, input, sum| mixer.build(pass, input, sum))?;
        }
        let Some(feed_forward) = &self.feed_forward else { return Ok(()) };
        let before = match (&self.mixer, residual) {
            (None, _) => FIRST_NORM,
            (_, Residual::Normalized) => BEFORE_FEED_FORWARD,
            _ => SECOND_NORM,
        };
        let norms = [before, AFTER_FEED_FORWARD];
        residual.around(pass, norms, |pass, input, sum| feed_forward.build(pass, input, sum))
    }
}

impl Residual {
    fn around(
        self,
        pass: &mut Pass,
        [before, after]: [Name; 2],
        half: impl FnOnce(&mut Pass, Value, &mut Sum) -> Built,
    ) -> Built {
        let input = pass.norm(pass.stream, before)?;
        let mut sum = Sum(matches!(self, Self::Plain).then_some(pass.stream));
        half(pass, input, &mut sum)?;
        let mut output = pass.value_of(&mut sum);
        match self {
            Self::Plain => return Ok(()),
            Self::Normalized => output = pass.norm(output, after)?,
            Self::Scaled(factor) => pass.graph.scale(output, factor)?,
        }
        Ok(pass.graph.add_onto(pass.stream, output)?)
    }
}
