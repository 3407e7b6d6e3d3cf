//! Folders in each library's layout.

use std::cell::RefCell;
use std::collections::BTreeMap;

use penstock_backend::graph::Op;
use penstock_backend::{DType, Expert, Tensor};
use penstock_model::Model;
use penstock_testkit::{Encoding, GgufTensor, TempModel};
use safetensors::Dtype;
use serde_json::json;

use crate::assert_refused;
use crate::quantized_cases::{
    COLUMNS, Case, MODULE, Stored, TOKENS, case, cases, f32s, load, model,
};
use crate::run::logits;

/// The one matrix that takes [`COLUMNS`] inputs.
fn down_matrix(model: &TempModel) -> Tensor {
    let found = RefCell::new(None);
    let note = |tensor: &Tensor| {
        if tensor.columns() == COLUMNS {
            found.replace(Some(tensor.clone()));
        }
        Vec::new()
    };
    Model::open(model).unwrap().graph().adapted(note).unwrap();
    found.take().unwrap()
}

#[track_caller]
fn assert_decodes(name: &str, case: &Case) {
    // It divides by the global scale, and we multiply by the inverse.
    let tolerance = if name == "ct-nvfp4" { 1e-4 } else { 1e-10 };
    let values = down_matrix(&case.temp()).to_f32();
    assert_eq!(values.len(), case.sums.len() * COLUMNS);
    for (row, expected) in values.chunks(COLUMNS).zip(&case.sums) {
        let found: f64 = row.iter().zip(1..).map(|(&x, at)| f64::from(x) * f64::from(at)).sum();
        assert!((found - expected).abs() < tolerance, "{name}: {found}, not {expected}");
    }
}

#[test]
fn every_layout_decodes_as_its_own_library_does_and_runs_as_its_values_do() {
    for (name, case) in cases() {
        assert_decodes(&name, &case);
        let (quantized, mut folder) = (case.temp(), model().folder(Encoding::F32));
        let matrix = down_matrix(&quantized);
        // Groups of 16 are narrower than a block, and gpt-oss's matrices are taken transposed.
        let is_decoded = ["fp8-narrow-block", "gpt-oss"].contains(&name.as_str());
        assert_eq!(matrix.format().is_none(), is_decoded, "{name}");
        folder.tensors.get_mut(&format!("{MODULE}.weight")).unwrap().1 = matrix.to_f32();
        let [found, expected] = [quantized, folder.temp()].map(|it| logits(it, &TOKENS).concat());
        let error = found.iter().zip(expected).fold(0.0, |most, (a, b)| (a - b).abs().max(most));
        let rounds_inputs = matrix.format().is_some_and(|it| it.has_whole_levels());
        assert!(error <= if rounds_inputs { 0.1 } else { 0.0 }, "{name}: {error}");
    }
    let experts = down_matrix(&case("gpt-oss").temp()).transposed().unwrap();
    assert_eq!(experts.every_other_row(1).unwrap().dtype(), DType::MXFP4);
}

#[test]
fn other_names_and_the_scales_of_activations_change_nothing() {
    let one = || Some(f32s(&[], &[0.25]));
    let mut fbgemm = case("ct-fp8-channel").with("input_scale_ub", one()).with("k_scale", one());
    fbgemm = fbgemm.with("v_global_scale", one()).with("q_zero_point", one());
    fbgemm.config = json!({"quant_method": "fbgemm_fp8"});
    let mistral = case("fp8-tensor").renamed("weight_scale_inv", "qscale_weight");
    let older = case("fp8-tensor").renamed("weight_scale_inv", "weight_scale");
    // Its words could hold codes of either width.
    let four = case("ct-int4").config["config_groups"]["group_0"].clone();
    let mixed = case("ct-int8-packed").setting("/config_groups/a", four.clone());
    let mixed_again = case("ct-int4").setting("/config_groups/group_0/weights/num_bits", json!(8));
    let mixed_again = mixed_again.setting("/config_groups/z", four);
    let unbiased = case("gptq-symmetric").with("bias", Some(f32s(&[32], &[0.0; 32])));
    let all = [fbgemm, mistral.with("qscale_act", one()), older, mixed, mixed_again, unbiased];
    all.iter().enumerate().for_each(|(at, case)| assert_decodes(&at.to_string(), case));
}

