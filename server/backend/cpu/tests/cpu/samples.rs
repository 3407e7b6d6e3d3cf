//! Random matrices in each format that has a codebook, FP4, or scales apart from its codes.

use std::sync::Arc;

use fastrand::Rng;
use half::f16;
use penstock_backend::tensor::{Field, Number, Offset, Order, Parts, WholeScale};
use penstock_backend::{DType, Tensor};

pub fn field(number: Number, shape: [usize; 2], bytes: Vec<u8>) -> Field {
    Field::new(number, Order::Rows, shape, Arc::new(bytes), 0).unwrap()
}

fn floats(rng: &mut Rng, dtype: DType, shape: [usize; 2], size: f32) -> Field {
    let float = |_| dtype.float_bytes(size * (rng.f32() + 0.1)).into_iter().take(dtype.block().1);
    field(Number::Float(dtype), shape, (0..shape[0] * shape[1]).flat_map(float).collect())
}

/// Any bytes but FP8's NaN.
fn bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    (0..count)
        .map(|_| Some(rng.u8(..)).filter(|byte| byte & 0x7f != 0x7f).unwrap_or(0x7e))
        .collect()
}

/// One of GGUF's types.
pub fn self_contained(rng: &mut Rng, dtype: DType, shape @ [rows, columns]: [usize; 2]) -> Tensor {
    let mut bytes = bytes(rng, rows * dtype.row_bytes(columns).unwrap());
    for unit in bytes.chunks_exact_mut(dtype.block().1) {
        match dtype {
            DType::MXFP4 => unit[0] = rng.u8(119..125),
            DType::NVFP4 => unit[..4].fill_with(|| rng.u8(..40)),
            DType::IQ1_M => unit[55] = unit[55] & 15 | 0x10,
            _ => unit[..2].copy_from_slice(&f16::from_f32((rng.f32() - 0.4) / 256.0).to_le_bytes()),
        }
    }
    let whole = || WholeScale { number: floats(rng, DType::F32, [1, 1], 1.0), divides: false };
    let whole = (dtype == DType::NVFP4).then(whole);
    Tensor::with_whole_scale("weight", dtype, shape, Arc::new(bytes), 0, whole).unwrap()
}

/// Codes, and a scale for each `tile` of them.
pub fn parts(
    rng: &mut Rng,
    dtype: DType,
    shape: [usize; 2],
    scale: DType,
    tile: [usize; 2],
) -> Parts {
    let (number, size) = match dtype {
        DType::FP8 => (Number::E4M3, 1.0 / 448.0),
        DType::Int8 => (Number::U8, 1.0 / 256.0),
        _ => (Number::U4, 1.0 / 16.0),
    };
    let codes = field(number, shape, bytes(rng, shape[0] * shape[1]));
    let counts = [0, 1].map(|axis| shape[axis].div_ceil(tile[axis]));
    Parts::new(codes, floats(rng, scale, counts, size).repeated(tile))
}

/// As GPTQ has it.
pub fn with_zero_points(rng: &mut Rng, dtype: DType, shape: [usize; 2], group: usize) -> Parts {
    let parts = parts(rng, dtype, shape, DType::F16, [1, group]);
    let (counts, number) =
        (parts.scales.counts(), if dtype == DType::Int4 { Number::U4 } else { Number::U8 });
    let zeros = field(number, counts, bytes(rng, counts[0] * counts[1])).repeated([1, group]);
    Parts { offsets: Some((Offset::ZeroPoint, zeros)), ..parts }
}

pub fn in_act_order(rng: &mut Rng, shape @ [_, columns]: [usize; 2], group: usize) -> Parts {
    let mut groups: Vec<_> = (0..columns).map(|at| ((at / group) as i32).to_le_bytes()).collect();
    rng.shuffle(&mut groups);
    let groups = Some(field(Number::I32, [1, columns], groups.concat()));
    Parts { groups, is_reordered: true, ..with_zero_points(rng, DType::Int4, shape, group) }
}

/// One of [`all_samples`] for each way of reading weights, since a GPU compiles kernels for each.
#[allow(dead_code, reason = "the suite for every device uses it")]
pub fn samples(rng: &mut Rng, rows: usize, least_columns: usize) -> Vec<Tensor> {
    all_samples(rng, rows, least_columns).into_iter().filter(is_typical).collect()
}

pub fn is_typical(sample: &Tensor) -> bool {
    let format = sample.format().unwrap();
    match sample.dtype() {
        DType::FP8 => format.scale_type == DType::F32,
        DType::Int4 => format.has_zero_point && !sample.is_reordered(),
        dtype => matches!(dtype, DType::IQ2_XS | DType::MXFP4 | DType::NVFP4),
    }
}

/// Each has at least so many columns. Where it may, a row ends within a span or a block.
pub fn all_samples(rng: &mut Rng, rows: usize, least_columns: usize) -> Vec<Tensor> {
    use DType::{BF16, F32, FP8, Int4, Int8};
    let own = DType::GGUF.iter().skip_while(|&&dtype| dtype != DType::IQ1_S);
    let shape_of = |dtype: DType| [rows, least_columns.next_multiple_of(dtype.block().0)];
    let mut all: Vec<_> = own.map(|&dtype| self_contained(rng, dtype, shape_of(dtype))).collect();
    let (shape, ragged) = (shape_of(Int4), [rows, least_columns]);
    let apart = [
        (FP8, ragged, parts(rng, FP8, ragged, F32, [8, 128])),
        (FP8, shape, parts(rng, FP8, shape, BF16, [1, 32])),
        (Int4, shape, parts(rng, Int4, shape, BF16, [1, 128])),
        (Int4, shape, with_zero_points(rng, Int4, shape, 64)),
        (Int4, shape, in_act_order(rng, shape, 64)),
        (Int8, shape, parts(rng, Int8, shape, F32, [1, shape[1]])),
        (Int8, shape, with_zero_points(rng, Int8, shape, 128)),
    ];
    let tensor = |(dtype, shape, parts)| Tensor::from_parts("weight", dtype, shape, parts).unwrap();
    all.extend(apart.map(tensor));
    all
}
