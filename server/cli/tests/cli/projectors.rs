//! Where a model's vision tower comes from: flags, repositories, caches and pins.

use std::fs;
use std::process::Command;

use penstock_testkit::{Encoding, GgufPair, StubHub, TinyVision, pictures};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, assert_mentions, failure, file, output, penstock, text};

const REPO: &str = "hf://owner/repo";
const PROJECTOR: &str = "mmproj-tiny.gguf";

fn pair(seed: u64) -> GgufPair {
    TinyVision::random(seed).gguf(Encoding::F32)
}

/// A hub, and an empty cache.
struct World {
    hub: StubHub,
    home: TempDir,
}

impl World {
    fn new(pair: &GgufPair) -> Self {
        let hub = StubHub::start(pair.temp().path().parent().unwrap());
        Self { hub, home: TempDir::new().unwrap() }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = penstock(args);
        command.env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.hub.url);
        command
    }

    fn serve(&self, flags: &[&str]) -> Server {
        Server::start(self.command(&[&["serve", "-m", REPO, "-t", "1"], flags].concat()))
    }

    fn pull(&self, flags: &[&str]) -> Value {
        let summary = file("");
        let mut pull = self.command(&["pull", REPO, "--summary-file", text(&summary)]);
        pull.args(flags).output().unwrap();
        fs::read_to_string(summary).unwrap().parse().unwrap()
    }

    fn downloads(&self) -> Vec<String> {
        let requests = self.hub.take_requests();
        requests.iter().filter_map(|it| Some(it.strip_prefix("download ")?.into())).collect()
    }
}

fn takes_pictures(server: &Server) -> bool {
    server.get("/props").json()["modalities"]["vision"].as_bool().unwrap()
}

fn pinned_projector() -> Value {
    json!([format!("{REPO}@{}/{PROJECTOR}", StubHub::COMMIT)])
}

#[test]
fn a_repositorys_projector_comes_with_its_model_and_then_needs_no_request() {
    let world = World::new(&pair(1));
    let server = world.serve(&[]);
    assert!(takes_pictures(&server));
    assert_mentions(&server.log(), "pictures are taken");
    assert_eq!(world.downloads(), ["tiny.gguf", PROJECTOR]);
    assert!(takes_pictures(&world.serve(&[])));
    assert_eq!(world.hub.take_requests(), [""; 0]);

    let world = World::new(&pair(1));
    assert_eq!(world.pull(&[])["pins"], pinned_projector());
    assert!(takes_pictures(&world.serve(&["--offline"])));
}

#[test]
fn flags_leave_the_repositorys_projector_or_name_another() {
    let (world, other) = (World::new(&pair(1)), pair(2).temp());
    let server = world.serve(&["--no-mmproj", "--image-max-tokens", "64"]);
    assert!(!takes_pictures(&server));
    assert_mentions(&server.log(), "pictures are not taken: --no-mmproj");
    assert_mentions(&server.log(), "--image-max-tokens has no effect");
    assert!(takes_pictures(&world.serve(&["--mmproj", text(&other.projector())])));
    assert_eq!(world.pull(&["--no-mmproj"])["pins"], Value::Null);
    let named = world.pull(&["--mmproj", text(&other.projector())])["pins"][0].take();
    assert_mentions(named.as_str().unwrap(), &format!("{}#sha256=", text(&other.projector())));
    assert_eq!(world.downloads(), ["tiny.gguf"]);

    let serve = world.command(&["serve", "-m", text(&other), "--mmproj", REPO, "-t", "1"]);
    assert!(takes_pictures(&Server::start(serve)));
    assert_eq!(world.downloads(), [PROJECTOR]);
}

#[test]
fn a_projector_that_is_not_implemented_is_left_on_the_hub_and_text_is_served() {
    let mut pair = pair(1);
    pair.projector.set("clip.projector_type", "gemma3");
    let world = World::new(&pair);
    for expected in [&["tiny.gguf"][..], &[]] {
        let server = world.serve(&[]);
        assert!(!takes_pictures(&server));
        assert_mentions(&server.log(), "pictures are not taken");
        assert_mentions(&server.log(), "gemma3");
        if expected.is_empty() {
            assert_eq!(world.hub.take_requests(), [""; 0]);
        }
        assert_eq!(world.downloads(), expected);
    }
    assert_eq!(world.pull(&[])["pins"], Value::Null);
    let checked = world.pull(&["--serve-args", "[]"]);
    assert!(checked["needs"].is_object() && checked["pins"].is_null(), "{checked}");
    assert_eq!(world.downloads(), [""; 0]);

    for demand in [&["--require-pictures"][..], &["--mmproj", REPO]] {
        let summary = world.pull(&["--serve-args", &json!(demand).to_string()]);
        assert_mentions(summary["invalid"].as_str().unwrap(), "gemma3");
        let serve = [&["serve", "-m", REPO, "--port", "0"], demand].concat();
        assert_mentions(&failure(world.command(&serve)), "gemma3");
    }
}