#[test]
fn a_stack_gives_each_expert_its_own_scales() {
    let mut folder = penstock_testkit::Recording::named("qwen-3-moe").folder();
    let names = folder.tensors.keys().filter(|name| name.contains(".experts."));
    let mut names: Vec<_> = names.cloned().collect();
    names.sort_by_key(|name| (name.len(), name.clone()));
    let (mut stacks, mut rng) = (BTreeMap::<_, Stored>::new(), fastrand::Rng::with_seed(1));
    for name in &names {
        let ((shape, values), (layer, rest)) =
            (folder.tensors.get_mut(name).unwrap(), name.split_once(".experts.").unwrap());
        let stack = format!("{layer}.switch_mlp.{}", rest.split_once('.').unwrap().1);
        let (signs, scale) = (values.iter().map(|it| it.signum()), rng.f32() / 4.0);
        let codes = signs.map(|sign| if sign < 0.0 { 0xb8 } else { 0x38 }).collect();
        *values = values.iter().map(|it| it.signum() * scale).collect();
        let parts =
            [("", (Dtype::F8_E4M3, shape.clone(), codes)), ("_scale_inv", f32s(&[], &[scale]))];
        for (suffix, (dtype, shape, bytes)) in parts {
            let empty = || (dtype, [&[0], &shape[..]].concat(), Vec::new());
            let stack = stacks.entry(format!("{stack}{suffix}")).or_insert_with(empty);
            stack.1[0] += 1;
            stack.2.extend(bytes);
        }
    }
    let expected = logits(folder.temp(), &TOKENS);
    folder.tensors.retain(|name, _| !names.contains(name));
    assert_eq!(logits(case("fp8-tensor").write(folder, stacks), &TOKENS), expected);
}

#[test]
fn nvfp4_stays_quantized_in_groups_of_32() {
    let scales =
        case("modelopt-nvfp4").parts["weight_scale"].2.iter().copied().step_by(2).collect();
    let scales = (Dtype::F8_E4M3, vec![32, COLUMNS / 32], scales);
    let matrix = down_matrix(&case("modelopt-nvfp4").with("weight_scale", Some(scales)).temp());
    let (format, mut values) = (matrix.format().unwrap(), [0.0; 32]);
    let blocks = (0..matrix.rows()).flat_map(|row| matrix.blocks(row));
    for (block, expected) in blocks.zip(matrix.to_f32().chunks(32)) {
        block.decode(&format, &mut values);
        assert_eq!(values, expected);
    }
}

#[test]
fn a_gguf_files_nvfp4_takes_its_global_scale() {
    let mut gguf = model().gguf(Encoding::F32);
    // Multipliers of 2, and codes of 0.5.
    let bytes = [[0x40; 4].as_slice(), &[0x11; 32]].concat().repeat(32 * COLUMNS / 64);
    let matrix = GgufTensor { dimensions: vec![COLUMNS as u64, 32], type_number: 40, bytes };
    let one = |number| GgufTensor::new(&[number], 1, Encoding::F32);
    for (leaf, tensor) in [("weight", matrix), ("scale", one(0.3)), ("input_scale", one(7.0))] {
        gguf.tensors.insert(format!("blk.0.ffn_down.{leaf}"), tensor);
    }
    assert_eq!(down_matrix(&gguf.temp()).to_f32(), vec![0.3; 32 * COLUMNS]);
}

#[test]
fn settings_that_are_not_implemented_are_refused_by_name() {
    let rotation = json!({"config_groups": {"u": {"type": "hadamard"}}});
    for (name, pointer, value, cause) in [
        ("awq", "/quant_method", json!("bitsandbytes"), "\"bitsandbytes\" is not supported"),
        ("awq", "/version", json!("gemv"), "version \"gemv\" is not"),
        ("awq", "/backend", json!("llm-awq"), "backend \"llm-awq\" is not"),
        ("gptq-8", "/bits", json!(3), "3-bit gptq"),
        ("gptq-8", "/checkpoint_format", json!("marlin"), "\"marlin\" is not"),
        ("gptq-8", "/rotation", json!("hadamard"), "rotation \"hadamard\""),
        ("ct-int4", "/transform_config", rotation, "transform_config"),
        ("ct-int4", "/format", json!("marlin-24"), "\"marlin-24\" is not"),
        ("ct-int4", "/sparsity_config/format", json!("sparse-24-bitmask"), "sparse-24-bitmask"),
        ("ct-int4", "/config_groups/group_0/weights/num_bits", json!(5), "5-bit"),
        ("modelopt-nvfp4", "/quantization/quant_algo", json!("NVFP4_AWQ"), "\"NVFP4_AWQ\" is not"),
    ] {
        assert_refused(case(name).setting(pointer, value).temp(), cause);
    }
}

