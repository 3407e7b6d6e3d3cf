//! The page at `/`. Its tests in a browser are in `../browser`.

use penstock_testkit::{Encoding, TinyVision, pictures};
use serde_json::{Value, json};

use crate::support::{
    Copier, Server, assert_mentions, file, installed, merged, penstock, python_tests, text,
};

const TENANTS: &str = "
sampling: {topK: 20}
tenants:
  - {name: support, sampling: {minP: 0.1}, reversePrompts: ['Customer:'], locked: [minP]}
";

#[test]
fn it_works_in_a_browser() {
    let (keys, policy) = (tempfile::tempdir().unwrap(), file(TENANTS));
    std::fs::write(keys.path().join("support"), "a-key").unwrap();
    let flags = ["--policy", text(&policy), "--api-keys-dir", text(&keys), "--api-prefix", "/llm"];
    let server = Copier::new().serve(&flags);
    let url = format!("http://{}/llm/", server.address);
    let (browser, path) = (installed("debian.sh", &["chromium"]), std::env::var("PATH").unwrap());
    let model = TinyVision::random(1).temp_folder(Encoding::F32);
    let seeing = Server::start(penstock(&["serve", "-t", "1", "-c", "1024", "-m", text(&model)]));
    let files = [1, 2, 3].map(|seed| pictures::base64(&pictures::png(48, 32, seed))).join(" ");
    let variables = [
        ("PENSTOCK_URL", url.as_str()),
        ("PENSTOCK_VISION_URL", &format!("http://{}/", seeing.address)),
        ("PENSTOCK_PICTURES", &files),
        ("BROWSER", text(&browser)),
        ("PATH", &path),
    ];
    python_tests("server/cli/tests/browser", &variables);
}

#[test]
fn only_the_page_itself_needs_no_key() {
    let (copier, site) = (Copier::new(), tempfile::tempdir().unwrap());
    let server = copier.serve(&["--api-key", "secret"]);
    assert_eq!(server.get("/").status, 200);
    for route in ["POST /", "POST /declaration", "GET /props"] {
        assert_eq!(server.send(route, &[], "{}").status, 401, "{route}");
    }
    std::fs::write(site.path().join("index.html"), "private").unwrap();
    assert_eq!(copier.serve(&["--api-key", "secret", "--path", text(&site)]).get("/").status, 401);
}

#[test]
fn a_declaration_gives_a_bare_request_the_same_settings() {
    let copier = Copier::new();
    let server = copier.serve(&["--top-k", "7", "--grammar", "root ::= \"a\""]);
    let asked = json!({
        "top_p": 3, "repeat_last_n": i32::MAX, "stop": ["a: b", "\n"], "logit_bias": [[5, false]],
        "samplers": ["top_k", "temperature"], "json_schema": {"type": "integer"}, "n_probs": 2,
    });
    let policy = file(server.post("/declaration", &asked).json()["yaml"].as_str().unwrap());
    let declared = Server::start(penstock(&[
        "serve",
        "-t",
        "1",
        "-m",
        text(&copier.model),
        "--policy",
        text(&policy),
    ]));
    let settings = |server: &Server, fields: &Value| {
        let body = merged(fields, &json!({"prompt": "a", "n_predict": 1, "seed": 1}));
        server.post("/completion", &body).json()["generation_settings"].take()
    };
    assert_eq!(settings(&declared, &json!({"n_probs": 2})), settings(&server, &asked));

    let refusal = server.post("/declaration", &json!({"stop": ["x".repeat(300)]})).refusal();
    assert_mentions(&refusal, "reversePrompts");
}
