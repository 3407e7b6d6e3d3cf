//! Weight types: what their bytes mean, and that the kernels agree.

use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::tensor::Encoding;
use penstock_backend::{DType, GraphBuilder, KvType, Tensor};
use penstock_cpu::Isa;

use crate::fixtures::{assert_same_bits, floats, in_one_chunk, load, one_product, random, tensor};
use crate::samples::all_samples;
use crate::twin;

const COLUMNS: usize = 512;
const DECODED: &str = include_str!("../data/decoded.txt");

fn named(name: &str) -> DType {
    [DType::GGUF, &[DType::Mlx4, DType::Mlx8]]
        .concat()
        .into_iter()
        .find(|dtype| format!("{dtype:?}") == name)
        .unwrap()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|i| u8::from_str_radix(&text[i..i + 2], 16).unwrap()).collect()
}

fn mlx(dtype: DType, shape: [usize; 2], codes: Vec<u8>, factors: [Tensor; 2]) -> Tensor {
    Tensor::with_factors("weight", dtype, shape, Arc::new(codes), 0, factors).unwrap()
}

/// A row of each type, and its values as the type's own library gives them.
fn recorded() -> impl Iterator<Item = (Tensor, Vec<f32>)> {
    let lines = DECODED.lines().filter(|line| !line.starts_with(['#', '=']));
    lines.map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        let (dtype, bytes) = (named(words[0]), unhex(words[2]));
        let row = match words[3..] {
            [float, scales, biases] => {
                let (float, size) = (named(float), named(float).block().1);
                let factor = |hex: &str| tensor(float, [1, hex.len() / 2 / size], unhex(hex));
                mlx(dtype, [1, COLUMNS], bytes, [scales, biases].map(factor))
            }
            _ => tensor(dtype, [1, COLUMNS], bytes),
        };
        (row, tensor(DType::F32, [1, COLUMNS], unhex(words[1])).to_f32())
    })
}

