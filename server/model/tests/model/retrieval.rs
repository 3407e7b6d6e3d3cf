//! What the files of a retrieval model may say, and is refused.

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
