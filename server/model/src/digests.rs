//! Digests that tell one model from another, wherever each is kept. They stop no forger.

use std::path::Path;
use std::sync::Arc;

use penstock_backend::Tensor;
use penstock_backend::tensor::checksum;

use crate::error::Result;
use crate::layout::{ADAPTER_CONFIG, CONFIG, GPTQ_CONFIG, MODELOPT_CONFIG, TOKENIZER};
use crate::mapping::MappedFile;
use crate::steering::Steering;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digests {
    /// Of every byte of the weights, the tokenizer and the configuration.
    pub weights: u64,
    /// Of the norms' weights. Quantizing leaves those as they are, and training does not.
    pub norms: u64,
    pub adapters: Vec<u64>,
    /// Of the control vectors, with their scales and layers.
    pub steering: u64,
}

/// A model or an adapter, as it was opened.
#[derive(Debug, Clone)]
pub(crate) struct Files {
    pub mapped: Vec<Arc<MappedFile>>,
    /// Of a folder's JSON files, which are not kept open.
    settings: u64,
}

impl Files {
    pub fn new(path: &Path, mapped: Vec<Arc<MappedFile>>) -> Self {
        // Those of the pass. A folder's templates and defaults have no part in it.
        let paths = [CONFIG, TOKENIZER, ADAPTER_CONFIG, MODELOPT_CONFIG, GPTQ_CONFIG]
            .map(|name| path.join(name));
        let sums = paths.iter().filter_map(|path| MappedFile::open(path).ok()?.checksum().ok());
        Self { mapped, settings: combined(sums) }
    }

    pub fn digest(&self) -> Result<u64> {
        let sums = self.mapped.iter().map(|file| file.known_checksum());
        Ok(combined(sums.chain([Ok(self.settings)]).collect::<Result<Vec<_>>>()?))
    }
}

pub(crate) fn of_norms(tensors: &[Tensor]) -> u64 {
    let is_norm = |tensor: &&Tensor| tensor.name().to_ascii_lowercase().contains("norm");
    let sum = |tensor: &Tensor| combined(tensor.to_f32().iter().map(|it| it.to_bits().into()));
    let mut sums: Vec<_> = tensors.iter().filter(is_norm).map(sum).collect();
    sums.sort_unstable();
    combined(sums)
}

pub(crate) fn of_steering(Steering { vectors, layers }: &Steering) -> Result<u64> {
    let mut parts: Vec<u64> =
        layers.iter().flat_map(|range| [*range.start() as u64, *range.end() as u64]).collect();
    for (path, scale) in vectors {
        parts.extend([MappedFile::open(path)?.checksum()?, scale.to_bits().into()]);
    }
    Ok(combined(parts))
}

fn combined(sums: impl IntoIterator<Item = u64>) -> u64 {
    checksum(&sums.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}
