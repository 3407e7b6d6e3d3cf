//! A matrix of weights, or a stack of them, and its products. Activations are F32.

use mlx_rs::error::Result;
use mlx_rs::ops::{dequantize, gather_mm, gather_qmm, quantized_matmul, stack};
use mlx_rs::transforms::eval;
use mlx_rs::{Array, Dtype};
use penstock_backend::{DType, Tensor};

use super::affine::Layout;
use super::arrays::{floats, from_bytes};

/// How a matrix is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Float(Dtype),
    Affine(Layout),
}

impl Form {
    pub const F32: Self = Self::Float(Dtype::Float32);

    /// The form that is nearest to the file's.
    pub fn of(tensor: &Tensor) -> Self {
        match (Layout::of(tensor), tensor.dtype()) {
            (Some(layout), _) => Self::Affine(layout),
            (None, DType::F16) => Self::Float(Dtype::Float16),
            (None, DType::BF16) => Self::Float(Dtype::Bfloat16),
            (None, _) => Self::F32,
        }
    }

    /// A form that suits all of a stack. MLX's CPU build multiplies stacked floats in F32 alone.
    pub fn of_stack(tensors: &[&Tensor]) -> Self {
        let form = Self::of(tensors[0]);
        let multiplies = matches!(form, Self::Affine(_)) || cfg!(target_os = "macos");
        if multiplies && tensors.iter().all(|it| Self::of(it) == form) { form } else { Self::F32 }
    }

    pub fn bytes(self, tensor: &Tensor) -> usize {
        let values = tensor.rows() * tensor.columns();
        match self {
            Self::Affine(layout) => layout.bytes(values),
            Self::F32 => 4 * values,
            Self::Float(_) => 2 * values,
        }
    }

    fn convert(self, tensor: &Tensor) -> Result<Vec<Array>> {
        let parts = match self {
            Self::Affine(layout) => layout.convert(tensor)?.into(),
            Self::Float(dtype) if self == Self::of(tensor) => {
                vec![from_bytes(&tensor.bytes(), tensor.rows(), dtype)?]
            }
            Self::Float(_) => {
                vec![floats(&tensor.to_f32()).reshape(&[tensor.rows() as i32, -1])?]
            }
        };
        tensor.release();
        Ok(parts)
    }
}

pub struct Matrix {
    form: Form,
    /// The floats, or the codes, the scales and the biases.
    parts: Vec<Array>,
}

impl Matrix {
    pub fn load(tensor: &Tensor) -> Result<Self> {
        let form = Form::of(tensor);
        Self::evaluated(form, form.convert(tensor)?)
    }

    pub fn load_stack(tensors: &[&Tensor]) -> Result<Self> {
        let form = Form::of_stack(tensors);
        let each = tensors.iter().map(|tensor| form.convert(tensor)).collect::<Result<Vec<_>>>()?;
        let stacked = |part: usize| stack(&each.iter().map(|it| &it[part]).collect::<Vec<_>>(), 0);
        Self::evaluated(form, (0..each[0].len()).map(stacked).collect::<Result<_>>()?)
    }

    /// Pending work belongs to the thread that asked for it, and steps run on another.
    fn evaluated(form: Form, parts: Vec<Array>) -> Result<Self> {
        eval(&parts)?;
        Ok(Self { form, parts })
    }

    /// The values in these rows.
    pub fn rows(&self, indices: &Array) -> Result<Array> {
        let part = |index: usize| self.parts[index].take_axis(indices, 0);
        match self.form {
            Form::Float(_) => part(0)?.as_dtype(Dtype::Float32),
            Form::Affine(Layout { bits, group }) => {
                dequantize(part(0)?, part(1)?, &part(2)?, group as i32, bits as i32)
            }
        }
    }

    /// For 16-bit weights the input is narrowed, or MLX would widen the matrix in every step.
    pub fn times(&self, input: &Array) -> Result<Array> {
        let parts = &self.parts;
        match self.form {
            Form::Float(dtype) => {
                input.as_dtype(dtype)?.matmul(parts[0].transpose()?)?.as_dtype(Dtype::Float32)
            }
            Form::Affine(Layout { bits, group }) => {
                let [group, bits] = [group as i32, bits as i32];
                quantized_matmul(input, &parts[0], &parts[1], &parts[2], true, group, bits)
            }
        }
    }

    /// Multiplies each row of `input`, which is `[rows, 1, columns]`, by the matrix that it picks.
    pub fn picked_times(&self, picks: &Array, is_sorted: bool, input: &Array) -> Result<Array> {
        let parts = &self.parts;
        match self.form {
            Form::Float(dtype) => {
                let (input, weights) = (input.as_dtype(dtype)?, parts[0].swap_axes(-1, -2)?);
                gather_mm(input, weights, None, picks, is_sorted)?.as_dtype(Dtype::Float32)
            }
            Form::Affine(Layout { bits, group }) => {
                let [group, bits] = [group as i32, bits as i32];
                let (codes, scales, biases) = (&parts[0], &parts[1], &parts[2]);
                gather_qmm(input, codes, scales, biases, None, picks, true, group, bits, is_sorted)
            }
        }
    }
}