#[test]
fn a_cache_without_the_projector_serves_text_offline_and_says_why() {
    let world = World::new(&pair(1));
    world.pull(&["--no-mmproj"]);
    let server = world.serve(&["--offline"]);
    assert!(!takes_pictures(&server));
    assert_mentions(&server.log(), &format!("{PROJECTOR}: is not cached"));
    assert_eq!(world.pull(&["--offline"])["version"], 1);
    assert!(takes_pictures(&world.serve(&[])));
}

#[test]
fn a_check_reads_each_header_once_and_its_pins_settle_the_projector() {
    let world = World::new(&pair(1));
    let summary = world.pull(&["--pin-only", "--serve-args", "[]"]);
    assert_eq!(summary["pins"], pinned_projector());
    let mut requests = world.hub.take_requests();
    requests.retain(|it| it.starts_with("peek") || it.starts_with("download"));
    assert_eq!(requests, ["peek tiny.gguf".into(), format!("peek {PROJECTOR}")]);
    let plain = world.pull(&["--pin-only", "--serve-args", r#"["--no-mmproj"]"#]);
    let bytes = |it: &Value, kind: &str| it["needs"][kind].as_u64().unwrap();
    for kind in ["weight_bytes", "memory_bytes"] {
        assert!(bytes(&summary, kind) > bytes(&plain, kind), "{summary} and {plain}");
    }

    assert!(!takes_pictures(&world.serve(&["--pins", "[]"])));
    let pins = summary["pins"].to_string();
    let offline =
        world.command(&["serve", "-m", REPO, "--port", "0", "--offline", "--pins", &pins]);
    assert_mentions(&failure(offline), "is not cached");
    assert!(takes_pictures(&world.serve(&["--pins", &pins])));
}

#[test]
fn inspect_shows_the_tower_or_why_there_is_none() {
    let (world, mut folder) = (World::new(&pair(1)), TinyVision::random(1).folder(Encoding::F32));
    let report = |args: &[&str]| -> Value {
        let command = world.command(&[&["inspect", "--format", "json"], args].concat());
        output(command, "").parse::<Value>().unwrap()["pictures"].take()
    };
    let found = report(&[REPO]);
    assert_eq!((&found["tower"], &found["max_tokens"]), (&json!("idefics3"), &json!(20)));
    assert_eq!(world.downloads(), [""; 0]);
    assert_eq!(report(&[text(&folder.temp())]), found);
    assert_eq!(report(&[REPO, "--image-max-tokens", "4"])["max_tokens"], 4);
    folder.files.clear();
    let cause = report(&[text(&folder.temp())])["cause"].take();
    assert_mentions(cause.as_str().unwrap(), "preprocessor_config.json");
}

#[test]
fn a_replica_with_another_tower_or_other_bounds_does_not_start() {
    let (own, other, record) = (pair(1).temp(), pair(2).temp(), file(""));
    let command = |projector: &std::path::Path, flags: &[&str]| {
        let mut command = penstock(&["serve", "-m", text(&own), "-t", "1", "--port", "0", "-mm"]);
        command.arg(projector).args(flags);
        command
    };
    let first = Server::start(command(&own.projector(), &[]));
    let url = format!("http://{}", first.address);
    output(penstock(&["compare", "--url", &url, "--record", text(&record)]), "");
    let check = ["--check-record", text(&record)];
    assert_mentions(&Server::start(command(&own.projector(), &check)).log(), "identical");
    let bounded = [&check[..], &["--image-max-tokens", "4"]].concat();
    for replica in [command(&other.projector(), &check), command(&own.projector(), &bounded)] {
        assert_mentions(&failure(replica), "not what passed the gate");
    }
}

#[test]
fn the_terminal_answers_about_a_picture_as_the_server_does() {
    let model = TinyVision::random(1).temp_folder(Encoding::F32);
    let flags = ["-m", text(&model), "-t", "1", "--temp", "0", "-n", "12"];
    let server = Server::start(penstock(&[&["serve"], &flags[..]].concat()));
    let answers = [1, 2].map(|seed| {
        let png = pictures::png(40, 30, seed);
        let path = file(&png);
        let said = |name| {
            let args = [&[name, "-p", " the water", "--image", text(&path)], &flags[..]].concat();
            output(penstock(&args), "")
        };
        let picture = json!({"type": "image_url", "image_url": {"url": pictures::data_url(&png)}});
        let content = json!([picture, {"type": "text", "text": " the water"}]);
        let chat = json!({"messages": [{"role": "user", "content": content}]});
        let reply = server.post("/v1/chat/completions", &chat).json();
        assert_eq!(reply["choices"][0]["message"]["content"], said("run").strip_suffix('\n').unwrap());
        let prompt = json!({"prompt_string": "<__media__> the water", "multimodal_data": [pictures::base64(&png)]});
        let completion = server.post("/completion", &json!({"prompt": prompt})).json();
        assert_eq!(completion["content"], said("generate"));
        [reply["choices"][0].clone(), completion["content"].clone()]
    });
    assert_ne!(answers[0], answers[1]);

    let (lone, picture) = (pair(1).temp(), file(pictures::png(8, 8, 1)));
    let generate = penstock(&["generate", "-m", text(&lone), "-p", "a", "--image", text(&picture)]);
    assert_mentions(&failure(generate), "--image: no vision tower");
}
