//! How much arithmetic an operation is, so that every device slices a tower by the same measure.

use super::{Op, Value};

impl Op {
    /// The multiply-adds for one row of its result, where attention sees `keys` rows. An operation
    /// with no product counts one for each number that it writes.
    pub fn multiply_adds(&self, keys: usize) -> u64 {
        let width = |value: &Value| value.width as u64;
        match self {
            Self::Project { input, products } => {
                products.iter().map(|(_, out)| width(input) * width(out)).sum()
            }
            Self::ProjectOnto { input, residual, .. } => width(input) * width(residual),
            Self::Gated { input, out, .. } => 2 * width(input) * width(out),
            Self::ProjectHeads { input, weights, out } => {
                width(input) * width(out) / weights.len() as u64
            }
            Self::Adapt { input, change, onto, .. } => {
                (width(input) + width(onto)) * change.down.rows() as u64
            }
            Self::MixOnto { input, mixture, .. } => {
                let expert = &mixture.experts[0];
                let matrices = 2 + usize::from(expert.gate.is_some());
                width(input) * (mixture.used * matrices * expert.up.rows()) as u64
            }
            Self::AttendBothWays { out, .. } => 2 * width(out) * keys as u64,
            Self::Attend { query, shape, out, .. } => {
                let seen = shape.window.map_or(keys, |window| keys.min(window.get()));
                (width(query) + width(out)) * seen as u64
            }
            _ => self.values().last().map_or(0, width),
        }
    }
}
