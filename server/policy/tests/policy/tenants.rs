use penstock_policy::{Mode, Policy, SamplingLayer, ServerLayers};
use serde_json::json;

use crate::{assert_refused, flags, policy};

#[test]
fn tenants_are_written_back_as_they_were_declared() {
    let declared = json!({
        "sampling": {},
        "tenants": [
            {
                "name": "support", "sampling": {"temperature": 0.2}, "reversePrompts": [],
                "locked": ["temperature", "reversePrompts", "chain"],
                "limits": {"maxTokens": 5, "concurrentRequests": 8, "tokensPerMinute": 20000},
            },
            {"name": "007"},
        ],
        "apiKeysDir": "/keys",
    });
    let read = policy(&declared.to_string());
    assert_eq!(serde_json::to_value(&read).unwrap(), declared);
    assert_eq!(serde_json::from_value::<Policy>(declared).unwrap(), read);
    assert_eq!(policy(&read.to_yaml()), read);
}

#[test]
fn a_fault_in_a_tenant_is_refused_with_its_place_and_the_right_form() {
    for (entry, part) in [
        ("{name: ../a}", "tenants[1].name: \"../a\" cannot name a tenant's key file"),
        ("{name: ''}", "cannot name"),
        ("{name: 7}", "a name in quotes"),
        ("{locked: [topK]}", "a tenant needs a name"),
        ("{name: b, locks: [topK]}", "did you mean \"locked\""),
        ("{name: b, temperature: 1}", "did you mean \"sampling.temperature\""),
        ("{name: b, locked: [top_k]}", "unknown setting \"top_k\" (did you mean \"topK\"?)"),
        ("{name: b, locked: [sampling.topK]}", "did you mean \"topK\""),
        ("{name: b, locked: [colour]}", "a lock can name seed, temperature"),
        ("{name: b, locked: [topK, topK]}", "topK a second time"),
        ("{name: b, sampling: {topP: 2}}", "tenants[1].sampling.topP: must be from 0 to 1"),
        ("{name: b, reversePrompts: ['']}", "empty"),
        ("{name: b, limits: {maxTokens: 0}}", "for no limit, leave it out"),
        ("{name: b, limits: {tokensPerMinute: }}", "tokensPerMinute is blank"),
        ("{name: b, limits: {concurrentRequests: ~}}", "concurrentRequests is blank"),
        ("{name: b, limits: {maxTokens: null}}", "maxTokens is blank"),
        ("{name: b, limits: {maxTokens: 1.5}}", "a whole number"),
        ("{name: b, limits: {max_tokens: 1}}", "did you mean \"maxTokens\""),
    ] {
        let text = format!("tenants:\n- name: a\n- {entry}\n");
        assert_refused(Policy::from_yaml(&text), &[part, "at line 3"]);
    }
    assert_refused(Policy::from_yaml("tenants: [{name: a}, {name: a}]"), &["named \"a\""]);
}

#[test]
fn a_tenant_can_be_merged_from_another() {
    let merged = "tenants:\n- &a {name: a, locked: [topK], limits: &few {maxTokens: 3}}\n\
                  - {name: b, <<: *a, limits: {<<: *few, tokensPerMinute: 2e4}}\n";
    let plain =
        "tenants: [{name: b, locked: [topK], limits: {maxTokens: 3, tokensPerMinute: 20000}}]";
    assert_eq!(policy(merged).tenants[1], policy(plain).tenants[0]);
}

#[test]
fn each_effective_setting_names_its_source_and_its_lock() {
    let policy = policy(
        "sampling: {topP: 0.2, minP: 0.2, temperature: 0.2}\nreversePrompts: [a]\n\
         tenants: [{name: t, sampling: {temperature: 0.4}, reversePrompts: [], locked: [topP]}]",
    );
    let server = ServerLayers {
        model: SamplingLayer::from_metadata([("top_k", 7), ("top_p", 1)]),
        flags: flags(Mode::Server, &[("--min-p", "0.3"), ("--temp", "0.3")]).unwrap(),
        ..ServerLayers::default()
    };
    let props = policy.effective(policy.tenant("t"), &server).unwrap().props();
    for (field, value, source, locked) in [
        ("repeat_last_n", json!(64), "built-in", false),
        ("top_k", json!(7), "model", false),
        ("top_p", json!(0.2), "policy", true),
        ("min_p", json!(0.3), "flags", false),
        ("temperature", json!(0.4), "tenant", false),
        ("stop", json!([]), "tenant", false),
    ] {
        assert_eq!(props[field], json!({"value": value, "source": source, "locked": locked}));
    }
    assert_eq!(props["min_keep"]["locked_by"], "top_p");
    assert_eq!(policy.effective(None, &server).unwrap().settings.stop, ["a"]);
}
