//! From the tensors of one quantized matrix, in any library's layout, to a [`Tensor`] on their bytes.

use std::sync::Arc;

use penstock_backend::tensor::{Field, Number, Offset, Order, Parts};
use penstock_backend::{DType, Tensor};

use super::array::Array;
use super::settings::{Method, Settings};

/// How the codes of `rows` x `columns` weights are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codes {
    Fp8,
    Int8,
    /// Two to a byte.
    Fp4,
    /// compressed-tensors' `[rows, words]`.
    Packed,
    /// `[columns, rows / 8]`. Here and in GPTQ, scales and zero points are `[groups, rows]`.
    Awq,
    /// `[words, rows]`.
    Gptq,
}

/// A matrix or a stack of them, not yet checked.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub kind: Codes,
    pub codes: Array,
    pub scales: Option<Array>,
    pub zero_points: Option<Array>,
    /// And whether it divides.
    pub whole_scale: Option<(Array, bool)>,
    pub groups: Option<Array>,
    /// Whether the unquantized checkpoint has its rows for columns.
    pub is_transposed: bool,
    pub settings: Arc<Settings>,
}

impl Matrix {
    /// The shape that the unquantized checkpoint has. Packed rows may be padded, and may not tell
    /// the width of their codes, so they have `wanted` columns if they can.
    pub fn shape(&self, wanted: Option<usize>) -> Vec<usize> {
        let mut shape = self.codes.shape.clone();
        let [.., down, across] = &mut shape[..] else { return shape };
        let per_word = 32 / self.bits(wanted);
        [*down, *across] = match self.kind {
            Codes::Fp4 if self.codes.dtype != "F4" => [*down, across.saturating_mul(2)],
            Codes::Fp4 | Codes::Fp8 | Codes::Int8 => [*down, *across],
            Codes::Packed => {
                let fitting = wanted.filter(|columns| columns.div_ceil(per_word) == *across);
                [*down, fitting.unwrap_or(across.saturating_mul(per_word))]
            }
            Codes::Awq => [across.saturating_mul(per_word), *down],
            Codes::Gptq => [*across, down.saturating_mul(per_word)],
        };
        if self.is_transposed {
            std::mem::swap(down, across);
        }
        shape
    }

    /// Its type, as far as that shows before its shape and its scales are checked.
    pub fn family(&self) -> DType {
        match self.kind {
            Codes::Fp8 => DType::FP8,
            Codes::Fp4 => DType::NVFP4,
            Codes::Packed | Codes::Awq | Codes::Gptq if self.bits(None) == 4 => DType::Int4,
            _ => DType::Int8,
        }
    }

    /// In a code that is packed into words.
    fn bits(&self, columns: Option<usize>) -> usize {
        let last = |array: &Array| array.shape.last().copied();
        let (values, words) = match self.kind {
            Codes::Gptq => (last(&self.codes), self.zero_points.as_ref().and_then(last)),
            _ => (columns, last(&self.codes)),
        };
        let widths = &self.settings.widths;
        let fits = |&&bits: &&usize| values.map(|values| values.div_ceil(32 / bits)) == words;
        widths.iter().find(fits).or(widths.first()).copied().unwrap_or(4)
    }

    /// One matrix of a stack.
    pub fn layer(&self, index: usize) -> Option<Self> {
        let [count, _, _] = self.codes.shape[..] else { return None };
        let of =
            |part: Option<&Array>| part.map_or(Some(None), |it| it.layer(index, count).map(Some));
        let (whole_scale, divides) = self.whole_scale.clone().unzip();
        Some(Self {
            codes: self.codes.layer(index, count)?,
            scales: of(self.scales.as_ref())?,
            zero_points: of(self.zero_points.as_ref())?,
            whole_scale: of(whole_scale.as_ref())?.zip(divides),
            groups: of(self.groups.as_ref())?,
            ..self.clone()
        })
    }

    pub fn tensor(&self, name: &str, mut shape: [usize; 2]) -> Result<Tensor, String> {
        let fault = |problem| format!("tensor {name}: {problem}");
        if self.shape(Some(shape[1])) != shape {
            return Err(fault(format!("its codes, {:?}, do not make {shape:?}", self.codes.shape)));
        }
        if self.is_transposed {
            shape.reverse();
        }
        let (dtype, parts) = self.parts(shape).map_err(fault)?;
        let tensor = Tensor::from_parts(name, dtype, shape, parts);
        let tensor =
            if self.is_transposed { tensor.and_then(|it| it.transposed()) } else { tensor };
        tensor.map_err(|cause| format!("tensor {cause}"))
    }

