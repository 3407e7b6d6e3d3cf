//! What a product on tensor cores rounds. The order of its sums is left to a tolerance.

use half::{bf16, f16};
use penstock_backend::{DType, Tensor};

fn to_bf16(x: f32) -> f32 {
    bf16::from_f32(x).to_f32()
}

pub fn product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
    if weight.is_reordered() {
        return product(&weight.decoded(DType::F16), input);
    }
    let round = |&x: &f32| match weight.dtype() {
        DType::F32 => x,
        DType::F16 => f16::from_f32(x.clamp(-65504.0, 65504.0)).to_f32(),
        _ => to_bf16(x),
    };
    let input: Vec<f32> = input.iter().map(round).collect();
    let output = |row: &[f32]| {
        row.iter().zip(&input).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
    };
    widened(weight).chunks(input.len()).map(output).collect()
}

fn widened(weight: &Tensor) -> Vec<f32> {
    let Some(format) = weight.format() else { return weight.to_f32() };
    if format.bits == 8 || format.nonlinear {
        return weight.to_f32().into_iter().map(to_bf16).collect();
    }
    let mut numbers = Vec::new();
    for block in (0..weight.rows()).flat_map(|row| weight.blocks(row)) {
        for half in 0..2 {
            let (scale, offset) = block.stored_factors(&format, half);
            let (zero, minimum) = if format.has_zero_point { (offset, 0.0) } else { (0.0, offset) };
            let steps = (16 * half..16 * half + 16).map(|i| block.step(&format, i) as f32 + zero);
            numbers.extend(steps.map(|it| to_bf16(it.mul_add(to_bf16(scale), to_bf16(minimum)))));
        }
    }
    numbers
}
