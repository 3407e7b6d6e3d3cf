//! `penstock compare`, the gate's comparison, and a replica's check of itself.

use penstock_testkit::{Encoding, SMOLLM_URI, Shape, TempModel, TinyModel};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Run, conform, encoder, serve};
use crate::encoders::EMBEDDER;
use crate::support::{Server, assert_mentions, failure, file, penstock, text};

fn model(seed: u64, encoding: Encoding) -> TempModel {
    TinyModel::random_with(Shape { context: 256, ..Shape::default() }, seed).temp_gguf(encoding)
}

fn from_hub(uri: &str, flags: &[&str]) -> Server {
    let mut serve = penstock(&["serve", "-m", uri]);
    serve.args(flags).envs(std::env::vars_os());
    Server::start(serve)
}

fn url(server: &Server) -> String {
    format!("http://{}", server.address)
}

pub fn record(server: &Server) -> NamedTempFile {
    let record = file("");
    Run::of(penstock(&["compare", "--url", &url(server), "--record", text(&record)])).exits(0);
    record
}

/// The run, and its figures.
pub fn compare(server: &Server, baseline: &str, args: &[&str]) -> (Run, Value) {
    let json = file("");
    let mut command = penstock(&["compare", "--url", &url(server), "--baseline", baseline]);
    command.args(["--json", text(&json)]).args(args);
    let run = Run::of(command);
    let mut report: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    (run, report["comparison"].take())
}

#[test]
fn smollm_in_16_bits_is_itself_in_8_bits_similar_and_in_4_bits_not() {
    let serve = |bits| from_hub(SMOLLM_URI, &["--quantize", bits]);
    let baseline = record(&from_hub(SMOLLM_URI, &["-t", "2"]));
    let baseline = text(&baseline);
    let (run, figures) = compare(&from_hub(SMOLLM_URI, &["-t", "1"]), baseline, &[]);
    assert_eq!((run.code, &figures["result"]), (0, &json!("Identical")), "{}", run.report);

    let eight = serve("Q8_0");
    let (similar, figures) = compare(&eight, baseline, &[]);
    assert_eq!((similar.code, &figures["result"]), (0, &json!("Similar")), "{}", similar.report);
    let (strict, again) = compare(&eight, baseline, &["--expect", "identical"]);
    assert_mentions(&strict.exits(1).summary, "a first difference at token 1 of prose");
    assert_eq!(again["meanDivergence"], figures["meanDivergence"]);

    let (four, figures) = compare(&serve("Q4_0"), baseline, &[]);
    println!("{}{}", similar.report, four.report);
    assert_eq!((four.code, &figures["result"]), (1, &json!("Different")), "{}", four.report);
    assert_mentions(&four.summary, "set rollout.compare: {expect: Any}");
    assert_mentions(&four.report, ": before | after");
}

#[test]
fn what_is_expected_follows_from_the_change() {
    let own = model(1, Encoding::F32);
    let adapter = TinyModel::random(1).adapter(2).gguf().temp();
    let baseline = serve(&own, &[]);
    let template = "<|im_start|>{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    for (model, flags, expect, result) in [
        (&own, &["-np", "1", "-ub", "7"][..], "Identical", "Identical"),
        (&own, &["--temp", "3", "--chat-template", template], "Identical", "Identical"),
        (&own, &["-ctk", "q8_0"], "Similar", "Similar"),
        (&model(1, Encoding::F16), &[], "Similar", "Similar"),
        (&own, &["--rope-freq-base", "2"], "Similar", "Different"),
        (&own, &["--lora", text(&adapter)], "Any", "Different"),
        (&model(2, Encoding::F32), &[], "Any", "Different"),
    ] {
        let (run, figures) = compare(&serve(model, flags), &url(&baseline), &[]);
        assert_eq!([&figures["expect"], &figures["result"]], [expect, result], "{}", run.report);
        run.exits(((expect, result) == ("Similar", "Different")).into());
    }
}

