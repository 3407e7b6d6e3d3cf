//! Declarations under which every sampler acts as it should, and callers get no use from it.

use penstock_testkit::{Encoding, TinyModel, vocabulary};
use serde_json::json;

use super::families::{FAMILIES, model_with};
use super::{Run, Service, conform, serve, small_model};
use crate::support::{COUNTING, assert_mentions, file, text};

const PENALIZING: &str = "sampling: {temperature: 0.5, repeatPenalty: 1.3, repeatLastN: 8}";

fn with_template(template: &str) -> Service {
    Service::with_flags(small_model(256), PENALIZING, &["--chat-template", template])
}

#[track_caller]
fn assert_fails(run: Run, check: &str, cause: &str) {
    let run = run.exits(1);
    assert_mentions(&run.summary, &format!("\n{check}: "));
    assert_mentions(&run.summary, cause);
}

#[test]
fn a_template_that_drops_a_role_fails_and_names_it() {
    for (role, cause) in [
        ("user", "the user's last message"),
        ("system", "the system message"),
        ("assistant", "an earlier answer"),
    ] {
        let only_others = format!("in messages if message.role != '{role}' %}}");
        let template = vocabulary::CHAT_TEMPLATE.replace("in messages %}", &only_others);
        assert_fails(with_template(&template).gate(), "template.roles", cause);
    }
}

#[test]
fn a_typo_in_a_template_fails_and_crashes_nothing() {
    let misspelled = "{% for m in messages %}{{ m.contents }}{% endfor %}";
    for template in [misspelled, &format!("<|im_start|>{misspelled}<|im_end|>")] {
        let run = with_template(template).gate();
        assert!(!run.report.contains("the gate itself failed"), "{}", run.report);
        assert_fails(run, "template.roles", "which the chat template drops");
    }
}

#[test]
fn a_template_that_does_not_open_the_answer_fails() {
    let template = vocabulary::CHAT_TEMPLATE.replace("add_generation_prompt", "add_prompt");
    assert_fails(with_template(&template).gate(), "template.roles", "add_generation_prompt");
}

#[test]
fn a_template_that_garbles_the_models_turns_fails_and_one_that_adds_to_them_passes() {
    let gate = |old: &str, new: &str| {
        assert_mentions(vocabulary::CHAT_TEMPLATE, old);
        with_template(&vocabulary::CHAT_TEMPLATE.replace(old, new))
            .gate_lying(&["template"], |_| {})
    };
    for (old, new) in [
        ("message['role']", "''"),
        ("message['role']", "'user'"),
        ("message['role']", "('user' if message.role == 'assistant' else 'assistant')"),
        (r"\n", r"\\n"),
    ] {
        assert_fails(gate(old, new), "template.tokens", "after a turn, as in the model's own");
    }
    for bent in [
        "message | string",
        "(message.content | e)",
        "message.content[:999]",
        "message.content * 2",
    ] {
        assert_fails(gate("message['content']", bent), "template.roles", "once, as it was written");
    }
    let closed = gate(r"assistant\n", r"assistant\n<|im_end|>\n");
    assert_fails(closed, "template.tokens", "leaves the answer open");
    gate("{% for", "<|im_start|>system\nSay [UNKNOWN] or <yes|no>.<|im_end|>\n{% for").exits(0);
    gate("message['content']", "message['content'] + ' (Be brief with the user.)'").exits(0);
}

#[test]
fn a_schema_that_no_answer_can_complete_fails() {
    let schema = "jsonSchema: {const: {answer: yes}}";
    let short = format!("sampling: {{{schema}}}");
    let short = Service::with_flags(small_model(256), &short, &["-n", "1"]);
    assert_fails(short.gate_lying(&["answer"], |_| {}), "answer", "a limit of 1 tokens");
    let stopped = Service::new(&format!("{{sampling: {{{schema}}}, reversePrompts: ['{{']}}"));
    assert_fails(stopped.gate_lying(&["answer"], |_| {}), "answer", "a reverse prompt such as");
}

#[test]
fn a_template_that_drops_a_tools_result_fails() {
    let template = FAMILIES[1].template.replace("in messages", "in messages if m.role != 'tool'");
    let run = with_template(&template).gate_lying(&["template"], |_| {});
    assert_fails(run, "template.tools", "a tool's result");
}

#[test]
fn another_familys_template_fails_whether_a_flag_or_the_file_brings_it() {
    let inst = "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}</s>\
        {% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}";
    assert_fails(with_template(inst).gate(), "template.tokens", "<|im_start|> <|im_end|>");
    let service = Service::of(model_with(&["<|im_start|>", "<|im_end|>"], inst), "{}");
    assert_fails(service.gate(), "template.tokens", "belongs to another's template");
}

#[test]
fn each_familys_own_template_passes() {
    for family in &FAMILIES {
        let policy = "{sampling: {topK: 3, repeatPenalty: 1.1}, reversePrompts: ['User:']}";
        println!("{}", family.name);
        Service::of(family.model(), policy).gate().leaves_nothing_unproved();
    }
}

