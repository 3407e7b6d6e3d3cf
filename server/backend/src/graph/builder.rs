use super::{Activation, Graph, Op, Value};
use crate::{Error, Tensor};

/// Builds a [`Graph`], checking each shape on the way.
#[derive(Debug, Default)]
pub struct GraphBuilder {
    pub(super) ops: Vec<Op>,
    values: usize,
    pub(super) layer_ends: Vec<usize>,
    /// The first value that has output rows alone.
    pub(super) narrowed_from: Option<usize>,
}

impl GraphBuilder {
    /// Each token's row of `table`.
    pub fn embed(&mut self, table: Tensor) -> Value {
        let out = self.value(table.columns());
        self.ops.push(Op::Embed { table, out });
        out
    }

    /// `input / sqrt(mean(input²) + epsilon) * weight`.
    pub fn rms_norm(&mut self, input: Value, weight: Tensor, epsilon: f32) -> Result<Value, Error> {
        self.check(input, &weight, Some(1))?;
        let out = self.value(input.width);
        self.ops.push(Op::RmsNorm { input, weight, epsilon, out });
        Ok(out)
    }

    /// As [`Self::rms_norm`], for each head apart. A head is as wide as `weight`.
    pub fn rms_norm_heads(
        &mut self,
        input: Value,
        weight: Tensor,
        epsilon: f32,
    ) -> Result<Value, Error> {
        self.check_live(input, weight.name())?;
        if weight.rows() != 1 || !input.width.is_multiple_of(weight.columns()) {
            let problem = format!("is not a vector whose width divides {}", input.width);
            return Err(Error::shape(weight.name(), problem));
        }
        let out = self.value(input.width);
        self.ops.push(Op::RmsNorm { input, weight, epsilon, out });
        Ok(out)
    }

    /// Multiplies `value` by `factor`, in place.
    pub fn scale(&mut self, value: Value, factor: f32) -> Result<(), Error> {
        self.check_live(value, "scale")?;
        self.ops.push(Op::Scale { value, factor });
        Ok(())
    }

    /// Adds the vector `bias` to each row of `value`, in place.
    pub fn add_bias(&mut self, value: Value, bias: Tensor) -> Result<(), Error> {
        self.check(value, &bias, Some(1))?;
        self.ops.push(Op::AddBias { value, bias });
        Ok(())
    }

    /// Adds `input` to `residual`, in place.
    pub fn add_onto(&mut self, residual: Value, input: Value) -> Result<(), Error> {
        self.check_live(input, "add_onto")?;
        self.check_live(residual, "add_onto")?;
        if residual == input || residual.width != input.width {
            return Err(Error::shape("add_onto", "needs two values of one width".into()));
        }
        self.ops.push(Op::AddOnto { input, residual });
        Ok(())
    }

    /// The product of `input` with each of `weights`.
    pub fn project<const N: usize>(
        &mut self,
        input: Value,
        weights: [Tensor; N],
    ) -> Result<[Value; N], Error> {
        weights.iter().try_for_each(|weight| self.check(input, weight, None))?;
        let outs = weights.each_ref().map(|weight| self.value(weight.rows()));
        self.ops.push(Op::Project { input, products: weights.into_iter().zip(outs).collect() });
        Ok(outs)
    }

    /// Adds the product of `input` and `weight` to `residual`, in place.
    pub fn project_onto(
        &mut self,
        residual: Value,
        input: Value,
        weight: Tensor,
    ) -> Result<(), Error> {
        self.check(input, &weight, Some(residual.width))?;
        self.check_live(residual, weight.name())?;
        if residual == input {
            return Err(Error::shape(weight.name(), "adds onto its own input".into()));
        }
        self.ops.push(Op::ProjectOnto { input, weight, residual });
        Ok(())
    }

    /// `activation(gate · input) * (up · input)`.
    pub fn gated(
        &mut self,
        input: Value,
        activation: Activation,
        gate: Tensor,
        up: Tensor,
    ) -> Result<Value, Error> {
        self.check(input, &gate, None)?;
        self.check(input, &up, Some(gate.rows()))?;
        let out = self.value(gate.rows());
        self.ops.push(Op::Gated { input, activation, gate, up, out });
        Ok(out)
    }

    /// Notes that a layer is done with the residual stream.
    pub fn end_layer(&mut self) {
        self.layer_ends.push(self.ops.len());
    }

    /// Keeps the rows whose logits the step asked for. Earlier values cannot be used afterwards.
    pub fn keep_output_rows(&mut self, input: Value) -> Result<Value, Error> {
        if self.narrowed_from.is_some() {
            return Err(Error::shape("keep_output_rows", "is used twice".into()));
        }
        let out = self.value(input.width);
        self.narrowed_from = Some(out.id);
        self.ops.push(Op::KeepOutputRows { input, out });
        Ok(out)
    }

    pub fn finish(self, logits: Value) -> Result<Graph, Error> {
        if self.narrowed_from.is_none_or(|first| logits.id < first) {
            return Err(Error::shape("logits", "must follow keep_output_rows".into()));
        }
        let graph = Graph { ops: self.ops, layer_ends: self.layer_ends, logits };
        for op in &graph.ops {
            if matches!(op, Op::Feed { .. } | Op::Merge { .. }) {
                return Err(Error::shape("feed or merge", "is for a tower alone".into()));
            }
            // Any token that can be drawn comes back as an input.
            if let Op::Embed { table, .. } = op
                && table.rows() != logits.width
                && !graph.is_encoder()
            {
                let problem = format!("has {} rows for {} logits", table.rows(), logits.width);
                return Err(Error::shape(table.name(), problem));
            }
        }
        Ok(graph)
    }

    pub(super) fn value(&mut self, width: usize) -> Value {
        self.values += 1;
        Value { id: self.values - 1, width }
    }

    pub(super) fn check(
        &self,
        input: Value,
        weight: &Tensor,
        rows: Option<usize>,
    ) -> Result<(), Error> {
        self.check_live(input, weight.name())?;
        let found = (weight.rows(), weight.columns());
        let wanted = (rows.unwrap_or(found.0), input.width);
        if found == wanted {
            return Ok(());
        }
        let problem = format!(
            "has shape {} x {}, but the model needs {} x {}",
            found.0, found.1, wanted.0, wanted.1
        );
        Err(Error::shape(weight.name(), problem))
    }

    pub(super) fn check_all_rows(&self, subject: &str) -> Result<(), Error> {
        let problem = "needs every row, so it cannot follow keep_output_rows";
        self.narrowed_from.map_or(Ok(()), |_| Err(Error::shape(subject, problem.into())))
    }

    pub(super) fn check_live(&self, input: Value, subject: &str) -> Result<(), Error> {
        match self.narrowed_from {
            Some(first) if input.id < first => {
                Err(Error::shape(subject, "uses a value from before keep_output_rows".into()))
            }
            _ => Ok(()),
        }
    }
}