#[test]
fn every_quantized_type_decodes_as_its_own_library_does() {
    let mut unseen: Vec<_> =
        DType::GGUF.iter().copied().filter(|dtype| dtype.block().0 > 1).collect();
    for (row, expected) in recorded() {
        assert_eq!(row.to_f32(), expected, "{row:?}");
        unseen.retain(|&dtype| dtype != row.dtype());
    }
    // Only a sum is recorded of so many values that they reach every entry of a codebook.
    for (name, sum) in DECODED.lines().filter_map(|it| it.strip_prefix("= ")?.split_once(' ')) {
        let (dtype, count) = (named(name), 1 << 18);
        let byte = |at: usize| {
            let mixed = (at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let byte = ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8;
            if name.ends_with("FP4") { byte.min(254) } else { byte }
        };
        let bytes = (0..dtype.row_bytes(count).unwrap()).map(byte).collect();
        let values = tensor(dtype, [1, count], bytes).to_f32().into_iter().zip(1..);
        let terms = values.filter(|it| it.0.is_finite()).map(|(x, at)| u64::from(x.to_bits()) * at);
        assert_eq!(terms.fold(0, u64::wrapping_add).to_string(), sum, "{dtype}");
        unseen.retain(|&it| it != dtype);
    }
    assert_eq!(unseen, []);
}

/// A matrix in the format of `example`, whose bytes are random or, in the first rows, extreme.
fn matrix_like(example: &Tensor, [rows, columns]: [usize; 2], rng: &mut Rng) -> Tensor {
    let (dtype, format) = (example.dtype(), example.format().unwrap());
    let size = dtype.row_bytes(columns).unwrap();
    let extreme = [0x00, 0xff, 0x7f, 0x80];
    let byte = |i: usize| extreme.get(i / size).copied().unwrap_or_else(|| rng.u8(..));
    let mut bytes: Vec<u8> = (0..rows * size).map(byte).collect();
    // Clearing an exponent's top bit keeps a scale finite and small.
    let floats: &[usize] = match dtype {
        DType::Mlx4 | DType::Mlx8 => {
            let (shape, size) = ([rows, columns / format.span], format.scale_type.block().1);
            let mut factor = || {
                let byte =
                    |i| if i % size + 1 == size { rng.u8(..) & 0x83 | 0x38 } else { rng.u8(..) };
                tensor(format.scale_type, shape, (0..rows * shape[1] * size).map(byte).collect())
            };
            return mlx(dtype, [rows, columns], bytes, [factor(), factor()]);
        }
        DType::Q2_K => &[80, 82],
        DType::Q3_K => &[108],
        DType::Q6_K => &[208],
        _ if format.has_minimum => &[0, 2],
        _ => &[0],
    };
    for unit in bytes.chunks_exact_mut(dtype.block().1) {
        for start in floats {
            unit[start + 1] = unit[start + 1] & 0xbf | 0x20;
        }
    }
    tensor(dtype, [rows, columns], bytes)
}

#[test]
fn every_quantized_type_multiplies_as_the_twin_does_and_close_to_its_values() {
    let mut rng = Rng::with_seed(3);
    for (example, _) in recorded() {
        // The last panel is not full, nor is the last stretch where the type allows it.
        let (rows, columns) = (150, 512 + example.format().unwrap().span);
        let weight = matrix_like(&example, [rows + 2, columns], &mut rng).slice(0..rows);
        check_products(&weight, &mut rng);
    }
}

fn check_products(weight: &Tensor, rng: &mut Rng) {
    let (rows, columns) = (weight.rows(), weight.columns());
    let mut inputs = [vec![3.0; columns], vec![-3.0; columns]].concat();
    inputs.extend((0..(rows - 2) * columns).map(|_| rng.f32().powi(3) * 4.0 - 1.0));
    let graph = one_product(floats([rows, columns], &inputs), weight.clone());
    let tokens: Vec<u32> = (0..rows as u32).collect();
    let expected = twin::logits(&graph, KvType::F16, &tokens);

    let values = weight.to_f32();
    for (input, found) in inputs.chunks(columns).zip(&expected) {
        for (row, found) in values.chunks(columns).zip(found) {
            let exact: f32 = row.iter().zip(input).map(|(a, b)| a * b).sum();
            let norm = row.iter().map(|x| x * x).sum::<f32>().sqrt();
            assert!((found - exact).abs() <= 0.03 * norm, "{weight:?}: {found}, not {exact}");
        }
    }
    for isa in Isa::available() {
        let mut backend = load(&graph, KvType::F16, isa, 2);
        let alone = (0..4).map(|row| row..row + 1);
        for rows in alone.chain((2..=13).chain([rows]).map(|count| 0..count)) {
            let found = in_one_chunk(&mut backend, &tokens[rows.clone()]);
            let case = format!("{weight:?} {isa} {rows:?}");
            assert_same_bits(&found, &expected[rows], &case);
        }
    }
}

#[test]
fn codebooks_fp4_and_scales_apart_multiply_as_the_twin_does_and_close_to_their_values() {
    let mut rng = Rng::with_seed(6);
    for weight in all_samples(&mut rng, 40, 300) {
        check_products(&weight, &mut rng);
    }
}

#[test]
fn an_embedding_that_is_also_the_output_matrix_gives_the_same_rows() {
    let mut rng = Rng::with_seed(4);
    let tables = recorded().map(|(example, _)| matrix_like(&example, [40, 512], &mut rng));
    let float = random(&mut Rng::with_seed(1), DType::BF16, [40, 512]);
    for table in tables.chain([float]).chain(all_samples(&mut Rng::with_seed(2), 40, 300)) {
        let (graph, tokens) = (one_product(table.clone(), table.clone()), [0, 1, 17, 39]);
        let found = in_one_chunk(&mut load(&graph, KvType::F16, Isa::best(), 1), &tokens);
        let expected = twin::logits(&graph, KvType::F16, &tokens);
        assert_same_bits(&found, &expected, &format!("{table:?}"));
    }
}

#[test]
fn a_slice_of_mlx_rows_keeps_their_scales() {
    let (example, _) = recorded().last().unwrap();
    let whole = matrix_like(&example, [9, 128], &mut Rng::with_seed(1));
    assert_eq!(whole.slice(5..8).to_f32(), whole.to_f32()[5 * 128..8 * 128]);
}

#[test]
fn mlx_codes_without_fitting_factors_are_refused() {
    let codes = || Arc::new(vec![0; 128]);
    assert!(Tensor::new("w", DType::Mlx4, [1, 256], codes(), 0).is_err());
    for groups in [1, 3, 16] {
        let factors = [(); 2].map(|()| floats([1, groups], &vec![1.0; groups]));
        let error = Tensor::with_factors("w", DType::Mlx4, [1, 256], codes(), 0, factors);
        assert!(error.unwrap_err().to_string().contains("groups of 32, 64 or 128"));
    }
}

#[test]
fn an_encoded_value_is_within_a_step_of_the_original() {
    let mut rng = Rng::with_seed(5);
    let mut values: Vec<f32> = (0..COLUMNS).map(|_| rng.f32() * 2.0 - 1.0).collect();
    values[..32].fill(0.0);
    // Q4_0 has no level for the opposite of its farthest value.
    for (encoding, error) in [(Encoding::Q8_0, 0.51 / 127.0), (Encoding::Q4_0, 1.01 / 8.0)] {
        let mut bytes = Vec::new();
        encoding.encode(&values, &mut bytes);
        let decoded = tensor(encoding.dtype(), [1, COLUMNS], bytes).to_f32();
        assert!(decoded.iter().zip(&values).all(|(a, b)| (a - b).abs() <= error), "{encoding}");
    }
}

#[test]
fn a_misshapen_or_cut_tensor_is_named() {
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(floats([2, 3], &[0.0; 6]));
    let error = graph.project(embedded, [floats([3, 2], &[0.0; 6])]).unwrap_err();
    assert_eq!(error.to_string(), "weight: has shape 3 x 2, but the model needs 3 x 3");

    let error = Tensor::new("cut", DType::Q8_0, [2, 32], Arc::new(vec![0; 70]), 4).unwrap_err();
    assert_eq!(error.to_string(), "cut: needs 68 bytes from 4, but only 70 exist");
}
