//! The safetensors files of a folder.

use std::path::Path;
use std::sync::Arc;

use penstock_backend::{DType, TensorBytes};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::error::{Error, Result, excerpt};
use crate::layout::{WEIGHTS, WEIGHTS_INDEX, shard_names};
use crate::mapping::MappedFile;
use crate::metadata::is_present;
use crate::weights::{Entry, Scales, Weights};

/// A file that is among `mapped` is not mapped again.
pub(super) fn open(folder: &Path, mapped: &[Arc<MappedFile>]) -> Result<Weights> {
    let (single, index) = (folder.join(WEIGHTS), folder.join(WEIGHTS_INDEX));
    let (mut weights, names) = if is_present(&single) {
        (Weights::new(&single), [WEIGHTS.to_owned()].into())
    } else if is_present(&index) {
        (Weights::new(&index), shard_names(&index)?)
    } else {
        let problem =
            format!("has neither {WEIGHTS} nor {WEIGHTS_INDEX}; only safetensors is read");
        return Err(Error::new(folder, problem));
    };
    for path in names.iter().map(|name| folder.join(name)) {
        let known = mapped.iter().find(|file| file.path() == path).cloned();
        add_shard(&mut weights, &known.map_or_else(|| MappedFile::open(&path).map(Arc::new), Ok)?)?;
    }
    Ok(weights)
}

/// The tensors of one file on its own.
pub(crate) fn open_safetensors(path: &Path) -> Result<Weights> {
    let mut weights = Weights::new(path);
    add_shard(&mut weights, &Arc::new(MappedFile::open(path)?)).map(|()| weights)
}

fn add_shard(weights: &mut Weights, file: &Arc<MappedFile>) -> Result<()> {
    let (header_size, header) =
        SafeTensors::read_metadata(file.bytes()).map_err(|cause| match cause {
            SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
                file.cut_short("the header")
            }
            SafeTensorError::MetadataIncompleteBuffer => file.error(
                "is cut short or damaged: its size is not the one in its header; download it again",
            ),
            cause => file.error(format!("is not a valid safetensors file: {}", excerpt(cause))),
        })?;
    let data_start = size_of::<u64>() + header_size;
    for (name, info) in header.tensors() {
        let dtype = match info.dtype {
            Dtype::F32 => Ok(DType::F32),
            Dtype::F16 => Ok(DType::F16),
            Dtype::BF16 => Ok(DType::BF16),
            other => Err(format!("{other:?}")),
        };
        let offset = data_start + info.data_offsets.0;
        let entry = Entry {
            file: file.clone(),
            offset,
            shape: info.shape.clone(),
            dtype,
            scales: Scales::None,
        };
        weights.insert(name, entry)?;
    }
    Ok(())
}
