//! `LoRA` adapters, against models that have them merged into their weights.

use penstock_testkit::{Encoding, Folder, Shape, TempModel, TinyModel};
use serde_json::{Value, json};

use crate::support::{Server, assert_mentions, failure, file, merged, output, penstock, text};

const PROMPT: &str = " water wheel gate flow river mill";

fn serve(model: &TempModel, flags: &[&str]) -> Server {
    let common = ["serve", "-t", "1", "-ctk", "f32", "-ctv", "f32", "-m", text(model)];
    Server::start(penstock(&[&common, flags].concat()))
}

/// The log-probabilities of a few greedy tokens.
fn chances(server: &Server, fields: &Value) -> Vec<f64> {
    let body = json!({"prompt": PROMPT, "n_predict": 4, "temperature": 0, "n_probs": 1});
    let reply = server.post("/completion", &merged(&body, fields)).json();
    let entries = reply["completion_probabilities"].as_array().unwrap();
    entries.iter().map(|entry| entry["logprob"].as_f64().unwrap()).collect()
}

fn chances_of(model: &TinyModel) -> Vec<f64> {
    chances(&serve(&model.temp_gguf(Encoding::F32), &[]), &json!({}))
}

fn is_close(found: &[f64], expected: &[f64]) -> bool {
    found.len() == 4 && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3)
}

#[test]
fn either_kind_of_adapter_on_either_kind_of_model_equals_the_merged_weights() {
    let model = TinyModel::random(1);
    let [first, second] = [2, 3].map(|seed| model.adapter(seed));
    let expected = chances_of(&second.merged_into(first.merged_into(model.clone(), 1.0), -0.5));
    assert!(!is_close(&chances_of(&model), &expected));

    let (gguf, peft) = (first.gguf().temp(), second.peft().temp_peft());
    let flags = ["--lora", text(&gguf), "--lora-scaled", &format!("{}:-0.5", text(&peft))];
    for base in [model.temp_gguf(Encoding::F32), model.temp_folder(Encoding::F32)] {
        let found = chances(&serve(&base, &flags), &json!({}));
        assert!(is_close(&found, &expected), "{base:?}: {found:?} {expected:?}");
    }

    let mut stabilized = first.peft();
    stabilized.config["use_rslora"] = true.into();
    let (base, adapter) = (model.temp_gguf(Encoding::F32), stabilized.temp_peft());
    let found = chances(&serve(&base, &["--lora", text(&adapter)]), &json!({}));
    assert!(is_close(&found, &chances_of(&first.merged_into(model, 5_f32.sqrt()))));
}

#[test]
fn an_adapter_of_a_fused_matrix_changes_each_of_its_parts() {
    let model = TinyModel::random(1);
    let adapter = model.adapter(2);
    let (mut phi, mut peft) = (model.folder(Encoding::F32), adapter.peft());
    phi.config["model_type"] = "phi3".into();
    let fusions = [
        ("self_attn.qkv", &["self_attn.q", "self_attn.k", "self_attn.v"][..]),
        ("mlp.gate_up", &["mlp.gate", "mlp.up"]),
    ];
    for (layer, (whole, parts)) in (0..2).flat_map(|layer| fusions.map(|fusion| (layer, fusion))) {
        let weight = |part: &str| format!("model.layers.{layer}.{part}_proj.weight");
        let half = |part: &str, half| {
            format!("base_model.model.model.layers.{layer}.{part}_proj.lora_{half}.weight")
        };
        // The parts' changes lie along the diagonal of one of a higher rank, which divides alpha.
        for (index, part) in parts.iter().enumerate() {
            let (shape, values) = peft.tensors.get_mut(&half(part, 'B')).unwrap();
            let widen = |row: &[f32]| {
                let mut wide = vec![0.0; parts.len() * row.len()];
                let places = wide[index * row.len()..].iter_mut();
                places.zip(row).for_each(|(place, x)| *place = x * parts.len() as f32);
                wide
            };
            *values = values.chunks(shape[1]).flat_map(widen).collect();
            shape[1] *= parts.len();
        }
        let stack = |folder: &mut Folder, name: &dyn Fn(&str) -> String| {
            let taken = parts.iter().map(|part| folder.tensors.remove(&name(part)).unwrap());
            let fused = taken.reduce(|a, b| (vec![a.0[0] + b.0[0], a.0[1]], [a.1, b.1].concat()));
            folder.tensors.insert(name(whole), fused.unwrap());
        };
        stack(&mut phi, &weight);
        stack(&mut peft, &|part| half(part, 'A'));
        stack(&mut peft, &|part| half(part, 'B'));
    }
    let (phi, peft) = (phi.temp(), peft.temp_peft());
    let found = chances(&serve(&phi, &["--lora", text(&peft)]), &json!({}));
    assert!(is_close(&found, &chances_of(&adapter.merged_into(model, 1.0))));
}

