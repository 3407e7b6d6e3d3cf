//! Towers that cannot be used: a projector is refused, and a folder serves its text.

use std::fs;

use penstock_model::{Model, ModelOptions};
use penstock_testkit::{
    Encoding, Folder, Gguf, GgufTensor, GgufValue, TinyModel, TinyVision, VisionRecording,
};
use serde_json::{Value, json};

use crate::assert_refused;
use crate::vision::{bounded, fed, open, processor, with_projector};

fn tiny() -> Folder {
    TinyVision::random(1).folder(Encoding::F32)
}

#[track_caller]
fn assert_serves_text_alone(model: &Model, cause: &str) {
    assert!(model.vision().is_none() && model.info().generates, "despite: {cause}");
    assert_eq!(model.graph().embedding_input_width(), None);
    let refusal = model.info().picture_refusal.as_ref().unwrap().to_string();
    assert!(refusal.contains(cause), "expected {cause:?} in {refusal:?}");
}

#[track_caller]
fn assert_text_alone(folder: &Folder, cause: &str) {
    assert_serves_text_alone(&open(folder.temp(), bounded(None, Some(64))).unwrap(), cause);
}

#[track_caller]
fn assert_misfit(model: &Gguf, projector: &Gguf, cause: &str) {
    let (model, projector) = (model.temp(), projector.temp());
    let Err(error) = open(&model, with_projector(&projector)) else { panic!("despite: {cause}") };
    let names = [&model, &projector].map(|file| file.path().to_str().unwrap());
    assert!(names.iter().chain([&cause]).all(|it| error.contains(it)), "{cause:?} in {error:?}");
}

#[test]
fn a_folder_that_lacks_a_part_of_its_tower_serves_text_and_says_why() {
    let mut folder = tiny();
    folder.files.clear();
    assert_text_alone(&folder, "preprocessor_config.json: is missing");

    let mut folder = tiny();
    folder.tensors.retain(|name, _| !name.contains("post_layernorm"));
    assert_text_alone(&folder, "post_layernorm.weight is missing");
    folder.tensors.retain(|name, _| !name.contains("vision_model") && !name.contains("connector"));
    assert_text_alone(&folder, "holds no weights of the tower");

    let mut folder = tiny();
    folder.tensors.insert("model.vision_model.head.weight".into(), (vec![1], vec![0.0]));
    assert_text_alone(&folder, "head.weight would go unused");

    let mut folder = tiny();
    let tokenizer = folder.tokenizer.to_string().replace("<image>", "<other>");
    folder.tokenizer = serde_json::from_str(&tokenizer).unwrap();
    assert_text_alone(&folder, "needs the token <image>");

    let mut folder = TinyModel::random(1).folder(Encoding::F32);
    assert_eq!(Model::open(folder.temp()).unwrap().info().picture_refusal, None);
    folder.config["vision_config"] = json!({});
    assert_text_alone(&folder, "the tower of llama is not supported");
}

#[test]
fn a_setting_that_is_not_implemented_refuses_pictures_by_name() {
    let of_processor = json!({
        "idefics3": {
            "do_resize": false, "do_center_crop": true, "resample": 0, "image_std": [1, 0, 1],
            "image_mean": [1, 2], "size": {"height": 8, "width": 8},
            "image_processor_type": "SiglipImageProcessor",
        },
        "qwen-3.5": {"patch_size": 14, "merge_size": 1, "temporal_patch_size": 1, "min_pixels": 0},
        "gemma-4-e2b": {"pooling_kernel_size": 2, "max_soft_tokens": 1_000_000},
    });
    let of_tower = json!({
        "idefics3": {"hidden_act": "relu"},
        "qwen-3.5": {"deepstack_visual_indexes": [0]},
        "gemma-4-e2b": {"hidden_activation": "relu"},
    });
    for (name, settings) in of_processor.as_object().unwrap() {
        let folder = VisionRecording::named(name).folder();
        for (key, value) in settings.as_object().unwrap() {
            let mut folder = folder.clone();
            processor(&mut folder)[key] = value.clone();
            assert_text_alone(&folder, key);
        }
        for (key, value) in of_tower[name].as_object().unwrap() {
            let mut folder = folder.clone();
            folder.config["vision_config"][key] = value.clone();
            assert_text_alone(&folder, key);
        }
    }
    let mut folder = tiny();
    folder.files.get_mut("processor_config.json").unwrap()["image_seq_len"] = 5.into();
    assert_text_alone(&folder, "image_seq_len is 5");

    let mut folder = VisionRecording::named("qwen-3.5").folder();
    folder.config["text_config"]["rope_parameters"]["mrope_section"] = json!([1, 2]);
    assert_text_alone(&folder, "mrope_section");
}