    fn parts(&self, shape @ [_, columns]: [usize; 2]) -> Result<(DType, Parts), String> {
        let (bits, stored) = (self.bits(Some(columns)), self.codes.number()?);
        let (integers, unsigned) =
            if bits == 4 { (DType::Int4, Number::U4) } else { (DType::Int8, Number::U8) };
        let (scales, scale_number) = self.scales(shape)?;
        let (dtype, number, allowed): (_, _, &[_]) = match self.kind {
            Codes::Fp8 => (DType::FP8, stored, &[Number::E4M3]),
            Codes::Int8 => (DType::Int8, stored, &[Number::I8]),
            Codes::Fp4 => {
                let is_mx = scale_number == Number::Float(DType::E8M0);
                let dtype = if is_mx { DType::MXFP4 } else { DType::NVFP4 };
                (dtype, Number::U4, &[Number::U4, Number::U8, Number::I8])
            }
            Codes::Packed | Codes::Awq | Codes::Gptq => (integers, unsigned, &[Number::I32]),
        };
        if !allowed.contains(&stored) {
            return Err(format!("its codes cannot have type {}", self.codes.dtype));
        }
        if dtype == DType::NVFP4 && scale_number == Number::E4M3 && self.whole_scale.is_none() {
            return Err("its global scale is missing".into());
        }
        let ([down, across], packed) = (self.codes.matrix()?, stored.bits() / number.bits());
        let field = |order, shape| self.codes.field(number, order, shape);
        let codes = match self.kind {
            Codes::Awq => {
                field(Order::EvenFirst, [down, across.saturating_mul(packed)])?.transposed()
            }
            Codes::Gptq => field(Order::Words, [down.saturating_mul(packed), across])?.transposed(),
            _ => field(Order::Rows, [down, across.saturating_mul(packed)])?,
        };
        let repeats = self.repeats(shape, scales.counts())?;
        let is_integer = matches!(dtype, DType::Int4 | DType::Int8);
        let offsets =
            if is_integer { self.zero_points(shape, scales.counts(), unsigned)? } else { None };
        let groups = self.groups.as_ref().map(|groups| {
            if groups.shape != [columns] || groups.dtype != "I32" {
                return Err(format!(
                    "its g_idx is {:?} in {}, not [{columns}] in I32",
                    groups.shape, groups.dtype
                ));
            }
            groups.field(Number::I32, Order::Rows, [1, columns])
        });
        let whole_scale = self.whole_scale.as_ref().map(|(it, divides)| it.whole_scale(*divides));
        let parts = Parts {
            codes,
            scales: scales.repeated(repeats),
            offsets: offsets.map(|(kind, field)| (kind, field.repeated(repeats))),
            whole_scale: whole_scale.transpose()?,
            groups: groups.transpose()?,
            is_reordered: self.settings.is_reordered,
        };
        Ok((dtype, parts))
    }

    fn has_groups_first(&self) -> bool {
        matches!(self.kind, Codes::Awq | Codes::Gptq)
    }

    fn scales(&self, shape: [usize; 2]) -> Result<(Field, Number), String> {
        let scales = self.scales.as_ref().ok_or("its scales are missing")?;
        let number = match scales.number()? {
            Number::U8 if self.whole_scale.is_some() => Number::E4M3,
            Number::U8 => Number::Float(DType::E8M0),
            number @ (Number::Float(_) | Number::E4M3) => number,
            _ => return Err(format!("its scales cannot have type {}", scales.dtype)),
        };
        let field = if self.has_groups_first() {
            scales.field(number, Order::Rows, scales.matrix()?)?.transposed()
        } else {
            scales.field(number, Order::Rows, scales.grid(shape)?)?
        };
        Ok((field, number))
    }

    /// The rows and the columns that share each of so many scales.
    fn repeats(&self, shape: [usize; 2], counts: [usize; 2]) -> Result<[usize; 2], String> {
        let repeat = |axis: usize| {
            let (size, count) = (shape[axis], counts[axis]);
            let mut declared = self.settings.group_sizes[axis].iter().copied();
            let declared = declared.find(|&group| group > 0 && size.div_ceil(group) == count);
            declared
                .map(|group| group.min(size))
                .or(size.is_multiple_of(count).then(|| size / count))
        };
        let fault = || format!("{counts:?} scales do not divide its {shape:?} weights into groups");
        repeat(0).zip(repeat(1)).map(Into::into).ok_or_else(fault)
    }

    fn zero_points(
        &self,
        shape: [usize; 2],
        counts @ [rows, groups]: [usize; 2],
        unsigned: Number,
    ) -> Result<Option<(Offset, Field)>, String> {
        let Some(zeros) = &self.zero_points else {
            let missing = || "its zero points are missing".into();
            return self.settings.may_be_symmetric.then_some(None).ok_or_else(missing);
        };
        let per_word = 32 / unsigned.bits();
        let (words, padded) = (rows.div_ceil(per_word), rows.next_multiple_of(per_word));
        let field = match zeros.number()? {
            Number::I32 if self.has_groups_first() && zeros.shape == [groups, words] => {
                let order = if self.kind == Codes::Awq { Order::EvenFirst } else { Order::Rows };
                zeros.field(unsigned, order, [groups, padded])?.transposed()
            }
            Number::I32 if self.kind == Codes::Packed && zeros.shape == [words, groups] => {
                zeros.field(unsigned, Order::Words, [padded, groups])?
            }
            Number::I8 if !self.has_groups_first() && zeros.grid(shape) == Ok(counts) => {
                zeros.field(Number::I8, Order::Rows, counts)?
            }
            _ => {
                let (shape, dtype) = (&zeros.shape, &zeros.dtype);
                return Err(format!(
                    "zero points of {shape:?} in {dtype} do not fit {counts:?} scales"
                ));
            }
        };
        let is_lowered = self.settings.method == Method::Gptq;
        Ok(Some((if is_lowered { Offset::LoweredZeroPoint } else { Offset::ZeroPoint }, field)))
    }
}