#[test]
fn the_flags_the_route_and_a_request_each_set_the_scales() {
    let model = TinyModel::random(1);
    let (base, adapters) =
        (model.temp_gguf(Encoding::F32), [2, 3].map(|s| model.adapter(s).gguf().temp()));
    let both = format!("{},{}", text(&adapters[0]), text(&adapters[1]));
    let server = serve(&base, &["--lora", &both, "--lora-init-without-apply"]);
    let scales = || {
        let listed = server.get("/lora-adapters").json();
        assert_eq!((&listed[1]["id"], &listed[1]["path"]), (&json!(1), &json!(text(&adapters[1]))));
        [0, 1].map(|id| listed[id]["scale"].as_f64().unwrap())
    };
    let (plain, half) = (chances_of(&model), json!([{"id": 1, "scale": 0.5}]));
    assert_eq!((scales(), chances(&server, &json!({}))), ([0.0, 0.0], plain.clone()));

    let asked = chances(&server, &json!({"lora": half}));
    assert!(is_close(&asked, &chances_of(&model.adapter(3).merged_into(model.clone(), 0.5))));
    server.post("/lora-adapters", &json!([{"id": 0, "scale": 2}])).json();
    assert_eq!(server.post("/lora-adapters", &half).json(), json!({"success": true}));
    assert_eq!((scales(), chances(&server, &json!({"lora": []}))), ([0.0, 0.5], asked));
    assert_eq!(chances(&server, &json!({"lora": [{"id": 0, "scale": 0}]})), plain);

    for (bad, expected) in [
        (json!([{"id": 2, "scale": 1}]), "no adapter 2"),
        (json!([{"scale": 1}]), "an adapter's id"),
        (json!([{"id": 0, "scale": 1e39}]), "a scale"),
        (json!({"id": 0}), "array"),
    ] {
        assert_mentions(&server.post("/lora-adapters", &bad).refusal(), expected);
        let request = json!({"prompt": PROMPT, "lora": bad});
        assert_mentions(&server.post("/completion", &request).refusal(), expected);
    }
    assert_eq!(scales(), [0.0, 0.5]);
}

#[test]
fn an_adapter_reaches_embeddings_and_the_offline_commands() {
    let model = TinyModel::random(1);
    let (base, adapter) = (model.temp_gguf(Encoding::F32), model.adapter(2).gguf().temp());
    let server = serve(&base, &["--lora", text(&adapter), "--embedding", "--pooling", "last"]);
    let embed = |lora| server.post("/embedding", &json!({"input": PROMPT, "lora": lora})).json();
    assert_eq!(embed(json!([])), embed(json!([{"id": 0, "scale": 1}])));
    assert_ne!(embed(json!([])), embed(json!([{"id": 0, "scale": 0}])));

    let generate = |model: &TempModel, flags: &[&str]| {
        let common =
            ["generate", "-t", "1", "--temp", "0", "-n", "8", "-p", PROMPT, "-m", text(model)];
        output(penstock(&[&common, flags].concat()), "")
    };
    let expected =
        generate(&model.adapter(2).merged_into(model, 1.0).temp_gguf(Encoding::F32), &[]);
    assert_eq!(generate(&base, &["--lora", text(&adapter)]), expected);
    assert_ne!(generate(&base, &[]), expected);
}

