//! A setting in a model's files that changes the pass is applied or refused, and never ignored.
//!
//! A recording holds `config.json` as transformers saves it, with every field of the family's class,
//! and every key that the converter writes. Another value of each must give another graph or an
//! error, in some recording of its family, unless it is listed here as having no part in the pass.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, Recording};
use serde_json::{Map, Value, json};

use crate::assert_refused;

/// The ends of the names of those that are about training, tokens, pictures, or how transformers runs.
const NOT_OF_THE_PASS: &str = "_dropout _pdrop _token_id _token_index architectures dtype \
    transformers_version use_cache cache_implementation initializer_range pretraining_tp vocab_size \
    output_router_logits router_aux_loss_coef router_jitter_noise vision_config audio_config";

/// By family, the settings that transformers does not use either, or that
/// only stand in for others that are stated.
const IDLE_IN_FOLDER: &[(&str, &str)] = &[
    // An output matrix that is stored is used. Draft layers are left out, however many there are.
    ("", "tie_word_embeddings num_nextn_predict_layers /rope_parameters/type"),
    // The first three follow from the sizes of the latent.
    ("deepseek_v3", "/head_dim qk_head_dim num_key_value_heads ep_size seq_aux"),
    ("gemma2", "hidden_act"),
    ("gemma3 gemma3_text", "sliding_window_pattern"),
    ("gemma4", "text_config/model_type expert_intermediate_size vocab_size_per_layer_input"),
    // With one group, which is how these are released.
    ("glm4_moe nemotron_h", "topk_group"),
    ("gpt_oss", "/experts_per_token initial_context_length"),
    ("granitemoehybrid", "mamba_chunk_size"),
    ("lfm2", "block_dim block_norm_eps conv_dim conv_dim_out full_attn_idxs num_heads"),
    ("mistral3", "projector_bias projector_hidden_act spatial_merge_size vision_feature_layer"),
    ("nemotron_h", "chunk_size expand norm_eps rope_theta n_shared_experts mtp_layers_block_type"),
    ("nemotron_h", "_overlap num_logits_to_keep use_mamba_kernels residual_in_fp32"),
    ("nemotron_h", "rescale_prenorm_residual time_step_floor time_step_max time_step_min"),
    ("nemotron_h", "partial_rotary_factor"),
    ("phi3", "/partial_rotary_factor parameters/original_max_position_embeddings"),
    // A window needs both its switch and its size, and is saved with neither.
    ("qwen2 qwen3 qwen3_moe", "sliding_window max_window_layers layer_types"),
    ("smollm3", "sliding_window max_window_layers no_rope_layer_interval"),
    // Text has one position on each of M-RoPE's axes.
    (
        "qwen3_5 qwen3_5_moe",
        "mrope_section mrope_interleaved text_config/model_type full_attention_interval",
    ),
    ("qwen3_5 qwen3_5_moe", "mlp_only_layers mtp_num_hidden_layers mtp_use_dedicated_embeddings"),
    ("qwen3_next", "full_attention_interval /intermediate_size sliding_window"),
    ("qwen3_next", "/partial_rotary_factor"),
    ("qwen3_moe", "/intermediate_size"),
];

/// Likewise, and those that only repeat what the tensors show.
const IDLE_IN_GGUF: &[(&str, &str)] = &[
    ("deepseek2", "head_count_kv key_length value_length"),
    ("glm4moe", "expert_group_used_count"),
    ("gpt-oss", ".feed_forward_length"),
    ("granitehybrid", "rope.dimension_count rope.freq_base"),
    // A hybrid with no Mamba and no experts goes by this name.
    ("granite", "granite.expert_used_count granite.ssm.conv_kernel granite.ssm.group_count"),
    ("granite", "granite.ssm.inner_size granite.ssm.state_size granite.ssm.time_step_rank"),
    ("lfm2moe", "leading_dense_block_count"),
    (
        "nemotron_h nemotron_h_moe",
        "layer_norm_epsilon rope.dimension_count rope.freq_base scaling.finetuned",
    ),
    ("nemotron_h_moe", "expert_group_used_count expert_shared_count .feed_forward_length"),
    ("qwen35 qwen35moe qwen3next", "full_attention_interval rope.dimension_sections"),
    ("qwen3moe qwen3next", ".feed_forward_length"),
];

/// Less those that add only flags, or depth.
fn recordings() -> impl Iterator<Item = Recording> {
    let is_plain = |(name, it): &(String, Recording)| it.flags.is_empty() && name != "gemma-3-27b";
    Recording::all().into_iter().filter(is_plain).map(|(_, recording)| recording)
}

