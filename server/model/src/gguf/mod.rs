//! GGUF files: a header of metadata and tensor descriptions, then the tensors' bytes.

mod cursor;
pub(crate) mod header;
mod parts;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{DType, TensorBytes};
use serde_json::{Map, Value};

use self::cursor::Cursor;
use crate::conversion::Conversion;
use crate::error::{Result, excerpt};
use crate::mapping::MappedFile;
use crate::metadata::{Metadata, TemplateSources};
use crate::weights::{Entry, Scales, Weights};

pub(crate) struct Gguf {
    pub metadata: Metadata,
    pub conversion: Option<Conversion>,
    file: Arc<MappedFile>,
    tensor_count: u64,
    /// Where the tensor descriptions start.
    metadata_end: usize,
}

impl Gguf {
    /// Reads the metadata alone, so a tokenizer loads whatever state the weights are in.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Arc::new(MappedFile::open(path)?);
        if !b"GGUF".starts_with(&file.bytes()[..file.bytes().len().min(4)]) {
            return Err(file.error(
                "is not a GGUF file; give a GGUF file, or the folder that holds config.json",
            ));
        }
        let mut cursor = Cursor::new(&file, 4, "the metadata");
        match cursor.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                return Err(file.error("is big-endian, which is not supported"));
            }
            version => {
                return Err(file.error(format!("is GGUF version {version}; 2 and 3 are supported")));
            }
        }
        let tensor_count = cursor.u64()?;
        let mut values = Map::new();
        for _ in 0..cursor.u64()? {
            let key = cursor.string()?;
            if values.insert(key.clone(), cursor.tagged_value()?).is_some() {
                return Err(file.error(format!("is damaged: key {:?} is repeated", excerpt(key))));
            }
        }
        let metadata_end = cursor.position();
        file.check_unwritten()?;
        // With a large vocabulary it is many megabytes, and it is not read again.
        file.release(0..metadata_end);
        Ok(Self {
            metadata: Metadata::new(path, values),
            conversion: None,
            file,
            tensor_count,
            metadata_end,
        })
    }

    pub fn architecture(&self) -> Result<&str> {
        // Parts after the first name none.
        self.refuse_later_part()?;
        if self.is_projector() {
            let problem = "is a projector, not a model; give it with --mmproj, beside its model";
            return Err(self.file.error(problem));
        }
        self.metadata.require("general.architecture")
    }

    pub fn is_projector(&self) -> bool {
        self.metadata.get("general.architecture") == Ok(Some("clip"))
    }

    pub fn weights(&self) -> Result<Weights> {
        let mut weights = Weights::new(self.file.path());
        self.add_tensors(&mut weights)?;
        self.add_other_parts(&mut weights)?;
        if weights.is_empty() {
            return Err(self
                .file
                .error("holds no tensors, so it can tokenize but cannot generate"));
        }
        join_whole_scales(&mut weights)?;
        Ok(weights)
    }

    fn add_tensors(&self, weights: &mut Weights) -> Result<()> {
        let file = &self.file;
        let alignment = self.metadata.count("general.alignment", Some(32))?;
        if !alignment.is_power_of_two() {
            return Err(file.error(format!("general.alignment is {alignment}, not a power of 2")));
        }
        let mut cursor = Cursor::new(file, self.metadata_end, "the list of tensors");
        let mut entries = Vec::new();
        for _ in 0..self.tensor_count {
            let name = cursor.string()?;
            let damaged = |fault| file.error(format!("is damaged: {:?} {fault}", excerpt(&name)));
            let rank @ 1..=4 = cursor.u32()? else {
                return Err(damaged("does not have 1 to 4 dimensions"));
            };
            let mut shape = (0..rank).map(|_| cursor.size()).collect::<Result<Vec<_>>>()?;
            shape.reverse();
            let dtype = tensor_type(cursor.u32()?);
            let offset = cursor.size()?;
            if !offset.is_multiple_of(alignment) {
                return Err(damaged("is not aligned"));
            }
            entries.push((
                name,
                Entry { file: file.clone(), offset, shape, dtype, scales: Scales::None },
            ));
        }
        let data_start = cursor.position().next_multiple_of(alignment);
        for (name, entry) in entries {
            let offset = entry.offset.saturating_add(data_start);
            weights.insert(name, Entry { offset, ..entry })?;
        }
        Ok(())
    }

    pub fn templates(&self) -> Result<TemplateSources> {
        Ok(TemplateSources {
            default: self.metadata.get("tokenizer.chat_template")?,
            tool_use: self.metadata.get("tokenizer.chat_template.tool_use")?,
        })
    }

    pub fn sampling(&self) -> Map<String, Value> {
        let values = self.metadata.values().iter();
        let sampling = values.filter(|(key, _)| key.starts_with("general.sampling."));
        sampling.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// An NVFP4 matrix `X.weight` has its global scale in `X.scale`, and that of its input, which we keep
/// at a higher precision, in `X.input_scale`.
fn join_whole_scales(weights: &mut Weights) -> Result<()> {
    let matrices = weights.entries().filter(|(_, entry)| entry.dtype == Ok(DType::NVFP4));
    let modules = matrices.filter_map(|(name, _)| Some(name.strip_suffix(".weight")?.to_owned()));
    for module in modules.collect::<Vec<_>>() {
        weights.discard(&format!("{module}.input_scale"));
        if let Ok(scale) = weights.remove(&format!("{module}.scale")) {
            let name = format!("{module}.weight");
            let entry = Entry { scales: Scales::Whole(scale.array()), ..weights.remove(&name)? };
            weights.insert(name, entry)?;
        }
    }
    Ok(())
}

/// GGUF's tensor types, in the order of their numbers. A dash is a number that was withdrawn.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K \
    IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - \
    TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

fn tensor_type(number: u32) -> Result<DType, String> {
    match TYPE_NAMES.split(' ').nth(number as usize) {
        Some("-") | None => Err(format!("number {number}")),
        Some(name) => {
            let known = DType::GGUF.iter().find(|dtype| dtype.to_string() == name);
            known.copied().ok_or_else(|| name.to_owned())
        }
    }
}

/// Where the few numbers lie that opening a GGUF model judges, besides its headers: `RoPE`'s.
pub fn ranges_read_on_opening(path: &Path) -> Result<Vec<(PathBuf, Range<usize>)>> {
    let weights = Gguf::open(path)?.weights()?;
    let of_rope = weights.entries().filter(|(name, _)| name.starts_with("rope_"));
    let range = |(name, entry): (&str, &Entry)| {
        let size = entry.tensor(name, [1, entry.shape.last().copied().unwrap_or(0)])?.size();
        Ok((entry.file.path().into(), entry.offset..entry.offset + size))
    };
    of_rope.map(range).collect()
}
