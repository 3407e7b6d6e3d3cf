//! What a product on tensor cores rounds. The order of its sums is left to a tolerance.

use half::{bf16, f16};
use penstock_backend::{DType, Tensor};

fn to_bf16(x: f32) -> f32 {
    bf16::from_f32(x).to_f32()
}

pub fn product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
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
    let mut numbers = Vec::new();
    for block in (0..weight.rows()).flat_map(|row| weight.blocks(row)) {
        for half in 0..2 {
            let (mut scale, mut minimum) = block.factors(&format, half);
            if format.bits < 8 && !format.nonlinear {
                (scale, minimum) = (to_bf16(scale), to_bf16(minimum));
            }
            let steps = (16 * half..16 * half + 16).map(|i| block.step(&format, i) as f32);
            numbers.extend(steps.map(|step| to_bf16(step.mul_add(scale, minimum))));
        }
    }
    numbers
}
