use std::net::TcpListener;
use std::process::Command;

use penstock_testkit::{Encoding, GgufValue, TinyModel};
use serde_json::json;

use crate::support::{
    COUNTED, COUNTING, Copier, Route, Server, assert_mentions, failure, file, output, penstock,
    text,
};

#[test]
fn a_model_that_cannot_load_gives_one_clear_error() {
    let mut gguf = TinyModel::induction().gguf(Encoding::F32);
    let bytes = std::fs::read(gguf.temp()).unwrap();
    let cut = file(&bytes[..bytes.len() / 2]);
    gguf.set("general.architecture", GgufValue::Text("mamba".into()));
    let unknown = gguf.temp();
    for (model, cause) in
        [("missing.gguf", "missing.gguf"), (text(&cut), "cut"), (text(&unknown), "mamba")]
    {
        for command in [&["serve", "--port", "0"][..], &["generate", "-p", "a"], &["chat"]] {
            let error = failure(penstock(&[command, &["-m", model]].concat()));
            assert_mentions(&error, model);
            assert_mentions(&error, cause);
        }
    }
}

#[test]
fn flags_and_the_policy_are_checked_before_the_model_is_opened() {
    let policy = file("sampling:\n  top_k: 3\n");
    for (flags, expected) in [
        (&["--samplers", "top-q"][..], "top_k"),
        (&["--repeat-last-n", "-1"], "--repeat-last-n"),
        (&["--temp", "nan"], "--temp"),
        (&["--grammar", "root ::= <think> ("], "line 1 column 19"),
        (&["--policy", text(&policy)], "line 2"),
        (&["--policy", "missing.yaml"], "missing.yaml"),
        (&["-np", "0"], "-np: expected a whole number"),
        (&["-c", "4k"], "\"4k\""),
        (&["-ctk", "q6_k"], "use one of f32, f16, bf16"),
        (&["--device", "tpu"], "\"tpu\" is no device"),
        (&["--device", "CUDA0,CUDA0"], "twice"),
        (&["-ts", "1,-1"], "such as 3,1"),
        (&["--cpu-isa", "sse2"], "avx512"),
        (&["--spec-type", "ngram-cache"], "not implemented"),
        (&["--spec-type", "draft-simple"], "-md"),
        (&["--spec-draft-n-max", "4"], "-md"),
        (&["-hff", "a.gguf"], "-hf"),
        (&["--port"], "--port: needs a value"),
        (&["--port=80"], "as the next word"),
        (&["--metrcs"], "did you mean \"--metrics\""),
        (&["stray"], "unexpected argument"),
        (&["--models_dir", "a"], "--models-dir: this llama-server option is not implemented"),
        (&["--control-vector-layer-range", "1"], "needs a value (FIRST LAST)"),
        (&["--control-vector-layer-range", "3", "2"], "comes after the last"),
        (&["--spec-type", "ngram-mod,ngram-simple"], "one kind of lookup"),
        (&["--cpu-mask", "xyz"], "hexadecimal"),
        (&["--cpu-range", "3-1"], "--cpu-range: expected"),
    ] {
        let command = penstock(&[&["serve", "--port", "0", "-m", "missing.gguf"], flags].concat());
        assert_mentions(&failure(command), expected);
    }
    assert_mentions(&failure(penstock(&["serve"])), "-m");
    assert_mentions(&failure(penstock(&["sevre"])), "sevre");
}

#[test]
fn a_bad_variable_is_refused_by_name() {
    for (name, value) in [
        ("LLAMA_ARG_RPC", "2"),
        ("LLAMA_ARG_MODELS_AUTOLOAD", "1"),
        ("LLAMA_ARG_CACHE_PROMPT", "perhaps"),
        ("LLAMA_ARG_TOP_K", "many"),
        ("PENSTOCK_CPU_ISA", "sse2"),
    ] {
        let mut command = penstock(&["serve", "--port", "0", "-m", "missing.gguf"]);
        command.env(name, value);
        assert_mentions(&failure(command), name);
    }
}

#[test]
fn a_default_that_would_fail_every_request_fails_the_start() {
    let (copier, template) = (Copier::new(), file("{% if %}"));
    let start = |flags: [&str; 2]| {
        failure(copier.command("serve", &[&flags[..], &["--port", "0"]].concat()))
    };
    assert_mentions(&start(["--grammar", "root ::= <missing>"]), "<missing>");
    assert_mentions(&start(["--chat-template-file", text(&template)]), "does not compile");
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_mentions(&failure(Copier::new().command("serve", &["--port", &port])), &port);
}

#[test]
fn linked_as_llama_server_it_serves_and_reads_the_variables() {
    let (copier, folder) = (Copier::new(), tempfile::tempdir().unwrap());
    let link = folder.path().join("llama-server");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_penstock"), &link).unwrap();
    let mut command = Command::new(link);
    command
        .args(["--temp", "0", "--n_predict", "6", "-a", "-np", "--jinja", "-b", "3"])
        .env_clear()
        .envs([
            ("LLAMA_ARG_MODEL", text(&copier.model)),
            ("LLAMA_ARG_THREADS", "1"),
            ("LLAMA_ARG_N_PREDICT", "1"),
            ("LLAMA_ARG_ALIAS", "z"),
            ("LLAMA_ARG_ENDPOINT_METRICS", "on"),
            ("LLAMA_ARG_CTX_SIZE", "1024"),
            ("LLAMA_ARG_KV_UNIFIED", "1"),
            ("LLAMA_ARG_NO_KV_UNIFIED", ""),
            ("LLAMA_ARG_N_PARALLEL", "4"),
            ("PENSTOCK_CPU_ISA", "scalar"),
        ]);
    let server = Server::start(command);
    assert_eq!(Route("/completion").text(&server, COUNTING, &json!({})), COUNTED);
    let model = &server.get("/models").json()["data"][0];
    assert_eq!((&model["aliases"], &model["meta"]["n_ctx"]), (&json!(["-np", "z"]), &json!(256)));
    assert_eq!(server.metric("llamacpp:tokens_predicted_total"), 12.0);
}

#[test]
fn help_lists_a_commands_own_flags_and_the_sampler_flags() {
    let serve = output(penstock(&["serve", "--help"]), "");
    for expected in ["--parallel N", "[LLAMA_ARG_N_PARALLEL]", "--dry-base", "--no-cache-prompt"] {
        assert_mentions(&serve, expected);
    }
    assert!(!output(penstock(&["generate", "-h"]), "").contains("--port"));
    assert_mentions(&output(penstock(&["--help"]), ""), "tokenize");
    assert_mentions(&output(penstock(&["--version"]), ""), env!("CARGO_PKG_VERSION"));
}