#[test]
fn a_limit_or_reverse_prompts_that_cut_every_answer_fail() {
    let short = Service::with_flags(small_model(256), "{}", &["-n", "1"]);
    assert_fails(short.gate(), "answer", "came -n 1");
    for (policy, check, cause) in [
        ("reversePrompts: [The, Hello, I]", "answer", r#"the reverse prompt "The""#),
        ("reversePrompts: [e]", "answer", r#""Th", ended by"#),
        ("tenants: [{name: a}, {name: b, reversePrompts: [' ']}]", "tenants.b.answer", r#"" ""#),
        ("tenants: [{name: a, limits: {maxTokens: 1}}]", "tenants.a.answer", "maxTokens 1"),
    ] {
        assert_fails(Service::new(policy).gate(), check, cause);
    }
}

#[test]
fn a_bias_that_ends_every_answer_at_once_fails() {
    let policy = format!("sampling: {{logitBias: [{{token: {}, bias: 99}}]}}", vocabulary::IM_END);
    assert_fails(Service::new(&policy).gate(), "answer", "answers well without");
}

#[test]
fn a_schema_passes_with_ignore_eos_and_a_grammar_with_one_token() {
    let schema = "sampling: {jsonSchema: {const: 7}, ignoreEos: true}";
    Service::new(schema).gate().leaves_nothing_unproved();
    let classifier =
        "tenants: [{name: a, sampling: {grammar: 'root ::= [yn]'}, limits: {maxTokens: 1}}]";
    Service::new(classifier).gate().exits(0);
}

#[test]
fn a_server_that_shows_special_tokens_passes() {
    let policy = "{sampling: {ignoreEos: false, topK: 3}, reversePrompts: ['User:']}";
    let service = Service::with_flags(small_model(256), policy, &["--special"]);
    service.gate_at(&service.server.address, &["--profile", "full"]).leaves_nothing_unproved();
}

#[test]
fn an_owner_check_can_be_a_conversation_and_run_as_a_tenant() {
    let model = TinyModel::induction().temp_gguf(Encoding::F32);
    let template = ["--chat-template", "{% for m in messages %}{{ m.content }}{% endfor %}"];
    let policy = "tenants: [{name: a}, {name: b, reversePrompts: [' four']}]";
    let service = Service::with_flags(model, policy, &template);
    let (start, rest) = COUNTING.split_at(8);
    let messages = json!([{"role": "system", "content": start}, {"role": "user", "content": rest}]);
    let checks = ["a", "b", "c"]
        .map(|name| json!({"messages": messages, "contains": "four five", "tenant": name}));
    let checks = file(json!(checks).to_string());
    let args = ["--checks", text(&checks), "--only", "checks"];
    let run = service.gate_at(&service.server.address, &args).exits(1);
    assert_eq!(run.named("failed"), ["checks[1]", "checks[2]"], "{}", run.report);
    assert_mentions(&run.report, "a tenant of the policy");
}

#[test]
fn a_tenant_that_had_a_key_and_has_none_fails() {
    let keys = tempfile::TempDir::new().unwrap();
    std::fs::write(keys.path().join("a"), "secret-of-a").unwrap();
    let policy = "tenants: [{name: a}, {name: b}, {name: new}]";
    let service = Service::with_flags(small_model(256), policy, &["--api-keys-dir", text(&keys)]);
    let args = ["--only", "tenants", "--tenants-with-keys", "a,b,removed"];
    let run = service.gate_at(&service.server.address, &args);
    assert_eq!(run.named("failed"), ["tenants.b.keys"], "{}", run.report);
    assert_fails(run, "tenants.b.keys", "apiKeysSecret");
}

#[test]
fn an_encoder_must_embed_and_a_check_that_cannot_apply_fails() {
    let model = super::encoder();
    let gate =
        |flags: &[&str], args: &[&str]| Run::of(conform(&serve(&model, flags).address, args));
    let run = gate(&["--embedding"], &[]).leaves_nothing_unproved();
    assert_eq!(run.results()["embeddings"], "proved");
    assert_eq!(gate(&["--rerank"], &[]).leaves_nothing_unproved().results()["rerank"], "proved");

    assert_fails(gate(&[], &[]), "tasks", "add --embedding");
    assert_fails(gate(&["--embedding", "--pooling", "none"], &[]), "embeddings", "ooling");
    let other = gate(&["--embedding", "--pooling", "cls"], &["--require-proof"]);
    assert_fails(other, "pooling", "the model declares mean");

    let (checks, policy) = (file("[{prompt: a, contains: b}]"), file("sampling: {topK: 3}"));
    let asked = gate(&["--embedding"], &["--checks", text(&checks)]);
    assert_fails(asked, "checks[0]", "it cannot apply");
    let declared = gate(&["--embedding"], &["--policy", text(&policy)]);
    assert_fails(declared, "sampling.topK", "it cannot apply");
}
