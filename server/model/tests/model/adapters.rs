//! Adapters against models that have them merged into their weights, as PEFT would merge them.

use penstock_backend::AdapterScales;
use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, Folder, GgufTensor, Shape, TempModel, TinyModel, vocabulary};
use serde_json::{Value, json};

use crate::run::{Schedule, logits};
use crate::smallest_model;

const TOKENS: [u32; 4] = [5, 70, 9, 300];
const WIDTH: usize = 32;
/// Those of the testkit's adapters.
const RANK: usize = 5;
const SCALE: f32 = 8.0 / RANK as f32;
const EMBEDDING: &str = "model.embed_tokens";

fn open(model: &TempModel, adapter: &TempModel) -> Result<Model, String> {
    let options = ModelOptions { adapters: vec![adapter.path().into()], ..ModelOptions::default() };
    Model::open_with(model, &options).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_acts_as(model: &TempModel, adapter: &TempModel, merged: &Folder) {
    let schedule =
        Schedule { adapters: AdapterScales::new(&[1.0]), in_company: true, ..Schedule::default() };
    let found = schedule.run(&open(model, adapter).unwrap().graph(), &TOKENS).concat();
    let gap = |other: Vec<Vec<f32>>| {
        found.iter().zip(other.concat()).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
    };
    let (to_merged, to_plain) = (gap(logits(merged.temp(), &TOKENS)), gap(logits(model, &TOKENS)));
    assert!(to_merged < 1e-3 && to_plain > 0.01, "{to_merged} {to_plain}");
}

fn matrix(seed: u64, rows: usize, columns: usize) -> (Vec<usize>, Vec<f32>) {
    let mut random = fastrand::Rng::with_seed(seed);
    (vec![rows, columns], (0..rows * columns).map(|_| random.f32() / 2.0 - 0.25).collect())
}

/// Adds `term(row, column, k)` to a module's weights, for each `k` below the rank.
fn merge(folder: &mut Folder, module: &str, scale: f32, term: impl Fn(usize, usize, usize) -> f32) {
    let (shape, values) = folder.tensors.get_mut(&format!("{module}.weight")).unwrap();
    for (at, value) in values.iter_mut().enumerate() {
        *value += scale * (0..RANK).map(|k| term(at / shape[1], at % shape[1], k)).sum::<f32>();
    }
}

#[test]
fn the_embedding_and_the_output_matrix_are_adapted_apart_even_when_tied() {
    let tokens = vocabulary::tokens().len();
    let [a, b] = [matrix(1, RANK, tokens), matrix(2, WIDTH, RANK)];
    let [down, up] = [matrix(3, RANK, WIDTH), matrix(4, tokens, RANK)];
    for tied in [false, true] {
        let model = TinyModel::random_with(Shape { tied, ..smallest_model().shape() }, 1);
        let mut merged = model.folder(Encoding::F32);
        let embedding = merged.tensors[&format!("{EMBEDDING}.weight")].clone();
        merged.tensors.entry("lm_head.weight".into()).or_insert(embedding.clone());
        merge(&mut merged, EMBEDDING, SCALE, |row, at, k| {
            a.1[k * tokens + row] * b.1[at * RANK + k]
        });
        merge(&mut merged, "lm_head", SCALE, |row, at, k| {
            up.1[row * RANK + k] * down.1[k * WIDTH + at]
        });

        let (mut peft, mut gguf) = (model.adapter(2).peft(), model.adapter(2).gguf());
        peft.tensors = [
            ("model.embed_tokens.lora_embedding_A", &a),
            ("model.embed_tokens.lora_embedding_B", &b),
            ("model.embed_tokens.base_layer.weight", &embedding),
            ("lm_head.lora_A.weight", &down),
            ("lm_head.lora_B.weight", &up),
        ]
        .map(|(name, tensor)| (format!("base_model.model.{name}"), tensor.clone()))
        .into();
        let by_token = (0..tokens * RANK).map(|at| a.1[at % RANK * tokens + at / RANK]).collect();
        gguf.tensors = [
            ("token_embd.weight.lora_a", &(vec![tokens, RANK], by_token)),
            ("token_embd.weight.lora_b", &b),
            ("output.weight.lora_a", &down),
            ("output.weight.lora_b", &up),
        ]
        .map(|(name, (shape, values))| {
            (name.into(), GgufTensor::new(values, shape[1], Encoding::F32))
        })
        .into();
        for base in [model.temp_gguf(Encoding::F32), model.temp_folder(Encoding::F32)] {
            assert_acts_as(&base, &peft.temp_peft(), &merged);
            assert_acts_as(&base, &gguf.temp(), &merged);
        }
    }
}

#[test]
fn a_saved_embedding_must_be_the_models_own_at_any_quantization() {
    let model = smallest_model();
    let embedding = model.folder(Encoding::F32).tensors[&format!("{EMBEDDING}.weight")].clone();
    let with = |tensor: &(Vec<usize>, Vec<f32>), saved: Value| {
        let mut peft = model.adapter(2).peft();
        peft.config["modules_to_save"] = saved;
        peft.tensors.insert(format!("base_model.model.{EMBEDDING}.weight"), tensor.clone());
        peft.temp_peft()
    };
    let (mut altered, mut resized) = (embedding.clone(), embedding.clone());
    altered.1[7 * WIDTH..][..WIDTH].reverse();
    resized.0[0] += 1;
    resized.1.extend([0.5; WIDTH]);
    for encoding in [Encoding::BF16, Encoding::Q8_0, Encoding::Q4_0] {
        let base = model.temp_gguf(encoding);
        open(&base, &with(&embedding, Value::Null)).unwrap();
        for other in [&altered, &resized] {
            let error = open(&base, &with(other, Value::Null)).unwrap_err();
            assert!(error.contains("embed_tokens.weight is not the model's own"), "{error}");
        }
        let error = open(&base, &with(&embedding, json!(["embed_tokens"]))).unwrap_err();
        assert!(error.contains("modules_to_save"), "{error}");
    }
}

#[test]
fn the_configuration_says_which_modules_are_adapted_and_how_strongly() {
    let model = TinyModel::random_with(Shape { layers: 2, ..smallest_model().shape() }, 1);
    let base = model.temp_folder(Encoding::F32);
    // The alpha of each layer's query and value matrices.
    for (settings, alphas) in [
        (json!({"init_lora_weights": "gaussian", "fan_in_fan_out": true}), [[8.0; 2]; 2]),
        (
            json!({"alpha_pattern": {"1.self_attn.q_proj": 2, "q_.*": 3, "proj": 1}}),
            [[3.0, 8.0], [2.0, 8.0]],
        ),
        (json!({"layers_to_transform": 1}), [[0.0; 2], [8.0; 2]]),
        (
            json!({"layers_to_transform": [1], "target_modules": ["model.layers.0.self_attn.q_proj", "v_proj"]}),
            [[8.0, 0.0], [0.0, 8.0]],
        ),
        (json!({"exclude_modules": ["v_proj"], "modules_to_save": ["score"]}), [[8.0, 0.0]; 2]),
        (json!({"target_modules": r".*\.0\..*v_proj"}), [[0.0, 8.0], [0.0; 2]]),
    ] {
        let (mut peft, mut merged) = (model.adapter(2).peft(), model.folder(Encoding::F32));
        peft.config["target_modules"] = json!(["q_proj", "v_proj"]);
        peft.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        for (layer, alphas) in alphas.into_iter().enumerate() {
            for (name, alpha) in ["q", "v"].into_iter().zip(alphas) {
                let module = format!("model.layers.{layer}.self_attn.{name}_proj");
                let [a, b] = ['A', 'B'].map(|it| {
                    &peft.tensors[&format!("base_model.model.{module}.lora_{it}.weight")].1
                });
                let scale = alpha / RANK as f32;
                merge(&mut merged, &module, scale, |row, at, k| {
                    b[row * RANK + k] * a[k * WIDTH + at]
                });
            }
        }
        assert_acts_as(&base, &peft.temp_peft(), &merged);
    }
}

#[test]
fn an_adapter_for_altered_weights_or_of_another_method_is_refused_by_name() {
    let model = smallest_model();
    let base = model.temp_gguf(Encoding::F32);
    let starts = ["pissa", "pissa_niter_4", "OLoRA", "corda", "loftq", "lora_ga", "yet_to_come"];
    let others = [
        ("lora_bias", json!(true)),
        ("trainable_token_indices", json!([5])),
        ("target_parameters", json!(["mlp.experts.down_proj"])),
        ("use_bdlora", json!({"nblocks": 2})),
        ("layer_replication", json!([[0, 1], [0, 1]])),
        ("alpha_pattern", json!({"(": 1})),
    ];
    for (key, value) in starts.map(|it| ("init_lora_weights", json!(it))).into_iter().chain(others)
    {
        let mut peft = model.adapter(2).peft();
        peft.config[key] = value;
        let error = open(&base, &peft.temp_peft()).unwrap_err();
        assert!(error.contains(&format!("adapter_config.json: {key} is ")), "{error}");
    }
}