#[test]
fn the_owner_decides_otherwise() {
    let baseline = record(&serve(&model(1, Encoding::F32), &[]));
    let other = model(2, Encoding::F32);
    let server = serve(&other, &[]);
    let run = |args: &[&str]| compare(&server, text(&baseline), args);
    assert_mentions(&run(&["--same-model"]).0.exits(1).summary, "another file of the same model");
    run(&["--same-model", "--expect", "any"]).0.exits(0);
    let (similar, figures) = run(&["--expect", "similar"]);
    assert_mentions(&similar.exits(1).summary, "at most 0.05");
    let divergence = figures["meanDivergence"].as_f64().unwrap();
    run(&["--max-divergence", &(1.01 * divergence).to_string()]).0.exits(0);
    run(&["--max-divergence", &(0.99 * divergence).to_string()]).0.exits(1);
}

#[test]
fn a_record_is_the_same_bytes_each_time_and_holds_the_owners_texts() {
    let own = model(1, Encoding::Q8_0);
    let [first, second] = [["-np", "1"], ["-np", "4"]].map(|flags| record(&serve(&own, &flags)));
    assert!(std::fs::read(first).unwrap() == std::fs::read(second).unwrap());

    let (checks, server) = (file("[{prompt: ' the mill', contains: ' turns'}]"), serve(&own, &[]));
    let args = ["compare", "--url", &url(&server), "--checks", text(&checks), "--record", "-"];
    let report = Run::of(penstock(&args)).exits(0).report;
    let printed: Value = serde_json::from_str(report.lines().next().unwrap()).unwrap();
    assert_eq!(printed["texts"].as_array().unwrap().last().unwrap()["name"], "checks[0]");
}

