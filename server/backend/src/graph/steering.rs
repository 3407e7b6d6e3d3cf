//! Fixed vectors that are added to the residual stream between layers.

use super::{Graph, Op};
use crate::{Error, Tensor};

impl Graph {
    /// Adds to each layer's result the vector that `direction` gives for its number.
    pub fn steered(&self, direction: impl Fn(usize) -> Option<Tensor>) -> Result<Self, Error> {
        let Some(&Op::Embed { out: stream, .. }) = self.ops.first().filter(|_| !self.is_encoder())
        else {
            return Err(Error::shape("a control vector", "an encoder cannot be steered".into()));
        };
        let mut steered = self.clone();
        for layer in 0..self.layers() {
            let Some(bias) = direction(layer) else { continue };
            if [bias.rows(), bias.columns()] != [1, stream.width] {
                return Err(Error::shape(bias.name(), format!("needs {} numbers", stream.width)));
            }
            steered.insert(steered.layer_ends[layer], vec![Op::AddBias { value: stream, bias }]);
        }
        Ok(steered)
    }
}