#[test]
fn an_adapter_that_cannot_be_applied_whole_fails_the_start() {
    let model = TinyModel::random(1);
    let (base, adapter) = (model.temp_gguf(Encoding::F32), model.adapter(2));
    let start = |flags: &[&str]| {
        failure(penstock(&[&["serve", "--port", "0", "-m", text(&base)], flags].concat()))
    };
    let for_shape = |shape| TinyModel::random_with(shape, 1).adapter(2).gguf().temp();
    let configured = |key: &str, value: Value| {
        let mut peft = adapter.peft();
        peft.config[key] = value;
        peft.temp_peft()
    };
    let with_tensor = |name: &str| {
        let mut peft = adapter.peft();
        peft.tensors.insert(format!("base_model.model.{name}.weight"), (vec![1, 2], vec![0.0; 2]));
        peft.temp_peft()
    };
    let mut foreign = adapter.gguf();
    foreign.set("general.architecture", "qwen3");
    for (adapter, expected) in [
        (for_shape(Shape { layers: 3, ..Shape::default() }), "no matrix goes with blk.2"),
        (for_shape(Shape { hidden_width: 96, ..Shape::default() }), "another model"),
        (for_shape(Shape { kv_heads: 4, ..Shape::default() }), "should have 64 rows"),
        (foreign.temp(), "qwen3"),
        (model.temp_gguf(Encoding::F32), "not a LoRA adapter"),
        (model.temp_folder(Encoding::F32), "adapter_config.json"),
        (configured("use_dora", true.into()), "DoRA"),
        (configured("peft_type", "IA3".into()), "IA3"),
        (with_tensor("lm_head.lora_A"), "lm_head.lora_B.weight is missing"),
        (with_tensor("model.layers.0.mlp.gate.lora_A"), "adapts base_model.model.model.layers.0"),
        (with_tensor("model.norm"), "model.norm.weight would go unused"),
    ] {
        assert_mentions(&start(&["--lora", text(&adapter)]), expected);
    }
    assert_mentions(&start(&["--lora", "missing.gguf"]), "missing.gguf");
    assert_mentions(&start(&["--lora-scaled", "a.gguf:nan"]), "adapter.gguf:0.5");
    let policy = file("sampling: {lora: [{id: 0, scale: 1}]}");
    assert_mentions(&start(&["--policy", text(&policy)]), "no adapter 0");
}

#[test]
fn a_stream_is_fingerprinted_with_the_scales_that_it_takes() {
    let tiny = TinyModel::random(1);
    let (model, adapter) = (tiny.temp_gguf(Encoding::F32), tiny.adapter(2).gguf().temp());
    let server = serve(&model, &["--lora", text(&adapter)]);
    let fingerprint = || {
        let pin = ("x-penstock-relay-pin", r#"{"version":1,"id":"a","created":1,"seed":1}"#);
        let body = json!({"prompt": PROMPT, "n_predict": 1, "stream": true}).to_string();
        server.send("POST /completion", &[pin], &body).headers["x-penstock-relay-fingerprint"]
            .clone()
    };
    let before = fingerprint();
    assert_eq!(fingerprint(), before);
    server.post("/lora-adapters", &json!([])).json();
    assert_ne!(fingerprint(), before);
}

#[test]
fn a_control_vector_that_would_steer_nothing_is_refused() {
    let tiny = TinyModel::random(1);
    let (model, vector) = (tiny.temp_gguf(Encoding::F32), tiny.control_vector(1).temp());
    let adapter = tiny.adapter(2).gguf().temp();
    for (flags, cause) in [
        (&[text(&vector), "--control-vector-layer-range", "5", "6"][..], "has no direction"),
        (&[text(&adapter)], "is not a control vector"),
    ] {
        let common = ["generate", "-m", text(&model), "-p", "a", "-n", "1", "--control-vector"];
        assert_mentions(&failure(penstock(&[&common, flags].concat())), cause);
    }
}