#[test]
fn a_missing_or_damaged_record_is_reported_and_blocks_no_gate() {
    let own = model(1, Encoding::Q8_0);
    let server = serve(&own, &[]);
    let whole = std::fs::read(record(&server)).unwrap();
    let (cut, newer) = (file(&whole[..whole.len() / 2]), file(r#"{"version": 99}"#));
    for (path, cause) in [("absent", "absent"), (text(&cut), "damaged"), (text(&newer), "newer")] {
        let args = ["--baseline", path, "--expect", "identical", "--only", "compare"];
        let run = Run::of(conform(&server.address, &args)).exits(0);
        assert_eq!(run.named("reported"), ["compare"]);
        assert_mentions(&run.summary, cause);
        assert_mentions(&compare(&server, path, &[]).0.exits(2).summary, cause);
    }
}

#[test]
fn another_pooling_is_not_similar_and_a_reranker_keeps_its_order() {
    let embedder = |flags: &[&str]| from_hub(EMBEDDER, &[&["--embedding"], flags].concat());
    let baseline = record(&embedder(&[]));
    assert_eq!(compare(&embedder(&[]), text(&baseline), &[]).1["result"], "Identical");
    let (run, _) = compare(&embedder(&["--pooling", "cls"]), text(&baseline), &[]);
    assert_mentions(&run.exits(1).summary, "a mean cosine of at least 0.99");

    let (run, _) = compare(&embedder(&["--embd-normalize", "0"]), text(&baseline), &[]);
    assert_mentions(&run.exits(1).summary, "vectors of the same length");

    let ranker = serve(&encoder(), &["--rerank"]);
    let mut changed: Value =
        serde_json::from_slice(&std::fs::read(record(&ranker)).unwrap()).unwrap();
    changed["searches"][0]["documents"].as_array_mut().unwrap().reverse();
    let (run, _) = compare(&ranker, text(&file(changed.to_string())), &["--expect", "similar"]);
    assert_mentions(&run.exits(1).summary, "scores in the same order");
}

#[test]
fn a_decoder_that_stops_embedding_fails_and_its_baseline_stays() {
    let own = model(1, Encoding::Q8_0);
    let baseline = record(&serve(&own, &["--embedding", "--pooling", "last"]));
    for _ in 0..2 {
        let (run, _) = compare(&serve(&own, &[]), text(&baseline), &["--record", text(&baseline)]);
        assert_mentions(&run.exits(1).summary, "a server that can still embed");
    }
}

#[test]
fn a_replica_starts_only_if_it_repeats_the_record() {
    let own = model(1, Encoding::Q8_0);
    let adapters = [2, 3].map(|seed| TinyModel::random(1).adapter(seed).gguf().temp());
    let [adapter, other] = [0, 1].map(|index| text(&adapters[index]));
    let recorded = record(&serve(&own, &["--lora", adapter]));
    let replica = |model: &TempModel, record: &str, flags: &[&str]| {
        let mut command = penstock(&["serve", "-m", text(model), "--check-record", record]);
        command.args(flags).args(["--port", "0"]);
        command
    };
    let refusal = |model, flags: &[&str]| failure(replica(model, text(&recorded), flags));
    let sound = Server::start(replica(&own, text(&recorded), &["--lora", adapter, "-t", "2"]));
    assert_mentions(&sound.log(), "the results are identical");

    assert_mentions(&refusal(&own, &["--lora", other]), "an adapter");
    assert_mentions(&refusal(&own, &["--lora", adapter, "-n", "7"]), "shapes answers");
    let mut bytes = std::fs::read(&own).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    let flipped = model(1, Encoding::Q8_0);
    std::fs::write(&flipped, bytes).unwrap();
    assert_mentions(&refusal(&flipped, &["--lora", adapter]), "the model's files changed");

    // A record of other numbers under this identity stands for a device that computes otherwise.
    let read = |record: &NamedTempFile| -> Value {
        serde_json::from_slice(&std::fs::read(record).unwrap()).unwrap()
    };
    let start_with = |numbers: &[&str], numerics: Option<&str>| {
        let mut forged = read(&record(&serve(&own, numbers)));
        (forged["identity"], forged["lora"]) =
            (read(&recorded)["identity"].take(), read(&recorded)["lora"].take());
        if let Some(id) = numerics {
            forged["identity"]["numerics"] = id.into();
        }
        let forged = file(forged.to_string());
        (replica(&own, text(&forged), &["--lora", adapter]), forged)
    };
    let (near, far) = (["--lora", adapter, "-ctk", "f32"], ["--lora", other]);
    let (command, _file) = start_with(&near, None);
    assert_mentions(&failure(command), "on the same kind of device");
    let (command, _file) = start_with(&near, Some("another card"));
    assert_mentions(&Server::start(command).log(), "the results are similar");
    let (command, _file) = start_with(&far, Some("another card"));
    assert_mentions(&failure(command), "miss a mean KL divergence");
}

#[test]
fn an_encoders_replica_checks_its_vectors_and_scores() {
    let model = encoder();
    for task in ["--embedding", "--rerank"] {
        let recorded = record(&serve(&model, &[task]));
        let replica = serve(&model, &[task, "--check-record", text(&recorded)]);
        assert_mentions(&replica.log(), "the results are identical");
    }
}

#[test]
fn adapters_and_a_draft_model_are_served_only_as_they_were_pinned() {
    let (own, draft) = (model(1, Encoding::Q8_0), model(2, Encoding::Q8_0));
    let adapter = |seed| TinyModel::random(1).adapter(seed);
    let (as_file, as_folder) = (adapter(2).gguf().temp(), adapter(2).peft().temp_peft());
    let flags = ["-md", text(&draft), "--lora", text(&as_file), "--lora", text(&as_folder)];
    let summary = file("");
    let mut pull = penstock(&["pull", text(&own), "--pin-only", "--summary-file", text(&summary)]);
    pull.args(["--serve-args", &json!(flags).to_string()]);
    crate::support::output(pull, "");
    let pins = &serde_json::from_slice::<Value>(&std::fs::read(summary).unwrap()).unwrap()["pins"];
    let start = || {
        let mut serve = penstock(&["serve", "-m", text(&own), "--pins", &pins.to_string()]);
        serve.args(flags).args(["--port", "0"]);
        serve
    };
    drop(Server::start(start()));

    let weights = as_folder.path().join("adapter_model.safetensors");
    for path in [draft.path(), as_file.path(), &weights] {
        let bytes = std::fs::read(path).unwrap();
        let mut changed = bytes.clone();
        changed[bytes.len() - 4] ^= 1;
        std::fs::write(path, changed).unwrap();
        assert_mentions(&failure(start()), "sha256");
        std::fs::write(path, bytes).unwrap();
    }
}
