//! The `OpenAPI` document, held to the router and to the request types.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use penstock_testkit::{Encoding, Gguf, GgufValue, TinyModel, vocabulary};
use serde_json::{Value, json};

use crate::support::{Copier, Server, merged, output, penstock, templates, text};

fn names(object: &Value) -> impl Iterator<Item = String> {
    object.as_object().into_iter().flatten().map(|(name, _)| name.clone())
}

#[test]
fn it_lists_exactly_what_the_router_has() {
    let server = Copier::new().serve(&[]);
    let paths = &server.get("/openapi.json").json()["paths"];
    let listed = names(paths).flat_map(|path| {
        names(&paths[&path]).map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let candidates = penstock_http::routed_paths().flat_map(|path| {
        ["GET", "POST", "PUT", "DELETE"].map(|method| format!("{method} {}", path.replace('*', "")))
    });
    let routed = candidates.filter(|route| {
        let text = server.send(&route.replace("{id}", "0"), &[], "{}").text;
        !text.contains("File Not Found") && !text.contains(&format!("{route} is not"))
    });
    assert_eq!(listed.collect::<BTreeSet<_>>(), routed.collect());
}

#[test]
fn each_field_takes_its_stated_type() {
    let server = Copier::new().serve(&["-n", "1"]);
    let document = server.get("/openapi.json").json();
    let schemas = &document["components"]["schemas"];
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(schemas[reference.split('"').next().unwrap()].is_object(), "{reference:.40}");
    }
    let parts = [&schemas["Chat"]["allOf"][0], &schemas["Generation"], &schemas["Sampling"]];
    let listed = parts.iter().fold(json!({}), |all, part| merged(&all, &part["properties"]));

    let hello = json!({"messages": [{"role": "user", "content": "a"}]});
    for name in names(&listed).filter(|name| name != "model") {
        let post =
            |value| server.post("/chat/completions", &merged(&hello, &json!({&name: value})));
        let wrong = if listed[&name]["type"] == "boolean" { json!("a") } else { json!([[[]]]) };
        let example = match listed[&name]["type"].as_str() {
            Some("boolean") => json!(false),
            Some("integer" | "number") if name != "top_logprobs" => {
                json!(listed[&name]["minimum"].as_f64().unwrap_or(1.0))
            }
            _ => continue,
        };
        assert_eq!((post(example).status, post(wrong).status), (200, 400), "{name}");
    }
}

#[test]
#[ignore = "it installs Schemathesis; run `make fuzz-api`"]
fn schemathesis_finds_no_server_error() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut install = Command::new(root.join("scripts/python.sh"));
    install.arg(root.join("server/fuzz/requirements.txt"));
    let program = Path::new(output(install, "").trim_end()).join("schemathesis");
    let (work, examples) = (tempfile::tempdir().unwrap(), std::env::var("EXAMPLES"));
    let examples = examples.as_deref().unwrap_or("100");

    // A route that is switched off answers 501, so each is tried on a server that has it.
    let mut generator = TinyModel::random(1).gguf(Encoding::F32);
    for (role, word) in [("pre", " red"), ("suf", " green"), ("mid", " blue")] {
        let key = format!("tokenizer.ggml.fim_{role}_token_id");
        generator.set(&key, GgufValue::U32(vocabulary::id(word)));
    }
    let all = ["--embeddings", "--pooling", "mean", "--props", "--metrics", "-c", "256", "-n", "4"];
    let more = ["--slot-save-path", text(&work), "--chat-template", templates::TAGGED];
    for (model, flags, choice) in [
        (generator, [&all[..], &more].concat(), "--exclude-path-regex"),
        (Gguf::tiny_bert(), vec!["--rerank"], "--include-path-regex"),
    ] {
        let model = model.temp();
        let flags = [&["serve", "-m", text(&model), "-t", "1"], &flags[..]].concat();
        let server = Server::start(penstock(&flags));
        let mut run = Command::new(&program);
        run.args(["run", &format!("http://{}/openapi.json", server.address), choice, "rerank"]);
        run.args([
            "--checks=not_a_server_error,content_type_conformance,response_schema_conformance",
        ]);
        run.args(["--suppress-health-check=all", "--max-examples", examples]);
        if let Ok(phases) = std::env::var("PHASES") {
            run.args(["--phases", &phases]);
        }
        let status = run.env_clear().current_dir(&work).status().unwrap();
        assert!(status.success() && !server.log().contains("panicked"), "{}", server.log());
    }
}