#[test]
fn a_folder_whose_tower_is_quantized_refuses_pictures() {
    let mut folder = tiny();
    folder.tensors.insert("model.connector.codes".into(), (vec![1], vec![0.0]));
    let file = folder.temp();
    let path = file.path().join("model.safetensors");
    let (mut bytes, entry) = (fs::read(&path).unwrap(), br#"connector.codes":{"dtype":"F"#);
    let start = bytes.windows(entry.len()).position(|it| it == entry).unwrap();
    bytes[start + entry.len() - 1] = b'U';
    fs::write(path, bytes).unwrap();
    assert_serves_text_alone(&Model::open(&file).unwrap(), "codes is quantized");
}

#[test]
fn an_adapter_that_changes_the_tower_refuses_pictures() {
    let (file, mut adapter) = (tiny().temp(), tiny());
    adapter.config = json!({"peft_type": "LORA", "lora_alpha": 1});
    adapter.tensors.clear();
    let width = Model::open(&file).unwrap().info().embedding_width;
    let [of_text, of_both] = ["text_model", "vision_model.encoder"].map(|part| {
        for (half, shape) in [('A', [1, width]), ('B', [width, 1])] {
            let name =
                format!("base_model.model.model.{part}.layers.0.self_attn.q_proj.lora_{half}");
            adapter.tensors.insert(name + ".weight", (shape.into(), vec![1.0; width]));
        }
        let adapter = adapter.temp_peft();
        let options = ModelOptions { adapters: vec![adapter.path().into()], ..Default::default() };
        Model::open_with(&file, &options).unwrap()
    });
    assert!(of_text.vision().is_some());
    assert_serves_text_alone(&of_both, "adapting a tower is not supported");
}

#[test]
fn a_wrong_projector_is_refused_with_both_files_and_the_cause() {
    let pair = TinyVision::random(1).gguf(Encoding::F32);
    let qwen = VisionRecording::named("qwen-3.5").gguf(Encoding::F32);
    assert_misfit(&pair.model, &pair.model, "is not a projector");
    assert_misfit(&pair.model, &qwen.projector, "is for the architecture qwen35");
    assert_misfit(&TinyModel::random(1).gguf(Encoding::F32), &pair.projector, "needs the token");
    let cases: [(_, &str, GgufValue, &str); 6] = [
        (&pair, "clip.projector_type", "gemma3".into(), r#""gemma3", which is not supported"#),
        (&pair, "clip.has_vision_encoder", false.into(), "has no tower for pictures"),
        (&pair, "clip.vision.projection_dim", 7u32.into(), "embeddings of width 7"),
        (&pair, "clip.vision.block_count", 1u32.into(), "would go unused"),
        (&pair, "clip.use_silu", true.into(), "clip.use_silu"),
        (&qwen, "clip.vision.is_deepstack_layers", GgufValue::List(vec![true.into()]), "deepstack"),
    ];
    for (pair, key, value, cause) in cases {
        let mut projector = pair.projector.clone();
        projector.set(key, value);
        assert_misfit(&pair.model, &projector, cause);
    }
    assert_refused(pair.projector.temp(), "is a projector, not a model");
}

#[test]
fn a_projector_cut_anywhere_is_said_to_be_cut() {
    let files = TinyVision::random(1).temp_gguf(Encoding::Q8_0);
    let file = fs::File::options().write(true).open(files.projector()).unwrap();
    let size = file.metadata().unwrap().len();
    for cut in [size - 1, size / 2, 2000, 300, 10] {
        file.set_len(cut).unwrap();
        let error = open(&files, with_projector(files.projector())).err().unwrap();
        assert!(error.contains("mmproj-tiny.gguf: is cut short"), "{error}");
    }
}

#[test]
fn check_tensors_reads_the_tower_and_lets_its_bounds_be_infinite() {
    let mut pair = VisionRecording::named("gemma-4-e2b").gguf(Encoding::F32);
    let mut with = |name: &str, number: f32| {
        let tensor = pair.projector.tensors.get_mut(name).unwrap();
        tensor.bytes[..4].copy_from_slice(&number.to_le_bytes());
        let files = pair.temp();
        let vision = with_projector(files.projector());
        let options = ModelOptions { check_tensors: true, vision, ..ModelOptions::default() };
        Model::open_with(&files, &options).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(with("v.blk.0.attn_q.input_max", f32::INFINITY), Ok(()));
    let error = with("v.blk.1.ffn_up.weight", f32::NAN).unwrap_err();
    assert!(error.contains("mmproj-tiny.gguf: tensor v.blk.1.ffn_up.weight"), "{error}");
    let error = with("v.blk.0.attn_q.input_max", f32::NAN).unwrap_err();
    assert!(error.contains("attn_q.input has the bounds"), "{error}");
}

#[test]
fn a_projector_opens_with_zeros_for_its_weights_and_with_a_tower_for_audio() {
    for name in ["idefics3", "qwen-3.5", "gemma-4-e2b", "gemma-4-unified"] {
        let mut pair = VisionRecording::named(name).gguf(Encoding::F32);
        pair.projector.tensors.values_mut().for_each(|tensor| tensor.bytes.fill(0));
        for name in ["a.blk.0.attn_q.weight", "mm.a.input_projection.weight"] {
            pair.projector.tensors.insert(name.into(), GgufTensor::new(&[0.0], 1, Encoding::F32));
        }
        let files = pair.temp();
        assert!(open(&files, with_projector(files.projector())).unwrap().vision().is_some());
    }
}

/// Each whole number within it.
fn numbers(value: &Value, pointer: &str) -> Vec<String> {
    match value {
        Value::Object(all) => {
            all.iter().flat_map(|(key, it)| numbers(it, &format!("{pointer}/{key}"))).collect()
        }
        _ => Vec::from_iter(value.is_u64().then(|| pointer.to_owned())),
    }
}

#[test]
fn no_size_in_a_folder_stops_its_text_or_makes_a_picture_panic() {
    for name in ["idefics3", "qwen-3.5", "gemma-4-e2b", "gemma-4-unified"] {
        let folder = VisionRecording::named(name).folder();
        let (file, mut outcomes) = (folder.temp(), [0, 0]);
        for (name, whole) in folder.files.iter().chain([(&"config.json".into(), &folder.config)]) {
            let is_of_pictures = |it: &String| {
                !["/text", "/audio", "/video"].iter().any(|other| it.starts_with(other))
            };
            let pointers = numbers(whole, "").into_iter().filter(is_of_pictures);
            for pointer in pointers.filter(|it| !name.starts_with("video") && !it.ends_with("_id"))
            {
                for number in [0, 1, 65_536] {
                    let mut changed = whole.clone();
                    *changed.pointer_mut(&pointer).unwrap() = number.into();
                    fs::write(file.path().join(name), changed.to_string()).unwrap();
                    let model = Model::open(&file).unwrap();
                    let small = model.vision().filter(|it| it.most_embeddings() < 1000);
                    assert!(small.is_none_or(|it| fed(it).iter().all(|x| x.is_finite())));
                    outcomes[usize::from(model.vision().is_some())] += 1;
                }
            }
            fs::write(file.path().join(name), whole.to_string()).unwrap();
        }
        assert!(outcomes.iter().all(|&count| count > 3), "{name}: {outcomes:?}");
    }
}
