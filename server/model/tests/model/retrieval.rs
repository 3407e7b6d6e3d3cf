//! What the files and options of a retrieval model may say.

use penstock_model::{Model, ModelOptions, Pooling};
use penstock_testkit::RetrievalModel;
use serde_json::json;

use crate::assert_refused;

#[test]
fn a_setting_that_would_be_ignored_is_refused_by_name() {
    let (config, dense) = ("config.json", "2_Dense/config.json");
    for (name, file, key, value, cause) in [
        ("xlm-roberta", config, "position_embedding_type", json!("relative_key"), "relative"),
        ("xlm-roberta", config, "pad_token_id", json!(513), "no row 514"),
        ("roberta", config, "hidden_act", json!("relu"), "hidden_act"),
        ("roberta", config, "num_attention_heads", json!(5), "needs [50, 48]"),
        ("mpnet", config, "relative_attention_num_buckets", json!(64), "num_buckets"),
        ("mpnet", dense, "activation_function", json!("torch.nn.GELU"), "torch.nn.GELU"),
        ("mpnet", dense, "use_residual", json!(true), "use_residual"),
        ("mpnet", dense, "bias", json!(false), "linear.bias would go unused"),
        ("nomic-embed", config, "moe_every_n_layers", json!(2), "mixture of experts"),
        ("nomic-embed", config, "prenorm", json!(true), "prenorm"),
        ("nomic-embed", config, "rotary_emb_fraction", json!(0.5), "rotary_emb_fraction"),
        ("nomic-embed", config, "rotary_emb_scale_base", json!(512), "rotary_emb_scale_base"),
    ] {
        let mut model = RetrievalModel::named(name);
        model.file(file)[key] = value;
        assert_refused(model.folder(), cause);
    }
}

#[test]
fn a_module_is_read_only_from_inside_the_folder_and_in_its_place() {
    let mut model = RetrievalModel::named("mpnet");
    model.file("modules.json").as_array_mut().unwrap().swap(2, 3);
    assert_refused(model.folder(), "between Pooling and Normalize");
    model.file("modules.json").as_array_mut().unwrap().swap(2, 3);
    model.file("modules.json")[2]["path"] = "../2_Dense".into();
    assert_refused(model.folder(), "plain folder name");
}

fn as_reranker(model: &RetrievalModel, template: Option<&str>) -> Result<Model, String> {
    let options = ModelOptions {
        may_lack_output: true,
        pooling: Some(Pooling::Rank),
        rerank_template: template.map(Into::into),
        ..ModelOptions::default()
    };
    Model::open_with(model.folder(), &options).map_err(|error| error.to_string())
}

#[test]
fn a_given_template_makes_a_rerankers_prompt_or_is_refused() {
    let model = RetrievalModel::named("qwen3-reranker");
    let template = "{% for m in messages %}{{ 'D' if m.role == 'document' else 'Q' }}:\
        {{ m.content }};{% endfor %}";
    let opened = as_reranker(&model, Some(template)).unwrap();
    let prompt = opened.info().retrieval.pair_prompt.as_ref().unwrap();
    assert_eq!(prompt.parts(None).unwrap(), ["Q:", ";D:", ";"]);
    let for_chat = "{% for m in messages %}{{ m.role }}:{{ m.content }}{% endfor %}";
    assert!(as_reranker(&model, Some(for_chat)).unwrap_err().contains("must name the role"));
}

#[test]
fn a_qwen3_that_declares_a_pooling_is_no_reranker() {
    let mut model = RetrievalModel::named("qwen3-reranker");
    assert_eq!(as_reranker(&model, None).unwrap().info().classes, 1);
    *model.file("modules.json") = json!([{"type": "models.Pooling", "path": "1_Pooling"}]);
    *model.file("1_Pooling/config.json") = json!({"pooling_mode_lasttoken": true});
    assert_eq!(as_reranker(&model, None).unwrap().info().classes, 0);
}

#[test]
fn nomics_context_can_be_lengthened_only_without_dynamic_scaling() {
    let mut model = RetrievalModel::named("nomic-embed");
    model.file("config.json")["max_trained_positions"] = 2048.into();
    let mut options = ModelOptions::default();
    options.metadata.insert("config.max_position_embeddings".into(), 8192.into());
    for (factor, context) in [(json!(null), 8192), (json!(2), 2048)] {
        model.file("config.json")["rotary_scaling_factor"] = factor;
        let opened = Model::open_with(model.folder(), &options).unwrap();
        assert_eq!(opened.info().training_context, context);
    }
}
