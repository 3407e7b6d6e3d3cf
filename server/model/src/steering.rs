//! Control vectors: GGUF files that hold a `direction.N` to add to the result of layer N.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{DType, Graph, Tensor};

use crate::error::{Error, Result, excerpt};
use crate::gguf::Gguf;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Steering {
    /// Each file, and its scale. Their directions add up.
    pub vectors: Vec<(PathBuf, f32)>,
    /// When absent, every layer that has a direction.
    pub layers: Option<RangeInclusive<usize>>,
}

impl Steering {
    pub(crate) fn apply(&self, graph: &mut Graph, width: usize) -> Result<()> {
        let Some((first, _)) = self.vectors.first() else { return Ok(()) };
        let (mut sums, layers) = (BTreeMap::new(), graph.layers());
        for (path, scale) in &self.vectors {
            let mut directions = directions(path, width)?;
            directions.retain(|(layer, _)| {
                *layer < layers && self.layers.as_ref().is_none_or(|range| range.contains(layer))
            });
            if directions.is_empty() {
                return Err(Error::new(path, "has no direction for any layer that is steered"));
            }
            for (layer, direction) in directions {
                let sum = sums.entry(layer).or_insert_with(|| vec![0.0_f32; width]);
                sum.iter_mut().zip(direction).for_each(|(sum, term)| *sum += scale * term);
            }
        }
        let steered = graph.steered(|layer| {
            let bytes: Vec<_> = sums.get(&layer)?.iter().flat_map(|x| x.to_le_bytes()).collect();
            Tensor::new("direction", DType::F32, [1, width], Arc::new(bytes), 0).ok()
        });
        *graph = steered.map_err(|cause| Error::new(first, cause))?;
        Ok(())
    }
}

fn directions(path: &Path, width: usize) -> Result<Vec<(usize, Vec<f32>)>> {
    let mut weights = Gguf::open(path)?.weights()?;
    let names: Vec<_> = weights.entries().map(|(name, _)| name.to_owned()).collect();
    let mut found = Vec::new();
    for name in names {
        let layer = name.strip_prefix("direction.").and_then(|number| number.parse().ok());
        let Some(layer @ 1..) = layer else {
            let name = excerpt(&name);
            return Err(weights.error(format!("is not a control vector: it holds {name}")));
        };
        let direction = weights.take(&name, Some(1), width)?.to_f32();
        if !direction.iter().all(|number| number.is_finite()) {
            return Err(weights.error(format!("{name} holds a number that is not finite")));
        }
        found.push((layer, direction));
    }
    weights.check_unwritten().map(|()| found)
}
