//! Encoders, against the scalar twin.

use penstock_backend::{DType, KvType};

use crate::Subject;
use crate::encoder_twin::{POSITIONS, cases, encoder, varied_encoder};
use crate::fixtures::{batch, chunk, tokens};
use crate::subject::assert_near;

pub fn an_encoder_equals_the_twin_in_any_company(subject: &Subject) {
    let exactness = subject.tolerance;
    for (dtype, heads, tolerance) in [
        (DType::F32, [1, 16], exactness.float),
        (DType::F16, [4, 2], exactness.compounded),
        (DType::Q8_0, [3, 2], exactness.compounded),
    ] {
        let (graph, case) = (encoder(dtype, heads), dtype.to_string());
        let (chunks, expected) = cases(subject.product, &graph);
        let mut model = subject.load(&graph, KvType::F16);
        let together = model.run(batch(chunks.clone()));
        assert_near(&together, &expected, tolerance, &case);
        let alone: Vec<_> = chunks.into_iter().flat_map(|one| model.run(batch([one]))).collect();
        model.assert_same(&alone, &together, &case);
    }
}

pub fn two_way_attention_takes_groups_rotations_a_window_and_a_bias(subject: &Subject) {
    let graph = varied_encoder();
    let (chunks, expected) = cases(subject.product, &graph);
    let mut model = subject.load(&graph, KvType::F16);
    let together = model.run(batch(chunks.clone()));
    assert_near(&together, &expected, subject.tolerance.float, "together");
    let alone: Vec<_> = chunks.into_iter().flat_map(|one| model.run(batch([one]))).collect();
    model.assert_same(&alone, &together, "alone");
}

pub fn an_encoder_refuses_part_of_a_sequence_and_one_that_is_too_long(subject: &Subject) {
    let mut model = subject.load(&encoder(DType::F32, [4, 2]), KvType::F16);
    for bad in [chunk(1, &[1], &[0]), chunk(0, &tokens(1, POSITIONS + 1), &[0, 1, 2])] {
        let error = model.backend.submit(batch([bad])).unwrap_err().to_string();
        assert!(error.contains("whole sequences of up to 70"), "{error}");
    }
}
