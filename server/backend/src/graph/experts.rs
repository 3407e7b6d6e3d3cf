//! Mixtures of experts, and how a token picks among them.

use super::{Activation, GraphBuilder, Op, Value};
use crate::{Error, Tensor};

/// `down · (activation(gate · input) * (up · input))`, or with no gate `down · activation(up · input)`.
#[derive(Debug, Clone)]
pub struct Expert {
    pub gate: Option<Tensor>,
    pub up: Tensor,
    pub down: Tensor,
    /// Added to the products with the gate, the up matrix and the down matrix.
    pub biases: Option<[Tensor; 3]>,
}

impl Expert {
    pub fn gated(gate: Tensor, up: Tensor, down: Tensor) -> Self {
        Self { gate: Some(gate), up, down, biases: None }
    }
}

/// Feed-forward layers of one shape, of which each token uses a few.
#[derive(Debug, Clone)]
pub struct Mixture {
    pub experts: Vec<Expert>,
    pub activation: Activation,
    /// How many a token uses: those that rank highest, and the lower index among equals.
    pub used: usize,
    pub router: Router,
}

/// How a row of scores ranks the experts, and weighs their outputs.
#[derive(Debug, Clone, PartialEq)]
pub struct Router {
    pub scoring: Scoring,
    /// Whether the weights of the picked experts are divided by their sum. A sum of sigmoids first
    /// gains 1e-20, as it may be zero.
    pub renormalize: bool,
    /// A factor for each expert's weight, which comes last.
    pub scales: Option<Vec<f32>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Scoring {
    /// Experts rank by score, and weigh its softmax.
    Softmax,
    /// An expert weighs the sigmoid of its score, and ranks by that plus its bias.
    Sigmoid { biases: Vec<f32>, groups: Option<ExpertGroups> },
}

/// The experts in equal runs. A group ranks by the sum of its two best experts' ranks, the lower
/// index winning a tie, and a token picks only within the best groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExpertGroups {
    pub count: usize,
    pub used: usize,
}

impl Router {
    pub fn softmax(renormalize: bool) -> Self {
        Self { scoring: Scoring::Softmax, renormalize, scales: None }
    }

    fn can_pick(&self, used: usize, experts: usize) -> bool {
        let fits = |ExpertGroups { count, used: open }| {
            (1..=count).contains(&open)
                && experts.is_multiple_of(count)
                && experts / count >= 2
                && used <= experts / count * open
        };
        let is_whole = match &self.scoring {
            Scoring::Softmax => true,
            Scoring::Sigmoid { biases, groups } => {
                biases.len() == experts && groups.is_none_or(fits)
            }
        };
        is_whole
            && (1..=experts).contains(&used)
            && self.scales.as_ref().is_none_or(|scales| scales.len() == experts)
    }
}

impl GraphBuilder {
    /// Adds to `residual`, in place, the weighted outputs of the experts that `scores` picks.
    pub fn mix_onto(
        &mut self,
        residual: Value,
        input: Value,
        scores: Value,
        mixture: Mixture,
    ) -> Result<(), Error> {
        let refuse = |problem| Err(Error::shape("the experts", problem));
        let (count, used) = (mixture.experts.len(), mixture.used);
        if count != scores.width || !mixture.router.can_pick(used, count) {
            return refuse(format!("cannot pick {used} of {count} by {} scores", scores.width));
        }
        if residual == input || residual == scores {
            return refuse("add onto their own input".into());
        }
        self.check_live(residual, "the experts")?;
        self.check_live(scores, "the experts")?;
        let first = &mixture.experts[0];
        if first.gate.is_none() && matches!(mixture.activation, Activation::ClampedSwiglu { .. }) {
            return refuse("need a gate for their activation".into());
        }
        let hidden = Value { width: first.up.rows(), ..input };
        let parts = |expert: &Expert| (expert.gate.is_some(), expert.biases.is_some());
        for expert @ Expert { gate, up, down, biases } in &mixture.experts {
            if parts(expert) != parts(first) || parts(expert) == (false, true) {
                return refuse("differ in their parts, or have biases and no gate".into());
            }
            gate.iter().chain([up]).try_for_each(|it| self.check(input, it, Some(hidden.width)))?;
            self.check(hidden, down, Some(residual.width))?;
            for (value, bias) in [hidden, hidden, residual].iter().zip(biases.iter().flatten()) {
                self.check(*value, bias, Some(1))?;
            }
        }
        self.ops.push(Op::MixOnto { input, scores, mixture, residual });
        Ok(())
    }
}