/// Only numbers have two.
fn other(value: &Value, is_larger: bool) -> Value {
    match (value, value.as_u64(), value.as_f64()) {
        (_, Some(count), _) => json!(if is_larger { 2 * count + 2 } else { count / 8 }),
        (_, _, Some(number)) => json!(number * if is_larger { 8.0 } else { 0.125 }),
        (Value::Bool(flag), ..) => json!(!flag),
        (Value::Null, ..) => json!(2),
        (Value::Array(items), ..) if items.is_empty() => json!([0]),
        (Value::Array(items), ..) => items.iter().map(|item| other(item, is_larger)).collect(),
        _ => json!("other"),
    }
}

fn opened(path: &Path, metadata: Map<String, Value>) -> Option<String> {
    let model =
        Model::open_with(path, &ModelOptions { metadata, ..ModelOptions::default() }).ok()?;
    let graphs = [model.graph(), model.graph_for(300), model.graph_for(1)];
    Some(format!("{graphs:?} {}", model.info().training_context))
}

/// For each family and setting, whether another value has been noticed.
struct Noticed {
    idle: &'static [(&'static str, &'static str)],
    settings: BTreeMap<(String, String), bool>,
}

impl Noticed {
    fn check(&mut self, family: &str, name: &str, is_noticed: impl FnMut(bool) -> bool) {
        let own = self
            .idle
            .iter()
            .filter(|(of, _)| of.is_empty() || of.split(' ').any(|it| it == family));
        let mut idle = own.map(|it| it.1).chain([NOT_OF_THE_PASS]).flat_map(str::split_whitespace);
        if !idle.any(|end| name.ends_with(end)) {
            let noticed = self.settings.entry((family.into(), name.into())).or_default();
            *noticed = *noticed || [true, false].into_iter().any(is_noticed);
        }
    }

    #[track_caller]
    fn assert_all(&self) {
        let ignored = self.settings.iter().filter(|(_, noticed)| !**noticed);
        let ignored: Vec<_> =
            ignored.map(|((family, name), _)| format!("{family} {name}")).collect();
        assert!(ignored.is_empty(), "these are ignored:\n{}", ignored.join("\n"));
        assert!(self.settings.len() > 200);
    }
}

/// The JSON pointer of each setting.
fn pointers(config: &Value, within: &str) -> Vec<String> {
    let of_field = |(key, value): (&String, &Value)| {
        let pointer = format!("{within}/{key}");
        let is_section = value.is_object() && (key == "text_config" || !key.ends_with("_config"));
        if is_section { pointers(value, &pointer) } else { vec![pointer] }
    };
    config.as_object().unwrap().iter().flat_map(of_field).collect()
}

#[test]
fn each_field_of_each_familys_configuration_is_applied_or_refused() {
    let mut noticed = Noticed { idle: IDLE_IN_FOLDER, settings: BTreeMap::new() };
    for recording in recordings() {
        let (folder, config) =
            (recording.folder().temp(), recording.config_as_saved_by_transformers);
        let with = |config: &Value| {
            fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
            opened(folder.path(), Map::new())
        };
        let usual = with(&config).unwrap();
        for pointer in pointers(&config, "") {
            noticed.check(config["model_type"].as_str().unwrap(), &pointer, |is_larger| {
                let mut changed = config.clone();
                *changed.pointer_mut(&pointer).unwrap() =
                    other(config.pointer(&pointer).unwrap(), is_larger);
                with(&changed).as_ref() != Some(&usual)
            });
        }
    }
    noticed.assert_all();
}

#[test]
fn each_key_that_the_converter_writes_is_applied_or_refused() {
    let mut noticed = Noticed { idle: IDLE_IN_GGUF, settings: BTreeMap::new() };
    for recording in recordings() {
        let file = recording.gguf(Encoding::F32).temp();
        let usual = opened(file.path(), Map::new()).unwrap();
        let family = recording.gguf_metadata["general.architecture"].as_str().unwrap();
        for (key, value) in &recording.gguf_metadata {
            noticed.check(family, key, |is_larger| {
                let changed = Map::from_iter([(key.clone(), other(value, is_larger))]);
                opened(file.path(), changed).as_ref() != Some(&usual)
            });
        }
    }
    noticed.assert_all();
}