#[test]
fn missing_or_misshapen_parts_are_named() {
    let floats = |shape: &[usize]| Some(f32s(shape, &vec![1.0; shape.iter().product()]));
    for (name, leaf, part, cause) in [
        ("fp8-block", "weight_scale_inv", None, "its scales are missing"),
        ("fp8-block", "weight_scale_inv", floats(&[3, 5]), "[3, 5] scales do not divide"),
        ("fp8-block", "weight_scale_inv", floats(&[0, 1 << 40]), "is no shape"),
        ("fp8-block", "weight_scale_inv", floats(&[7]), "scales of shape [7] do not fit"),
        ("modelopt-nvfp4", "weight_scale_2", None, "its global scale is missing"),
        ("modelopt-nvfp4", "weight_scale_2", floats(&[2]), "not one float"),
        (
            "modelopt-nvfp4",
            "pre_quant_scale",
            floats(&[COLUMNS]),
            "pre_quant_scale would go unused",
        ),
        ("ct-int4-asymmetric", "weight_zero_point", None, "its zero points are missing"),
        ("awq", "qzeros", floats(&[3, 4]), "zero points of [3, 4] in F32"),
        ("gptq-act-order", "g_idx", floats(&[5]), "its g_idx is [5]"),
    ] {
        assert_refused(case(name).with(leaf, part).temp(), cause);
    }
}

#[test]
fn scales_and_groups_are_judged_on_loading_and_not_on_opening() {
    let zeroed = |name, leaf: &str| {
        let mut case = case(name);
        case.parts.get_mut(leaf).unwrap().2.fill(0);
        case
    };
    let infinite = case("modelopt-fp8").with("weight_scale", Some(f32s(&[], &[f32::INFINITY])));
    for (case, cause) in [
        (zeroed("gptq-act-order", "g_idx"), "its g_idx does not give each group 128 columns"),
        (zeroed("ct-nvfp4", "weight_global_scale"), "its global scale is not finite"),
        (infinite, "one of its scales is not finite"),
    ] {
        let folder = case.temp();
        assert!(Model::open(&folder).is_ok());
        let error = load(&folder).unwrap_err();
        assert!(error.contains(&format!("{MODULE}.weight: {cause}")), "{error}");
    }
}

#[test]
fn the_scales_of_an_embedding_are_judged_too() {
    let (mut folder, name) = (model().folder(Encoding::F32), "model.embed_tokens.weight");
    let floats = folder.tensors.remove(name).unwrap();
    let codes = (name.into(), (Dtype::F8_E4M3, floats.0.clone(), vec![0x38; floats.1.len()]));
    folder.tensors.insert("lm_head.weight".into(), floats);
    let tensors = [codes, (format!("{name}_scale"), f32s(&[1], &[f32::NAN]))];
    let error = load(&case("fp8-tensor").write(folder, tensors.into())).unwrap_err();
    assert!(error.contains(&format!("{name}: one of its scales is not finite")), "{error}");
}

#[test]
fn gpt_oss_keeps_its_experts_in_mxfp4_and_runs_as_their_values_do() {
    const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let mut folder = penstock_testkit::Recording::named("gpt-oss").folder();
    let (mut stacks, mut rng) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
    for (name, (shape, values)) in folder.tensors.iter_mut().filter(|it| it.0.ends_with("_proj")) {
        let [experts, inputs, outputs] = shape[..] else { panic!("{name} is no stack") };
        let codes: Vec<_> = (0..values.len() / 2).map(|_| rng.u8(..)).collect();
        let scales: Vec<_> = (0..values.len() / 32).map(|_| rng.u8(120..123)).collect();
        for at in 0..values.len() {
            let (row, code) = (at / inputs, codes[at / 2] >> (at % 2 * 4));
            let sign = if code & 8 == 0 { 1.0 } else { -1.0 };
            let scale = 2_f32.powi(i32::from(scales[at / 32]) - 127);
            values[(row / outputs * inputs + at % inputs) * outputs + row % outputs] =
                sign * scale * MAGNITUDES[usize::from(code & 7)];
        }
        let shape = [experts, outputs, inputs / 32, 16];
        stacks.insert(format!("{name}_blocks"), (Dtype::U8, shape.into(), codes));
        stacks.insert(format!("{name}_scales"), (Dtype::U8, shape[..3].into(), scales));
    }
    let plain = folder.temp();
    folder.tensors.retain(|name, _| !name.ends_with("_proj"));
    let quantized = case("gpt-oss").write(folder, stacks);
    let experts_of = |model: &TempModel| -> Vec<Tensor> {
        let graph = Model::open(model).unwrap().graph();
        let mixtures = graph.ops().iter().filter_map(|op| match op {
            Op::MixOnto { mixture, .. } => Some(&mixture.experts),
            _ => None,
        });
        let matrices = |it: &Expert| [it.gate.clone().unwrap(), it.up.clone(), it.down.clone()];
        mixtures.flatten().flat_map(matrices).collect()
    };
    let (found, expected) = (experts_of(&quantized), experts_of(&plain));
    assert!(!found.is_empty() && found.iter().all(|it| it.dtype() == DType::MXFP4));
    assert!(found.iter().map(Tensor::to_f32).eq(expected.iter().map(Tensor::to_f32)));
    let [found, expected] = [quantized, plain].map(|it| logits(it, &TOKENS[..1]).concat());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.2));
}
