//! Functions, gates and rearrangements within a row, against the twin.

use penstock_backend::graph::Function;
use penstock_backend::{Activation, DType};

use crate::Subject;
use crate::operations::check;
use crate::tables::Tables;

pub fn every_activation_and_function_equals_the_twin(subject: &Subject) {
    for activation in [
        Activation::Sigmoid,
        Activation::Identity,
        Activation::ReluSquared,
        Activation::ClampedSwiglu { limit: 1.5 },
    ] {
        // On its own, and fused with its products.
        for dtype in [None, Some(DType::F32), Some(DType::Q8_0)] {
            let mut graph = Tables::new();
            let [mut gate, up] =
                [(); 2].map(|()| graph.input(if dtype.is_some() { 32 } else { 37 }, 4.0));
            if let Some(dtype) = dtype {
                let [gates, ups] = [(); 2].map(|()| graph.weight(dtype, 37, 32));
                gate = graph.gated(up, activation, gates, ups).unwrap();
            } else {
                graph.gate(activation, gate, up).unwrap();
            }
            let tolerance = subject.tolerance.float.max(subject.tolerance.quantized);
            check(subject, &graph.ending_in(gate), tolerance, &format!("{activation:?} {dtype:?}"));
        }
    }
    for function in [
        Function::Gelu,
        Function::Tanh,
        Function::ReluSquared,
        Function::SoftCap(2.5),
        Function::GeluTanh,
        Function::Clamp { min: -1.0, max: 2.5 },
        Function::Clamp { min: f32::NEG_INFINITY, max: 0.5 },
    ] {
        let mut graph = Tables::new();
        let value = graph.input(37, 4.0);
        graph.apply(value, function).unwrap();
        check(subject, &graph.ending_in(value), subject.tolerance.float, &format!("{function:?}"));
    }
}

pub fn zeros_factors_and_gathers_equal_the_twin(subject: &Subject) {
    for (heads, size) in [(1, 3), (5, 61)] {
        let (mut graph, width) = (Tables::new(), heads * size);
        let [value, other, score] = [width, 2 * heads, 1].map(|width| graph.input(width, 3.0));
        let factors = graph.weight(DType::F16, 1, width);
        graph.multiply(value, factors).unwrap();
        graph.weigh(value, score).unwrap();
        let parts = [(value, 2..size), (other, 1..2), (value, 0..1)];
        let joined = graph.gather(&parts, heads).unwrap();
        // It takes over the buffer of `value`.
        let sum = graph.zeros(width);
        graph.add_onto(sum, joined).unwrap();
        let split = graph.gather(&[(sum, 1..width)], 1).unwrap();
        check(subject, &graph.ending_in(split), subject.tolerance.float, &format!("{heads} heads"));
    }
}

pub fn products_by_head_equal_the_twin(subject: &Subject) {
    for (dtype, heads, [rows, columns]) in [
        (DType::F32, 1, [3, 5]),
        (DType::F32, 3, [35, 19]),
        (DType::F16, 2, [9, 40]),
        (DType::Q8_0, 3, [33, 64]),
        (DType::Q4_K, 2, [5, 512]),
    ] {
        let mut graph = Tables::new();
        let input = graph.input(heads * columns, 1.0);
        let weights = (0..heads).map(|_| graph.weight(dtype, rows, columns)).collect();
        let out = graph.project_heads(input, weights).unwrap();
        let case = format!("{heads} of {rows} x {columns} in {dtype}");
        check(subject, &graph.ending_in(out), subject.tolerance_in(dtype), &case);
    }
}