#[test]
fn a_gguf_key_of_another_family_is_applied_or_refused_by_name() {
    let keys = "attention.causal attention.clamp_kqv attention.max_alibi_bias attention.scale \
        attention.shared_kv_layers attention.temperature_scale attn_logit_softcapping \
        final_logit_softcapping embedding_scale residual_scale logit_scale swiglu_clamp_exp \
        attention.sliding_window rope.freq_base_swa expert_weights_scale expert_gating_func";
    for name in ["qwen-3.5-moe", "granite-4-moe", "deepseek-3", "gemma-4-moe"] {
        let recording = Recording::named(name);
        let file = recording.gguf(Encoding::F32).temp();
        let usual = opened(file.path(), Map::new());
        let family = recording.gguf_metadata["general.architecture"].as_str().unwrap();
        for name in keys.split_whitespace() {
            let key = format!("{family}.{name}");
            let value = if name == "attention.causal" { json!(false) } else { json!(3) };
            let metadata = Map::from_iter([(key.clone(), value)]);
            let options = ModelOptions { metadata: metadata.clone(), ..ModelOptions::default() };
            match Model::open_with(&file, &options) {
                Ok(_) => assert_ne!(opened(file.path(), metadata), usual, "{key}"),
                Err(error) => assert!(error.to_string().contains(&key), "{error}"),
            }
        }
    }
}

#[test]
fn a_field_that_only_released_configurations_have_is_refused_by_name_if_it_asks_for_more() {
    for (name, key, value) in [
        ("qwen-3.5", "attn_output_gate", json!(false)),
        ("qwen-3.5", "output_gate_type", json!("sigmoid")),
        ("qwen-3.5", "mlp_bias", json!(true)),
        ("nemotron-h-moe", "mlp_bias", json!(true)),
        ("qwen-3.5", "is_causal", json!(false)),
        ("qwen-3.5-moe", "norm_topk_prob", json!(false)),
        ("gemma-4-31b", "use_bidirectional_attention", json!("all")),
        ("gemma-4-31b", "per_layer_config", json!({"2": {"intermediate_size": 8}})),
        ("gemma-4-31b", "num_kv_shared_layers", json!(1)),
        ("mistral-3", "model_type", json!("mistral4")),
        ("nemotron-h", "hybrid_override_pattern", json!("M-*MX")),
        ("nemotron-h", "time_step_limit", json!([2, 1])),
        ("granite-4", "normalization_function", json!("layernorm")),
        ("granite-4", "position_embedding_type", json!("alibi")),
        ("lfm-2", "block_use_swiglu", json!(false)),
        ("deepseek-3", "scoring_func", json!("softmax")),
        ("deepseek-3", "topk_method", json!("greedy")),
        ("deepseek-3", "moe_layer_freq", json!(2)),
        ("deepseek-3", "kv_lora_rank", json!(u32::MAX)),
    ] {
        let mut folder = Recording::named(name).folder();
        let is_nested = folder.config.get("text_config").is_some();
        let text = if is_nested { &mut folder.config["text_config"] } else { &mut folder.config };
        text[key] = value;
        assert_refused(folder.temp(), &format!("config.json: {key} "));
    }
}

#[test]
fn a_gguf_key_that_changes_nothing_is_not_refused() {
    for (name, key, value) in [
        ("qwen-2", "qwen2.attention.sliding_window", json!(131_072)),
        ("gemma-2", "gemma2.rope.freq_base_swa", json!(1e4)),
        // The converter writes the width over the heads, though Nemotron has no RoPE.
        ("nemotron-h", "nemotron_h.rope.dimension_count", json!(21)),
    ] {
        let file = Recording::named(name).gguf(Encoding::F32).temp();
        let stated = opened(file.path(), Map::from_iter([(key.into(), value)]));
        assert!(stated.is_some() && stated == opened(file.path(), Map::new()), "{key}");
    }
}

#[test]
fn the_widest_window_still_fits_a_devices_integers() {
    let mut folder = Recording::named("mixtral").folder();
    folder.config["sliding_window"] = json!(u64::MAX);
    let window = Model::open(folder.temp()).unwrap().graph().window().unwrap();
    assert!((1 << 24..i32::MAX as usize).contains(&window.get()));
}

#[test]
fn flags_for_rope_are_refused_by_a_model_that_has_none() {
    let mut options = ModelOptions::default();
    options.rope.factor = Some(2.0);
    let open = |name| Model::open_with(Recording::named(name).folder().temp(), &options);
    assert!(open("granite-4").unwrap_err().to_string().contains("has no RoPE"));
    open("granite-4-attention").unwrap();
}
