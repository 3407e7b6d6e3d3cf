use penstock_policy::{Mode, SamplingLayer, Settings, Stage, Window};
use serde_json::json;

use crate::{assert_refused, flags, policy, request, requested};

#[test]
fn each_layer_beats_the_ones_below_it() {
    let metadata = SamplingLayer::from_metadata(
        ["temp", "top_p", "min_p", "xtc_threshold"]
            .map(|key| (format!("general.sampling.{key}"), 0.125)),
    );
    let declared = policy("sampling: {topP: 0.2, minP: 0.2, xtcThreshold: 0.2}").layer();
    let given = flags(Mode::Server, &[("--min-p", "0.3"), ("--xtc-threshold", "0.3")]).unwrap();
    let server = Settings::resolve(Mode::Server, [&metadata, &declared, &given]).unwrap();
    let last = server.with(&request(&json!({"xtc_threshold": 0.4})).unwrap()).unwrap();
    assert_eq!(last.top_k, 40);
    assert_eq!(
        [last.temperature, last.top_p, last.min_p, last.xtc_threshold],
        [0.125, 0.2, 0.3, 0.4]
    );
}

#[test]
fn unusable_metadata_is_skipped() {
    let entries =
        [("sequence", "top_k;temp"), ("penalty_last_n", "-1"), ("temp", "NaN"), ("x", "1")];
    let layer = SamplingLayer::from_metadata(entries);
    assert_eq!(layer.samplers.unwrap(), [Stage::TopK, Stage::Temperature]);
    assert_eq!((layer.repeat_last_n, layer.temperature), (Some(Window::All), None));
}

#[test]
fn windows_default_to_64_in_the_server_and_to_the_whole_history_offline() {
    for (mode, window) in [(Mode::Server, Window::Last(64)), (Mode::Offline, Window::All)] {
        let settings = Settings::built_in(mode);
        assert_eq!([settings.repeat_last_n, settings.dry_penalty_last_n], [window; 2]);
    }
}

#[test]
fn a_schema_replaces_a_lower_layers_grammar() {
    let grammar = policy("sampling: {grammar: 'root ::= \"a\"'}").layer();
    let schema = request(&json!({"json_schema": {"type": "null"}})).unwrap();
    let stepwise = Settings::default().with(&grammar).unwrap().with(&schema).unwrap();
    assert_eq!(stepwise, requested(&json!({"json_schema": {"type": "null"}})));
    assert_eq!(stepwise, Settings::resolve(Mode::Server, [&grammar, &schema]).unwrap());
}

#[test]
fn a_value_set_in_code_is_held_to_the_same_limits() {
    for bad in [f32::NAN, 1.5] {
        let layer = SamplingLayer { top_p: Some(bad), ..SamplingLayer::default() };
        assert_refused(Settings::default().with(&layer), &["Field 'top_p'"]);
    }
}

#[test]
fn results_echo_widened_floats_and_token_ids() {
    let settings = requested(&json!({
        "logit_bias": [["ab", 1.5]], "ignore_eos": true, "preserved_tokens": ["c", "ab"],
        "grammar_triggers": [{"type": 1, "value": "c"}],
    }));
    let tokenize = |text: &str, _| text.bytes().map(u32::from).collect();
    let echo = settings.generation_settings(&tokenize);
    assert_eq!(echo["temperature"].to_string(), "0.800000011920929");
    assert_eq!(echo["seed"], 4_294_967_295_u32);
    let biases = json!([
        {"bias": 1.5, "token": 97}, {"bias": 1.5, "token": 98}, {"bias": null, "token": 2},
    ]);
    assert_eq!(json!(settings.token_biases(&tokenize, &[2])), biases);
    assert_eq!(echo["preserved_tokens"], json!([99]));
    assert_eq!(echo["grammar_triggers"], json!([{"type": 0, "value": "c", "token": 99}]));
    let props = settings.props();
    let left_out: Vec<_> = echo.keys().filter(|key| !props.contains_key(*key)).cloned().collect();
    assert_eq!(
        left_out.join(" "),
        "dry_sequence_breakers stop logit_bias grammar grammar_lazy grammar_triggers preserved_tokens"
    );
}
