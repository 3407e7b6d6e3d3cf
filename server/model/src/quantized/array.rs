//! One of the tensors that make a quantized matrix.

use std::sync::Arc;

use penstock_backend::DType;
use penstock_backend::tensor::{Field, Number, Order, WholeScale};

use crate::mapping::MappedFile;

#[derive(Clone)]
pub(crate) struct Array {
    pub file: Arc<MappedFile>,
    pub offset: usize,
    pub shape: Vec<usize>,
    /// As safetensors names it.
    pub dtype: String,
}

impl Array {
    pub fn number(&self) -> Result<Number, String> {
        Ok(match self.dtype.as_str() {
            "F32" => Number::Float(DType::F32),
            "F16" => Number::Float(DType::F16),
            "BF16" => Number::Float(DType::BF16),
            "F8_E8M0" => Number::Float(DType::E8M0),
            "F8_E4M3" => Number::E4M3,
            "F4" => Number::U4,
            "U8" => Number::U8,
            "I8" => Number::I8,
            "I32" | "U32" => Number::I32,
            other => {
                return Err(format!("one of its parts has type {other}, which is not supported"));
            }
        })
    }

    fn is_one_number(&self) -> bool {
        self.shape.iter().all(|&size| size == 1)
    }

    /// The part for one matrix of a stack of `count`. One number may serve them all.
    pub fn layer(&self, index: usize, count: usize) -> Option<Self> {
        if self.is_one_number() {
            return Some(self.clone());
        }
        let (_, shape) = self.shape.split_first().filter(|(first, _)| **first == count)?;
        let bits = self.number().ok()?.bits();
        let bits = shape.iter().try_fold(bits, |bits, &size| bits.checked_mul(size))?;
        let offset = (bits / 8).checked_mul(index)?.checked_add(self.offset)?;
        bits.is_multiple_of(8).then(|| Self { offset, shape: shape.into(), ..self.clone() })
    }

    pub fn matrix(&self) -> Result<[usize; 2], String> {
        let fault = |_| format!("one of its parts has shape {:?}, which is no matrix", self.shape);
        self.shape[..].try_into().map_err(fault)
    }

    /// Its rows and columns, as the scales of a matrix of that shape.
    pub fn grid(&self, [rows, columns]: [usize; 2]) -> Result<[usize; 2], String> {
        match self.shape[..] {
            _ if self.is_one_number() => Ok([1, 1]),
            [count] if count == rows => Ok([rows, 1]),
            [count] if count == columns => Ok([1, columns]),
            [down, across] | [down, 1, across, 1] => Ok([down, across]),
            _ => Err(format!("scales of shape {:?} do not fit {rows} x {columns}", self.shape)),
        }
    }

    pub fn field(&self, number: Number, order: Order, shape: [usize; 2]) -> Result<Field, String> {
        Field::new(number, order, shape, self.file.clone(), self.offset)
    }

    pub fn whole_scale(&self, divides: bool) -> Result<WholeScale, String> {
        match self.number()? {
            number @ Number::Float(_) if self.is_one_number() => {
                Ok(WholeScale { number: self.field(number, Order::Rows, [1, 1])?, divides })
            }
            _ => Err(format!(
                "its global scale is {:?} in {}, not one float",
                self.shape, self.dtype
            )),
        }
    }
}
