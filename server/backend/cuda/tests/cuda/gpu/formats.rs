//! The formats that the suite leaves out, since they differ from its own only in their constants.

use fastrand::Rng;
use penstock_backend::{DType, KvType};
use penstock_suite::assert_near;
use penstock_suite::fixtures::{one_product, random};
use penstock_suite::samples::{all_samples, is_typical};

use super::{TOLERANCE, subject, twin};

#[test]
#[ignore = "needs a driver"]
fn the_rarer_formats_multiply_as_the_twin_does() {
    let mut rng = Rng::with_seed(1);
    for weight in all_samples(&mut rng, 11, 259).into_iter().filter(|it| !is_typical(it)) {
        let inputs = random(&mut rng, DType::F32, [weight.rows(), weight.columns()]);
        let expected = twin::product(&weight, &inputs.slice(3..4).to_f32());
        let mut model = subject().load(&one_product(inputs, weight.clone()), KvType::F16);
        let case = format!("{weight:?}");
        assert_near(&model.in_one_chunk(&[3]), &[expected], TOLERANCE.quantized, &case);
    }
}
