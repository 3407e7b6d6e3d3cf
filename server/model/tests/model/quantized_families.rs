//! Quantized folders of the families that slice, stack or transpose their matrices.

use std::collections::BTreeMap;

use fastrand::Rng;
use penstock_backend::tensor::Encoding;
use penstock_backend::{AdapterScales, DType};
use penstock_model::{Conversion, Model, ModelOptions};
use penstock_testkit::{Recording, TempModel};
use safetensors::Dtype;
use serde_json::json;

use crate::quantized_cases::{Case, Stored, TOKENS, case, f32s};
use crate::run::{Schedule, logits};

const FAMILIES: [&str; 9] = [
    "deepseek-3",
    "gemma-4-moe",
    "gpt-oss",
    "granite-4-moe",
    "lfm-2-moe",
    "nemotron-h-moe",
    "phi-3",
    "qwen-3-next",
    "qwen-3.5-moe",
];
/// The rows and columns that share an FP8 scale. The families' slices start within such blocks.
const BLOCK: [usize; 2] = [24, 64];
const GROUP: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Layout {
    Fp8,
    Nvfp4,
    Awq,
    ActOrder,
}

/// Tensors by what follows the matrix's name, less any `.weight`, and the values that they make.
type Written = (Vec<(&'static str, Stored)>, Vec<f32>);

fn e4m3(code: u8) -> f32 {
    let magnitude = f32::from(8 + (code & 7)) * 2_f32.powi(i32::from(code >> 3 & 15) - 10);
    if code < 0x80 { magnitude } else { -magnitude }
}

fn nibbles(codes: impl Iterator<Item = u8>) -> Vec<u8> {
    codes.collect::<Vec<_>>().chunks(2).map(|pair| pair[0] | pair[1] << 4).collect()
}

/// `shape` with other rows and columns.
fn like(shape: &[usize], matrix: [usize; 2]) -> Vec<usize> {
    [&shape[..shape.len() - 2], &matrix].concat()
}

fn fp8(shape: &[usize], size: f32, rng: &mut Rng) -> Written {
    let [.., rows, columns] = *shape else { unreachable!() };
    let (down, across) = (rows.div_ceil(BLOCK[0]), columns.div_ceil(BLOCK[1]));
    let (count, grid) = (shape.iter().product(), like(shape, [down, across]));
    let codes: Vec<_> = (0..count).map(|_| rng.u8(0x28..0x40) | rng.u8(..) & 0x80).collect();
    let scales: Vec<_> = (0..grid.iter().product()).map(|_| size * (0.3 + rng.f32())).collect();
    let value = |at: usize| {
        let row = at / columns / rows * down + at / columns % rows / BLOCK[0];
        e4m3(codes[at]) * scales[row * across + at % columns / BLOCK[1]]
    };
    let values = (0..count).map(value).collect();
    (
        vec![("", (Dtype::F8_E4M3, shape.into(), codes)), ("_scale_inv", f32s(&grid, &scales))],
        values,
    )
}

fn nvfp4(shape: &[usize], size: f32, rng: &mut Rng) -> Written {
    const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let ([.., rows, columns], count) = (shape, shape.iter().product::<usize>()) else {
        unreachable!()
    };
    let codes: Vec<_> = (0..count).map(|_| rng.u8(..16)).collect();
    let scales: Vec<_> = (0..count / 16).map(|_| rng.u8(0x20..0x30)).collect();
    let wholes: Vec<_> = (0..count / rows / columns).map(|_| size * (0.5 + rng.f32())).collect();
    let value = |at: usize| {
        let level = MAGNITUDES[usize::from(codes[at] & 7)] * if codes[at] < 8 { 1.0 } else { -1.0 };
        level * e4m3(scales[at / 16]) * wholes[at / rows / columns]
    };
    let values = (0..count).map(value).collect();
    let parts = vec![
        ("", (Dtype::U8, like(shape, [*rows, columns / 2]), nibbles(codes.into_iter()))),
        ("_scale", (Dtype::F8_E4M3, like(shape, [*rows, columns / 16]), scales)),
        ("_scale_2", f32s(&shape[..shape.len() - 2], &wholes)),
    ];
    (parts, values)
}

/// AWQ's, or else GPTQ's with act-order.
fn integers([rows, columns]: [usize; 2], is_awq: bool, size: f32, rng: &mut Rng) -> Written {
    let (count, groups) = (rows * columns, columns / GROUP);
    let mut group_of: Vec<_> = (0..columns).map(|column| column / GROUP).collect();
    if !is_awq {
        rng.shuffle(&mut group_of);
    }
    // All three have a column for each output.
    let codes: Vec<_> = (0..count).map(|_| rng.u8(..16)).collect();
    let zeros: Vec<_> = (0..groups * rows).map(|_| rng.u8(6..10)).collect();
    let scales: Vec<_> = (0..groups * rows).map(|_| size * (0.3 + rng.f32()) / 4.0).collect();
    let value = |at: usize| {
        let (row, column) = (at / columns, at % columns);
        let factor = group_of[column] * rows + row;
        (f32::from(codes[column * rows + row]) - f32::from(zeros[factor])) * scales[factor]
    };
    let words = |shape: [usize; 2], bytes| (Dtype::I32, shape.into(), bytes);
    let mut parts = vec![(".scales", f32s(&[groups, rows], &scales))];
    if is_awq {
        let even_first = |all: &[u8]| {
            nibbles(all.chunks(8).flat_map(|it| [0, 2, 4, 6, 1, 3, 5, 7].map(|at| it[at])))
        };
        parts.push((".qweight", words([columns, rows / 8], even_first(&codes))));
        parts.push((".qzeros", words([groups, rows / 8], even_first(&zeros))));
    } else {
        let code = |at: usize| codes[(at / 8 / rows * 8 + at % 8) * rows + at / 8 % rows];
        let order = group_of.iter().flat_map(|&group| (group as i32).to_le_bytes()).collect();
        parts.push((".qweight", words([columns / 8, rows], nibbles((0..count).map(code)))));
        parts.push((".qzeros", words([groups, rows / 8], nibbles(zeros.iter().map(|it| it - 1)))));
        parts.push((".g_idx", (Dtype::I32, vec![columns], order)));
    }
    (parts, (0..count).map(value).collect())
}

impl Layout {
    fn settings(self) -> Case {
        match self {
            Self::Fp8 => case("fp8-block").setting("/weight_block_size", json!(BLOCK)),
            Self::Nvfp4 => case("modelopt-nvfp4"),
            Self::Awq => case("awq").setting("/group_size", json!(GROUP)),
            Self::ActOrder => case("gptq-act-order").setting("/group_size", json!(GROUP)),
        }
    }

    /// Random weights of about that `size`, if it can hold the shape.
    fn random(self, shape: &[usize], size: f32, rng: &mut Rng) -> Option<Written> {
        match (self, shape) {
            (_, [_] | [_, 1, _]) => None,
            (Self::Fp8, _) => Some(fp8(shape, size, rng)),
            (_, [.., columns]) if !columns.is_multiple_of(GROUP) => None,
            (Self::Nvfp4, _) => Some(nvfp4(shape, size, rng)),
            (_, &[rows, columns]) if rows.is_multiple_of(8) => {
                Some(integers([rows, columns], self == Self::Awq, size, rng))
            }
            _ => None,
        }
    }

    /// A model with its layers' matrices quantized, and one with their values as floats.
    fn models(self, family: &str) -> [TempModel; 2] {
        let (mut plain, mut rng) = (Recording::named(family).folder(), Rng::with_seed(1));
        let (mut rest, mut quantized) = (plain.clone(), BTreeMap::new());
        for (name, (shape, values)) in &mut plain.tensors {
            let is_matrix = name.ends_with(".weight") || name.ends_with("_proj");
            let is_router = name.contains("router") || name.ends_with(".gate.weight");
            if !name.contains("layers.") || !is_matrix || is_router {
                continue;
            }
            let size = (values.iter().map(|it| it * it).sum::<f32>() / values.len() as f32).sqrt();
            let Some((parts, decoded)) = self.random(shape, size, &mut rng) else { continue };
            *values = decoded;
            rest.tensors.remove(name);
            for (suffix, part) in parts {
                let module = name.strip_suffix(".weight").filter(|_| suffix.starts_with('.'));
                quantized.insert(format!("{}{suffix}", module.unwrap_or(name)), part);
            }
        }
        assert!(!quantized.is_empty());
        [self.settings().write(rest, quantized), plain.temp()]
    }
}

/// The distance between two sets of logits, as a share of the second's length.
fn error(found: &[Vec<f32>], expected: &[Vec<f32>]) -> f32 {
    let (found, expected) = (found.concat(), expected.concat());
    let squares: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b) * (a - b)).sum();
    (squares / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[test]
fn each_family_runs_from_each_layout_as_from_its_values_in_any_chunks() {
    for family in FAMILIES {
        for layout in [Layout::Fp8, Layout::Nvfp4, Layout::Awq, Layout::ActOrder] {
            let [quantized, plain] = layout.models(family);
            let graph = Model::open(&quantized).unwrap().graph();
            let found = Schedule::default().run(&graph, &TOKENS);
            let error = error(&found, &logits(plain, &TOKENS));
            // The others round their inputs to 8 bits.
            let tolerance = if layout == Layout::Fp8 { 0.0 } else { 0.05 };
            assert!(error <= tolerance, "{family} in {layout:?}: {error}");
            let singly = Schedule { chunks: &[1], in_company: true, ..Schedule::default() };
            assert!(singly.run(&graph, &TOKENS) == found, "{family} in {layout:?}");
        }
    }
}

#[test]
fn an_adapter_changes_a_quantized_fused_matrix_as_it_does_its_values() {
    let mut adapter = Recording::named("phi-3").folder();
    let (module, mut rng) = ("model.layers.0.self_attn.qkv_proj", Rng::with_seed(2));
    let shape = adapter.tensors[&format!("{module}.weight")].0.clone();
    let halves = [('A', [1, shape[1]]), ('B', [shape[0], 1])].map(|(half, shape)| {
        let values = (0..shape[0] * shape[1]).map(|_| rng.f32() - 0.5).collect();
        (format!("base_model.model.{module}.lora_{half}.weight"), (shape.into(), values))
    });
    adapter.tensors = halves.into();
    adapter.config = json!({"peft_type": "LORA", "lora_alpha": 2});
    let adapter = adapter.temp_peft();
    let options = ModelOptions { adapters: vec![adapter.path().into()], ..ModelOptions::default() };
    let with_adapter = |model: &TempModel| {
        let schedule = Schedule { adapters: AdapterScales::new(&[1.0]), ..Schedule::default() };
        schedule.run(&Model::open_with(model, &options).unwrap().graph(), &TOKENS)
    };
    for layout in [Layout::Fp8, Layout::Nvfp4, Layout::Awq, Layout::ActOrder] {
        let [quantized, plain] = layout.models("phi-3");
        let expected = with_adapter(&plain);
        assert!(error(&logits(&plain, &TOKENS), &expected) > 0.2, "{layout:?}");
        assert!(error(&with_adapter(&quantized), &expected) < 0.05, "{layout:?}");
    }
}

#[test]
fn conversion_takes_the_floats_of_a_quantized_folder_unless_its_codes_are_wider() {
    let cache = tempfile::tempdir().unwrap();
    let converted = |model: &TempModel, to| {
        let conversion = Some(Conversion::new(to, cache.path().into()));
        Model::open_with(model, &ModelOptions { conversion, ..ModelOptions::default() })
    };
    let [[fp8, _], [nvfp4, _]] = [Layout::Fp8, Layout::Nvfp4].map(|it| it.models("phi-3"));
    let refusal = converted(&fp8, Encoding::Q4_0).unwrap_err().to_string();
    assert!(refusal.contains("in FP8, which are not quantized again to Q4_0"), "{refusal}");
    let refusal = converted(&case("gptq-8").temp(), Encoding::Q4_0).unwrap_err().to_string();
    assert!(refusal.contains("which are not quantized again"), "{refusal}");
    for (model, to) in [(fp8, Encoding::Q8_0), (nvfp4, Encoding::Q4_0)] {
        let graph = converted(&model, to).unwrap().graph();
        assert_eq!(graph.embedding().unwrap().dtype(), DType::Q8_0);
        let error = error(&Schedule::default().run(&graph, &TOKENS), &logits(model, &TOKENS));
        assert!(error < 0.05, "{to}: {error}");
    }
}
