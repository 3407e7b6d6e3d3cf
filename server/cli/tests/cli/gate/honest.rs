use penstock_policy::{PARAMETERS, Parameter, Settings};
use penstock_testkit::{Encoding, Recording, TinyModel};

use super::{EVERYTHING, Run, Service, conform, serve, small_model};
use crate::support::{assert_mentions, file, text};

#[test]
fn a_server_with_no_policy_passes_the_manifest() {
    let service = Service::new("{}");
    let run = service.gate_at(&service.server.address, &["--profile", "full"]);
    let run = run.leaves_nothing_unproved();
    assert!(run.named("proved").contains(&"field.top_k"), "{}", run.report);
    assert!(run.summary.starts_with("pass: "), "{}", run.summary);
}

#[test]
fn so_does_one_that_reuses_a_prompt_only_from_a_checkpoint() {
    let mut gguf = Recording::named("qwen-3.5").gguf(Encoding::F32);
    gguf.set("tokenizer.chat_template", penstock_testkit::vocabulary::CHAT_TEMPLATE);
    let service = Service::with_flags(gguf.temp(), "{}", &["-c", "256"]);
    let run = service.gate_at(&service.server.address, &["--profile", "full"]).exits(0);
    assert!(run.named("proved").contains(&"field.cache_prompt"), "{}", run.report);
}

#[test]
fn every_declared_setting_is_proved_or_inert() {
    // Any other setting is declared with its built-in value.
    let mut policy: serde_json::Value = serde_yaml::from_str(EVERYTHING).unwrap();
    let others = ["reversePrompts", "grammar", "jsonSchema", "lora"];
    for row in PARAMETERS {
        if let Some(name) = row.name.filter(|name| !others.contains(name)) {
            let sampling = policy["sampling"].as_object_mut().unwrap();
            sampling.entry(name).or_insert(row.request_value(&Settings::default()));
        }
    }
    let run = Service::new(&policy.to_string()).gate().leaves_nothing_unproved();
    let results = run.results();
    let absent: Vec<_> = (PARAMETERS.iter().filter_map(Parameter::path))
        .filter(|path| !results.keys().any(|name| name.starts_with(path)))
        .collect();
    assert_eq!(absent, ["sampling.grammar", "sampling.jsonSchema", "sampling.lora"]);
}

#[test]
fn settings_that_the_policy_overrules_are_inert() {
    let policy = "{sampling: {topK: 1, topP: 0.5, repeatLastN: 8}, reversePrompts: [Bob, 'Bob:']}";
    let run = Service::new(policy).gate().leaves_nothing_unproved();
    assert_eq!(run.named("inert"), ["reversePrompts[1]", "sampling.repeatLastN", "sampling.topP"]);
    assert_mentions(&run.summary, "inert: sampling.topP");
}

#[test]
fn values_that_mean_off_or_all_are_proved_on_a_model_with_extreme_logits() {
    let policy = "sampling: {seed: -1, temperature: 0, topK: 0, topP: 1, minP: 0, typicalP: 1, \
        topNSigma: -1, xtcProbability: 0, repeatLastN: -1, dryPenaltyLastN: 0, minKeep: 0, \
        dryAllowedLength: 0, drySequenceBreakers: [], logitBias: [], ignoreEos: false, chain: []}";
    let model = TinyModel::induction().temp_gguf(Encoding::F32);
    Service::of(model, policy).gate().leaves_nothing_unproved();
}

#[test]
fn the_checks_hold_under_a_default_grammar_or_schema() {
    for (name, value) in [("grammar", "'root ::= [0-9]+'"), ("jsonSchema", "{type: object}")] {
        let service = Service::new(&format!("sampling: {{{name}: {value}, topK: 3}}"));
        let run = service.gate().leaves_nothing_unproved();
        assert_eq!(run.results()[format!("sampling.{name}").as_str()], "proved");
    }
}

#[test]
fn a_lock_on_a_grammar_or_schema_is_proved_whichever_is_set() {
    for sampling in ["{grammar: 'root ::= [0-9]+'}", "{jsonSchema: {type: object}}", "{}"] {
        for lock in ["grammar", "jsonSchema"] {
            let policy = format!("tenants: [{{name: a, sampling: {sampling}, locked: [{lock}]}}]");
            let (service, check) = (Service::new(&policy), format!("tenants.a.locked.{lock}"));
            let run = service.gate_at(&service.server.address, &["--only", &check]).exits(0);
            assert_eq!(run.results()[check.as_str()], "proved", "{policy}\n{}", run.report);
        }
    }
}

#[test]
fn a_tenants_other_settings_pass_under_its_grammar_or_schema() {
    for (tenant, check) in [
        ("sampling: {topK: 0, grammar: 'root ::= [a-z ]*'}, locked: [topNSigma]", "sampling.topK"),
        (
            "sampling: {jsonSchema: {const: 7}}, locked: [jsonSchema], limits: {maxTokens: 30}",
            "limits.maxTokens",
        ),
    ] {
        let service = Service::new(&format!("tenants: [{{name: a, {tenant}}}]"));
        let only = format!("tenants.a.{check}");
        service.gate_at(&service.server.address, &["--only", &only]).exits(0);
    }
}

#[test]
fn what_a_small_context_cannot_show_is_unproved_and_blocks_only_if_proof_is_required() {
    let policy = "sampling: {repeatPenalty: 1.1, repeatLastN: 62, temperature: 0.5}";
    let service = Service::of(small_model(64), policy);
    let strict = service.gate_at(&service.server.address, &["--require-proof"]).exits(1);
    assert_mentions(&strict.summary, "fail: sampling.repeatLastN unproved, and proof is required");
    let run = service.gate().exits(0);
    assert_eq!(run.named("unproved"), ["sampling.repeatLastN"], "{}", run.report);
    assert_mentions(&run.summary, "unproved: sampling.repeatLastN");
}

#[test]
fn flags_prove_the_policy_that_they_spell() {
    let flags = "--seed 7 --temp 0.6 --dynatemp-range 0.4 --dynatemp-exp 1.5 --top-k 20 \
        --top-p 0.8 --min-p 0.1 --top-nsigma 2 --xtc-probability 0.3 --xtc-threshold 0.15 \
        --typical 0.7 --repeat-last-n 65 --repeat-penalty 1.2 --presence-penalty 0.5 \
        --frequency-penalty -0.3 --dry-multiplier 0.8 --dry-base 2 --dry-allowed-length 3 \
        --dry-penalty-last-n 32 --dry-sequence-breaker \\n --dry-sequence-breaker % --mirostat 2 \
        --mirostat-ent 4 --mirostat-lr 0.2 --adaptive-target 0.4 --adaptive-decay 0.7 --ignore-eos \
        --logit-bias 80+1.5 --logit-bias 81-inf \
        --samplers penalties;dry;top_k;temperature;top_n_sigma;typ_p;top_p;min_p;xtc \
        --reverse-prompt User: --reverse-prompt \\n\\n --reverse-prompt é\"\\\\日";
    let flags: Vec<_> = flags.split_whitespace().collect();
    let model = small_model(256);
    let server = serve(&model, &flags);
    // No flag sets minKeep.
    let policy = file(EVERYTHING.replace("  minKeep: 2\n", ""));
    Run::of(conform(&server.address, &["--policy", text(&policy)])).leaves_nothing_unproved();
}
