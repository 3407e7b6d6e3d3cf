//! The operations that carry a state from each token to the next.
//!
//! A sequence's state is that of each such operation in turn, in F32, and is all zeros before
//! position 0. Tokens pass through it one at a time, so the size of a chunk changes no bit.

use std::cmp::Ordering;

use super::{Graph, GraphBuilder, Op, Value};
use crate::{Error, Tensor};

/// A causal filter over the last few tokens, for each channel apart. Its state is the inputs before
/// the current one, `[tap][channel]`, oldest first.
#[derive(Debug, Clone)]
pub struct Convolution {
    /// A row of taps for each channel, whose last meets the current token.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// Whether `SiLU` is applied to the result.
    pub silu: bool,
}

/// A matrix `S` for each head, `[head][key dimension][value dimension]`. With
/// `t = softplus(step)`, each token does:
///
/// ```text
/// S = exp(t * rate) * S
/// S = S + key ⊗ update      where the rule gives the update
/// out = query · S
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Scan {
    pub heads: usize,
    /// Of queries and of keys. Several heads may share one.
    pub key_heads: usize,
    /// Whether head `h` takes key head `h % key_heads`. Otherwise neighbours share one.
    pub is_tiled: bool,
    pub key_size: usize,
    pub value_size: usize,
    /// For each head, and not positive.
    pub rates: Vec<f32>,
    pub rule: ScanRule,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ScanRule {
    /// The gated delta rule: the update is `sigmoid(strength) * (value - key · S)`, with a strength
    /// for each head.
    Delta { strength: Value },
    /// Mamba-2: `t` is first held within `step_limits`, the update is `t * value`, and the output
    /// gains the value times its head's skip.
    Mamba { skips: Vec<f32>, step_limits: [f32; 2] },
}

impl Scan {
    pub fn key_head(&self, head: usize) -> usize {
        if self.is_tiled { head % self.key_heads } else { head / (self.heads / self.key_heads) }
    }
}

impl Op {
    /// How many numbers of a sequence's state are its own.
    pub fn state_size(&self) -> usize {
        match self {
            Self::Convolve { filter: Convolution { weight, .. }, .. } => {
                weight.rows() * (weight.columns() - 1)
            }
            Self::Scan { shape, .. } => shape.heads * shape.key_size * shape.value_size,
            _ => 0,
        }
    }
}

impl Graph {
    /// The size of a sequence's recurrent state, which is 0 if it has none.
    pub fn state_bytes(&self) -> usize {
        self.ops.iter().map(Op::state_size).sum::<usize>() * size_of::<f32>()
    }
}

impl GraphBuilder {
    pub fn convolve(&mut self, input: Value, filter: Convolution) -> Result<Value, Error> {
        let weight = &filter.weight;
        self.check_all_rows(weight.name())?;
        if weight.rows() != input.width || weight.columns() < 2 {
            let problem = format!("needs two taps or more for each of {} channels", input.width);
            return Err(Error::shape(weight.name(), problem));
        }
        filter.bias.iter().try_for_each(|bias| self.check(input, bias, Some(1)))?;
        let out = self.value(input.width);
        self.ops.push(Op::Convolve { input, filter, out });
        Ok(out)
    }

    /// `step` has a number for each head.
    pub fn scan(
        &mut self,
        [query, key, value]: [Value; 3],
        step: Value,
        shape: Scan,
    ) -> Result<Value, Error> {
        self.check_all_rows("a scan")?;
        let Scan { heads, key_heads, key_size, value_size, .. } = shape;
        let of_rule = match &shape.rule {
            ScanRule::Delta { strength } => strength.width,
            ScanRule::Mamba { skips, .. } => skips.len(),
        };
        let fits = [step.width, shape.rates.len(), of_rule] == [heads; 3]
            && heads.is_multiple_of(key_heads)
            && [query.width, key.width].map(Some) == [key_heads.checked_mul(key_size); 2]
            && heads.checked_mul(value_size) == Some(value.width);
        if !fits {
            let problem = format!(
                "its inputs do not fit {heads} heads of {value_size} and {key_heads} of {key_size}"
            );
            return Err(Error::shape("a scan", problem));
        }
        if let ScanRule::Mamba { step_limits: [least, most], .. } = shape.rule
            && least.partial_cmp(&most).is_none_or(Ordering::is_gt)
        {
            return Err(Error::shape("a scan", format!("no step is from {least} to {most}")));
        }
        let out = self.value(value.width);
        self.ops.push(Op::Scan { inputs: [query, key, value], step, shape, out });
        Ok(out)
    }
}
