//! Quantized folders that are damaged at random.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use penstock_testkit::Encoding;
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::assert_refused;
use crate::quantized_cases::{Case, case, cases, f32s, load, model};

const TYPES: [Dtype; 9] = {
    use Dtype::{BF16, F4, F8_E4M3, F8_E8M0, F16, F32, I8, I32, U8};
    [BF16, F4, F8_E4M3, F8_E8M0, F16, F32, I8, I32, U8]
};
const LEAVES: [&str; 8] = [
    "weight_scale",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_g_idx",
    "weight_packed",
    "qzeros",
    "g_idx",
];

fn damage_settings(value: &mut Value, rng: &mut Rng) {
    let inner: Vec<_> = match value {
        Value::Object(all) if !all.is_empty() => all.values_mut().collect(),
        Value::Array(all) if !all.is_empty() => all.iter_mut().collect(),
        _ => {
            let others = json!([null, true, false, -1, 0, 1, 4, 8, 48, 96, i64::MAX, u64::MAX, {}]);
            *value = rng.choice(others.as_array().unwrap()).unwrap().clone();
            return;
        }
    };
    damage_settings(rng.choice(inner).unwrap(), rng);
}

/// The file stays valid safetensors.
fn damage(case: &mut Case, rng: &mut Rng) {
    let Some(leaf) = rng.choice(case.parts.keys()).cloned() else { return };
    let (mut dtype, mut shape, mut bytes) = case.parts.remove(&leaf).unwrap();
    let axis = rng.usize(..=shape.len());
    let mut leaves = vec![leaf.as_str()];
    match (rng.u8(..9), shape.get(axis).copied()) {
        (0, _) => leaves.clear(),
        (1, _) => leaves.extend(rng.choice(LEAVES)),
        (2, _) => dtype = rng.choice(TYPES).unwrap(),
        (3, _) => rng.fill(&mut bytes),
        (4, _) => damage_settings(&mut case.config, rng),
        (5, _) => shape.reverse(),
        (6, _) => shape = vec![0, rng.choice([1, 1 << 40, usize::MAX]).unwrap()],
        (_, None) => shape.insert(0, rng.usize(1..3)),
        (_, Some(size)) if size > 1 << 20 => {}
        (_, Some(size)) => shape[axis] = rng.choice([1, size / 2, size + 1, 2 * size]).unwrap(),
    }
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
    if let Some(bits) = bits.filter(|&bits| bits.is_multiple_of(8) && bits < 1 << 24) {
        bytes.resize(bits / 8, 0x30);
        let part = (dtype, shape, bytes);
        case.parts.extend(leaves.into_iter().map(|leaf| (leaf.into(), part.clone())));
    }
}

#[test]
fn damaged_parts_and_settings_load_or_are_refused_and_never_panic() {
    let (mut rng, mut outcomes) = (Rng::with_seed(1), [0; 2]);
    for (name, sound) in cases() {
        for round in 0..8 {
            let mut case = sound.clone();
            (0..=round % 3).for_each(|_| damage(&mut case, &mut rng));
            let loads = catch_unwind(AssertUnwindSafe(|| load(&case.temp()).is_ok()));
            outcomes[usize::from(loads.unwrap_or_else(|_| panic!("{name}, round {round}")))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}

#[test]
fn a_stack_of_very_many_tiny_experts_is_refused_before_it_is_cut_up() {
    let (name, count) = ("model.layers.0.mlp.switch_mlp.up_proj.weight", (1 << 18) + 1);
    let codes = (name.into(), (Dtype::F8_E4M3, vec![count, 1, 1], vec![0; count]));
    let tensors = [codes, (format!("{name}_scale"), f32s(&[], &[1.0]))];
    let folder = case("fp8-tensor").write(model().folder(Encoding::F32), tensors.into());
    assert_refused(folder, "stacks hold more than 262144 matrices");
}
