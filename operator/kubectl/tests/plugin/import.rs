use std::io::Write;
use std::process::{Command, Stdio};

use penstock_api::InferenceService;
use penstock_policy::PARAMETERS;
use serde_json::{Value, json};

struct Imported {
    code: i32,
    resource: Value,
    remarks: String,
}

fn import(args: &[&str], input: &str) -> Imported {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-penstock"));
    command.arg("import").args(args).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        serde_yaml::from_slice::<InferenceService>(&output.stdout).unwrap();
    }
    Imported {
        code: output.status.code().unwrap(),
        resource: serde_yaml::from_slice(&output.stdout).unwrap(),
        remarks: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Imported {
    fn left_out(&self) -> Vec<&str> {
        let lines = self.remarks.lines().filter_map(|line| line.strip_prefix("not carried: "));
        lines.map(|line| line.split(": ").next().unwrap()).collect()
    }
}

#[test]
fn each_flag_goes_to_its_field_however_the_line_is_given() {
    let line = "llama-server -hf org/Repo-GGUF:Q8_0 -c 4096 --port 9000 --host 0.0.0.0 -a My.Chat \
        --temp 0.7 --top_k 20 --presence-penalty -0.5 --repeat-last-n -1 -r 'User:\\n' -r Bot: \
        --samplers 'top_k;temp' -np 8 --no-slots --chat-template-kwargs '{\"a\": 1}'";
    let expected = json!({
        "apiVersion": "penstock.dev/v1alpha1",
        "kind": "InferenceService",
        "metadata": {"name": "my-chat"},
        "spec": {
            "model": {"uri": "hf://org/Repo-GGUF:Q8_0", "contextSize": 4096},
            "sampling": {
                "temperature": 0.7, "topK": 20, "presencePenalty": -0.5, "repeatLastN": -1,
                "chain": ["top_k", "temperature"],
            },
            "reversePrompts": ["User:\n", "Bot:"],
            "server": {"args": ["-np", "8", "--no-slots", "--chat-template-kwargs", "{\"a\": 1}"]},
            "service": {"port": 9000},
        },
    });
    let words = shlex::split(line).unwrap();
    let words: Vec<_> =
        ["--strict", "--"].into_iter().chain(words.iter().map(|it| &it[..])).collect();
    let script = format!("\u{feff}#!/bin/sh\r\n./bin/{}\r\n", line.replace(" -r", " \\\r\n  -r"));
    for imported in [import(&words, ""), import(&[line], ""), import(&[], &script)] {
        assert_eq!(imported.remarks, "");
        assert_eq!(imported.resource, expected);
    }
}

#[test]
fn what_cannot_be_carried_is_named_and_no_secret_is_shown() {
    let line = "HF_TOKEN=hush CUDA_VISIBLE_DEVICES=0 llama-server -m /srv/a.gguf --api-key hush \
        --media-path /srv -ngl 99 --slot-save-path /tmp --api-prefix /x --novel hush --top-k many \
        --threads 2 > log";
    let imported = import(&[line], "");
    let expected = "HF_TOKEN,CUDA_VISIBLE_DEVICES,--api-key,--media-path,-ngl,--slot-save-path,\
        --api-prefix,--novel,--top-k,2 of the words";
    assert_eq!(imported.left_out().join(","), expected);
    assert_eq!(
        imported.resource["spec"],
        json!({"model": {"uri": "pvc://models/a.gguf"}, "server": {"args": ["--threads", "2"]}})
    );
    assert!(imported.remarks.contains("note: copy /srv/a.gguf to the claim models"));
    assert!(!imported.remarks.contains("hush"), "{}", imported.remarks);

    let strict = import(&["--strict", line], "");
    assert_eq!((strict.code, strict.resource), (1, Value::Null));
}

#[test]
fn the_flags_for_pictures_become_fields() {
    let line = "LLAMA_ARG_IMAGE_MIN_TOKENS=8 llama-server -m a.gguf -mm /srv/b.gguf \
        --image-max-tokens 64 --no-mmproj-offload";
    let imported = import(&["--strict", line], "");
    let expected = json!({
        "model": {"uri": "pvc://models/a.gguf", "projector": "pvc://models/b.gguf"},
        "pictures": {"minTokens": 8, "maxTokens": 64},
        "server": {"args": ["--no-mmproj-offload"]},
    });
    assert_eq!(imported.resource["spec"], expected);
    assert!(imported.remarks.contains("copy /srv/b.gguf to the claim models"));

    let spec = |more: &str| import(&[&format!("{line} {more}")], "").resource["spec"].take();
    assert_eq!(spec("-mmu https://a/b.gguf")["model"]["projector"], "https://a/b.gguf");
    assert_eq!(spec("--image-max-tokens -1")["pictures"], json!({"minTokens": 8}));
    let off = spec("--no-mmproj");
    assert_eq!(off["pictures"], json!({"enabled": false}));
    assert_eq!(off["model"], json!({"uri": "pvc://models/a.gguf"}));
}

#[test]
fn variables_count_and_flags_beat_them() {
    let line = "LLAMA_ARG_TOP_K=5 LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_MODEL=7b.gguf \
        LLAMA_ARG_N_PARALLEL=3 llama-server -c 512";
    let resource = import(&["--claim", "store", "-n", "team", line], "").resource;
    assert_eq!(resource["metadata"], json!({"name": "model-7b", "namespace": "team"}));
    let expected = json!({
        "model": {"uri": "pvc://store/7b.gguf", "contextSize": 512},
        "sampling": {"topK": 5},
        "pod": {"env": [{"name": "LLAMA_ARG_N_PARALLEL", "value": "3"}]},
    });
    assert_eq!(resource["spec"], expected);
}

#[test]
fn every_sampler_flag_becomes_its_declaration() {
    let folder = tempfile::tempdir().unwrap();
    let (grammar, schema) = (folder.path().join("grammar"), folder.path().join("schema"));
    std::fs::write(&grammar, "root ::= \"a\"").unwrap();
    std::fs::write(&schema, "{}").unwrap();
    // A flag that llama-server lacks is in none of its command lines.
    let own = include_str!("../../../../compat/llama-server/unlisted/options.txt");
    for parameter in PARAMETERS {
        let flags = parameter.flags.iter().filter(|it| own.lines().all(|own| own != it.names[0]));
        for flag in flags.flat_map(|flag| flag.names) {
            let value = match *flag {
                "--ignore-eos" => None,
                "--grammar-file" => grammar.to_str(),
                "--json-schema-file" | "-jf" => schema.to_str(),
                "--json-schema" | "-j" => Some("{}"),
                "--logit-bias" | "-l" => Some("5+1"),
                "--samplers" => Some("top_k"),
                "--sampler-seq" | "--sampling-seq" => Some("k"),
                "--adaptive-decay" => Some("0"),
                _ => Some("1"),
            };
            let words: Vec<_> = ["--", "-hf", "a/b", flag].into_iter().chain(value).collect();
            let imported = import(&words, "");
            let pointer = format!("/spec/{}", parameter.path().unwrap().replace('.', "/"));
            assert!(imported.resource.pointer(&pointer).is_some(), "{flag}: {}", imported.remarks);
        }
    }
}

#[test]
fn a_line_that_cannot_be_read_gets_its_cause() {
    for (line, cause) in [("llama-server --temp 1", "names no model"), ("-m 'a", "not closed")] {
        let imported = import(&[], line);
        assert!(imported.code == 1 && imported.remarks.contains(cause), "{}", imported.remarks);
    }
}
