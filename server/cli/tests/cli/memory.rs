//! Fitting into this machine's real memory, by a smaller context or smaller weights.

use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::support::{Server, assert_mentions, failure, output, penstock, text};

#[test]
fn the_context_fits_the_memory_and_one_that_cannot_is_refused_with_the_numbers() {
    // Its training context would take 16 TiB.
    let shape =
        Shape { heads: 16, kv_heads: 16, head_size: 128, context: 1 << 30, ..Shape::default() };
    let model = TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q8_0);
    let serve = |args: &[&str]| {
        let mut command = penstock(&["serve", "-m", text(&model), "-t", "1"]);
        command.args(args);
        command
    };
    let context = |args| {
        let props = Server::start(serve(args)).get("/props").json();
        props["default_generation_settings"]["n_ctx"].as_f64().unwrap()
    };
    let (halves, bytes) = (context(&[]), context(&["-ctk", "q8_0", "-ctv", "q8_0"]));
    assert!((bytes / halves - 64.0 / 34.0).abs() < 0.02, "{halves} and {bytes}");

    assert_mentions(&failure(serve(&["-c", "1073741824"])), "1073741824 tokens 16777216 MiB");
    assert_mentions(&failure(serve(&["--fit-ctx", "1073741824"])), "below --fit-ctx");
    assert_mentions(&failure(serve(&["--fit-target", "2000000000"])), "allow more memory");
    assert_eq!(context(&["--fit-target", "2000000000", "--fit", "off", "-c", "512"]), 512.0);
}

#[test]
fn pull_converts_into_the_cache_and_the_server_runs_that_copy() {
    let (home, model) =
        (tempfile::tempdir().unwrap(), TinyModel::random(1).temp_folder(Encoding::BF16));
    let command = |name, kind| {
        let mut command = penstock(&[name, "-m", text(&model), "--quantize", kind]);
        command.env("HF_HOME", home.path());
        command
    };
    let files = || home.path().join("penstock/converted").read_dir().unwrap().count();
    output(command("pull", "q4_0"), "");
    let after_pull = files();
    let props = Server::start(command("serve", "Q4_0")).get("/props").json();
    assert_eq!(props["model_ftype"], "Q4_0");
    assert_eq!(files(), after_pull);
    assert_mentions(&failure(command("serve", "Q4_K_M")), "use Q8_0 or Q4_0");
}

#[test]
fn the_cache_that_slots_share_is_sized_apart_from_one_requests_context() {
    let model = TinyModel::random_with(Shape { context: 1 << 20, ..Shape::default() }, 1);
    let model = model.temp_gguf(Encoding::F32);
    let serve = |args: &[&str]| {
        let mut command = penstock(&["serve", "-m", text(&model), "-t", "1", "-np", "8"]);
        command.args(args);
        command
    };
    let server = Server::start(serve(&["-c", "256", "--kv-tokens", "2048"]));
    let props = server.get("/props").json();
    assert_eq!([&props["default_generation_settings"]["n_ctx"], &props["kv_tokens"]], [256, 2048]);
    let ask =
        |tokens| server.post("/completion", &json!({"prompt": vec![50; tokens], "n_predict": 1}));
    assert_eq!([250, 300].map(|tokens| ask(tokens).status), [200, 400]);
    assert_mentions(
        &failure(serve(&["-c", "512", "--kv-tokens", "256"])),
        "cannot hold one request",
    );
    assert_mentions(&failure(serve(&["--kv-tokens", "256", "--no-kv-unified"])), "is shared");
}
