use std::path::PathBuf;

use penstock_policy::{OwnerCheck, Policy, Window};
use serde_json::json;

use crate::{assert_refused, policy};

fn file(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn a_policy_is_written_back_as_it_was_declared() {
    let declared = json!({
        "sampling": {
            "seed": -1, "temperature": 0.7, "repeatLastN": -1, "adaptiveDecay": 0.99,
            "logitBias": [{"token": 5, "bias": 0.1}, {"text": " the", "ban": true}],
            "jsonSchema": r#"{"properties":{"z":{},"a":{}}}"#, "chain": ["top_k", "temperature"],
        },
        "reversePrompts": ["\nUser:", "no", "1"],
    });
    let read = policy(&declared.to_string());
    assert_eq!(read.sampling.repeat_last_n, Some(Window::All));
    assert_eq!(serde_json::to_value(&read).unwrap(), declared);
    assert_eq!(policy(&read.to_yaml()), read);
}

#[test]
fn a_fault_is_refused_with_its_line_and_the_right_form() {
    for (line, part) in [
        ("repeat_last_n: 3", "unknown key \"repeat_last_n\" (did you mean \"repeatLastN\"?)"),
        ("repetition-penalty: 1.1", "did you mean \"repeatPenalty\""),
        ("temprature: 1", "did you mean \"temperature\""),
        ("samplers: []", "did you mean \"chain\""),
        ("stop: [a]", "\"reversePrompts\"?), which goes beside sampling"),
        ("nProbs: 1", "only a request can set n_probs"),
        ("colour: red", "the keys are seed, temperature"),
        ("minKeep: 2", "given a second time"),
        ("topP: 1.5", "sampling.topP: must be from 0 to 1, but is 1.5"),
        ("dryBase: 0.5", "must be from 1 to"),
        ("repeatPenalty: 0", "must be above 0"),
        ("repeatPenalty: 1e-60", "greater than 0"),
        ("repeatLastN: -2", "-1 is the whole history"),
        ("topK: 2.5", "expected a whole number"),
        ("temperature: .nan", "no finite value"),
        ("temperature: 0,7", "expected a number, but found the text \"0,7\""),
        ("seed: -2", "from -1 to 4294967295"),
        ("ignoreEos: yes", "true or false"),
        ("chain: [top_k, top-p]", "entry 2: unknown sampler \"top-p\" (did you mean \"top_p\"?)"),
        ("chain: kpt", "a list such as [top_k, temperature]"),
        ("drySequenceBreakers: ['']", "empty"),
        ("logitBias: [{token: 1, bias: 1, extra: 2}]", "{token: 15043, bias: 1.5}"),
        ("jsonSchema: '{'", "not JSON"),
    ] {
        let text = format!("# defaults\nsampling:\n  minKeep: 1\n  {line}\n");
        assert_refused(Policy::from_yaml(&text), &[part, "at line 4"]);
    }
}

#[test]
fn nothing_beside_sampling_is_dropped() {
    for (text, part) in [
        ("tenants:\n\t- name: a", "spaces, not tabs"),
        ("tenant: []", "did you mean \"tenants\""),
        ("apiKeysDir: ''", "expected a folder's path"),
        ("reverse_prompts: [a]", "did you mean \"reversePrompts\""),
        ("temperature: 1", "did you mean \"sampling.temperature\""),
        ("reversePrompts:\n- User:", "expected text in quotes"),
        ("sampling: {}\n---\nsampling: {topK: 1}", "more than one document"),
    ] {
        assert_refused(Policy::from_yaml(text), &[part]);
    }
}

#[test]
fn anchors_merges_and_empty_values_are_plain_yaml() {
    let anchored = "sampling:\n  repeatLastN: &window 8\n  <<: [{topK: 3, repeatLastN: 1}, {topK: 4}]\n  \
                    dryPenaltyLastN: *window\n  topP:\nreversePrompts:\n";
    assert_eq!(policy(anchored), policy("sampling: {repeatLastN: 8, dryPenaltyLastN: 8, topK: 3}"));
    for empty in ["", "# nothing yet\n", "---\n", "sampling:\n"] {
        assert_eq!(policy(empty), Policy::default());
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}sampling:\r\n  topK: 3\r\nreversePrompts:\r\n  - \"Émile:\"\r\n";
    let expected = policy("{sampling: {topK: 3}, reversePrompts: ['Émile:']}");
    assert_eq!(Policy::read(file("utf8.yaml", text)).unwrap(), expected);
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Policy::read(file("utf16.yaml", utf16)).unwrap(), expected);
    assert_refused(
        Policy::read(file("latin.yaml", b"# \xc9")),
        &["latin.yaml", "save it as UTF-8"],
    );
}

#[test]
fn an_owners_check_must_be_able_to_fail() {
    let read = |text: &str| OwnerCheck::read_list(file("checks.yaml", text));
    assert_eq!(read("- {prompt: a, contains: b, maxTokens: 3}").unwrap()[0].max_tokens, Some(3));
    let turn = "[{role: user, content: a}]";
    assert!(read(&format!("- {{messages: {turn}, contains: b, tenant: c}}")).is_ok());
    for inputs in [String::new(), format!("prompt: a, messages: {turn},")] {
        assert_refused(
            read(&format!("- {{{inputs} contains: b}}")),
            &["either prompt or messages"],
        );
    }
    assert_refused(read("- {messages: [], contains: b}"), &["messages must have 1 to"]);
    assert_refused(read("- {messages: [{role: User, content: a}], contains: b}"), &["`user`"]);
    assert_refused(read("- {prompt: a, contains: ''}"), &["check 1: contains must have 1 to"]);
    assert_refused(read("- {prompt: a, contains: b, max_tokens: 3}"), &["maxTokens", "line 1"]);
}
