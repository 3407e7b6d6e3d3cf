//! Operations within one row: functions, gates and rearrangements.

use std::ops::Range;

use super::{Activation, Function, GraphBuilder, Op, Value};
use crate::{Error, Tensor};

impl GraphBuilder {
    /// Applies `function` to each number, in place.
    pub fn apply(&mut self, value: Value, function: Function) -> Result<(), Error> {
        self.check_live(value, "apply")?;
        if let Function::Clamp { min, max } = function
            && (min..=max).is_empty()
        {
            return Err(Error::shape("a clamp", format!("no number lies from {min} to {max}")));
        }
        self.ops.push(Op::Apply { value, function });
        Ok(())
    }

    /// A value to add onto.
    pub fn zeros(&mut self, width: usize) -> Value {
        let out = self.value(width);
        self.ops.push(Op::Zeros { out });
        out
    }

    /// Multiplies each row of `value` by the vector `weight`, number by number and in place.
    pub fn multiply(&mut self, value: Value, weight: Tensor) -> Result<(), Error> {
        self.check(value, &weight, Some(1))?;
        self.ops.push(Op::Multiply { value, weight });
        Ok(())
    }

    /// Replaces `gate` with `activation(gate) * up`.
    pub fn gate(&mut self, activation: Activation, gate: Value, up: Value) -> Result<(), Error> {
        self.check_pair([gate, up], gate.width, "a gate")?;
        self.ops.push(Op::Gate { activation, up, gate });
        Ok(())
    }

    /// Multiplies each row of `value`, in place, by the sigmoid of its one number in `score`.
    pub fn weigh(&mut self, value: Value, score: Value) -> Result<(), Error> {
        self.check_pair([value, score], 1, "a weight")?;
        self.ops.push(Op::Weigh { score, value });
        Ok(())
    }

    /// Cuts each part's rows into `heads` equal runs. Each head of the result holds that head's
    /// range of every part in turn. One part splits a value, and several join theirs.
    pub fn gather(
        &mut self,
        parts: &[(Value, Range<usize>)],
        heads: usize,
    ) -> Result<Value, Error> {
        if parts.is_empty() {
            return Err(Error::shape("gather", "needs a part".into()));
        }
        for (value, range) in parts {
            self.check_live(*value, "gather")?;
            let width = value.width;
            if !width.is_multiple_of(heads) || range.is_empty() || range.end > width / heads {
                let problem = format!("{heads} heads in {width} numbers have no {range:?}");
                return Err(Error::shape("gather", problem));
            }
        }
        let out = self.value(heads * parts.iter().map(|(_, range)| range.len()).sum::<usize>());
        self.ops.push(Op::Gather { parts: parts.to_vec(), heads, out });
        Ok(out)
    }

    /// The product of each head of `input` with a matrix of its own. All have one shape.
    pub fn project_heads(&mut self, input: Value, weights: Vec<Tensor>) -> Result<Value, Error> {
        if !input.width.is_multiple_of(weights.len()) {
            let problem = format!("{} matrices do not divide {}", weights.len(), input.width);
            return Err(Error::shape("project_heads", problem));
        }
        let (head, rows) =
            (Value { width: input.width / weights.len(), ..input }, weights[0].rows());
        weights.iter().try_for_each(|weight| self.check(head, weight, Some(rows)))?;
        let out = self.value(rows * weights.len());
        self.ops.push(Op::ProjectHeads { input, weights, out });
        Ok(out)
    }

    fn check_pair(&self, pair: [Value; 2], width: usize, subject: &str) -> Result<(), Error> {
        pair.iter().try_for_each(|value| self.check_live(*value, subject))?;
        if pair[0] == pair[1] || pair[1].width != width {
            return Err(Error::shape(subject, format!("needs another value, of width {width}")));
        }
        Ok(())
    }
}
