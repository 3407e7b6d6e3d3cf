//! Views of tensors, and what covers scales that are stored apart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use penstock_backend::tensor::{Field, Number, Order, Parts};
use penstock_backend::{DType, KvType, Tensor, TensorBytes};
use penstock_cpu::Isa;

use crate::fixtures::{assert_same_bits, in_one_chunk, load, one_product, random};
use crate::samples::{all_samples, field, in_act_order, parts};
use crate::twin;

fn every_kind(rng: &mut Rng) -> Vec<Tensor> {
    let own = [DType::F32, DType::BF16, DType::Q4_K].map(|dtype| random(rng, dtype, [64, 256]));
    [&own[..], &all_samples(rng, 64, 64)].concat()
}

fn rows_of(tensor: &Tensor) -> Vec<Vec<f32>> {
    tensor.to_f32().chunks(tensor.columns()).map(<[f32]>::to_vec).collect()
}

#[test]
fn some_rows_keep_their_type_and_their_values() {
    for whole in every_kind(&mut Rng::with_seed(1)) {
        let (odd, all) = (whole.slice(4..63).every_other_row(1).unwrap(), rows_of(&whole));
        let picked = odd.slice(2..9).select_rows(&[6, 0, 3, 3]).every_other_row(0).unwrap();
        assert_eq!((odd.rows(), odd.dtype(), picked.format()), (29, whole.dtype(), whole.format()));
        assert_eq!(rows_of(&picked), [21, 15].map(|row| all[row].clone()), "{whole:?}");
        assert_eq!(rows_of(&picked.copied()), rows_of(&picked), "{whole:?}");
    }
}

#[test]
fn a_transposed_view_has_columns_for_rows_and_a_second_one_restores_the_type() {
    for whole in every_kind(&mut Rng::with_seed(2)) {
        for part in [whole.clone(), whole.slice(3..40)] {
            let (flipped, rows) = (part.transposed().unwrap(), rows_of(&part));
            let columns = (0..part.columns()).flat_map(|at| rows.iter().map(move |row| row[at]));
            assert_eq!(flipped.to_f32(), columns.collect::<Vec<_>>(), "{part:?}");
            assert_eq!((flipped.size(), flipped.stored_dtype()), (part.size(), part.dtype()));
            assert!(part.format().is_some() || flipped.dtype() == part.dtype());
            let back = flipped.transposed().unwrap();
            assert_eq!((back.format(), rows_of(&back)), (part.format(), rows), "{part:?}");
        }
    }
}

#[test]
fn fp8_in_tiles_stays_fp8_when_transposed_and_views_multiply_as_the_twin_does() {
    let (mut rng, shape) = (Rng::with_seed(3), [72, 90]);
    let tiles = parts(&mut rng, DType::FP8, shape, DType::F32, [32, 64]);
    let fp8 = Tensor::from_parts("weight", DType::FP8, shape, tiles).unwrap();
    for stored in [fp8, random(&mut rng, DType::BF16, shape)] {
        let [gate, up] = [0, 1].map(|it| stored.transposed().unwrap().every_other_row(it).unwrap());
        assert_eq!(up.dtype(), stored.dtype());
        // They start within the same bytes, but the embedding is not the output matrix.
        let (graph, tokens) = (one_product(gate, up), [0, 44, 7]);
        let found = in_one_chunk(&mut load(&graph, KvType::F16, Isa::best(), 2), &tokens);
        assert_same_bits(&found, &twin::logits(&graph, KvType::F16, &tokens), "a view");
    }
}

struct Changing([[u8; 4]; 2], AtomicBool);

impl TensorBytes for Changing {
    fn bytes(&self) -> &[u8] {
        &self.0[usize::from(self.1.load(Ordering::Relaxed))]
    }
}

#[test]
fn a_changed_scale_changes_a_rows_checksum_and_not_a_copy() {
    let file = Arc::new(Changing([1.0, 2.0].map(f32::to_le_bytes), false.into()));
    let scale = Field::new(Number::Float(DType::F32), Order::Rows, [1, 1], file.clone(), 0);
    let codes = field(Number::E4M3, [2, 32], vec![0x38; 64]);
    let parts = Parts::new(codes, scale.unwrap().repeated([2, 32]));
    let tensor = Tensor::from_parts("weight", DType::FP8, [2, 32], parts).unwrap();
    let (before, copy) = (tensor.row_checksum(1), tensor.copied());
    file.1.store(true, Ordering::Relaxed);
    assert_ne!(tensor.row_checksum(1), before);
    assert_eq!((copy.to_f32(), tensor.to_f32()), (vec![1.0; 64], vec![2.0; 64]));
}

#[test]
fn groups_that_are_uneven_or_out_of_order_unasked_are_refused() {
    let good = in_act_order(&mut Rng::with_seed(4), [8, 64], 32);
    let uneven = Some(field(Number::I32, [1, 64], [[9, 0, 0, 0]; 64].concat()));
    for (parts, cause) in [
        (Parts { is_reordered: false, ..good.clone() }, "desc_act is not set"),
        (Parts { groups: uneven, ..good }, "does not give each group 32 columns"),
    ] {
        let tensor = Tensor::from_parts("weight", DType::Int4, [8, 64], parts).unwrap();
        assert!(tensor.check().unwrap_err().to_string().contains(cause));
    }
}
