//! Files that an earlier build wrote. They are in `compat/stored`, and are never written again.

use std::fs;
use std::path::{Path, PathBuf};

use penstock_budget::Budget;
use penstock_engine::{CompiledSettings, Engine, EngineConfig, Event, Generate, Request, Work};
use penstock_http::{HandoffFrame, slot_file};
use penstock_model::Model;
use penstock_picture::{Picture, Size};
use penstock_policy::Policy;
use penstock_testkit::{Encoding, TinyModel, VisionRecording, pictures};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{COUNTING, Copier, Server, assert_mentions, output, penstock, text};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../compat/stored").join(name)
}

#[test]
fn a_policy_keeps_every_value() {
    let text = fs::read_to_string(stored("policy.yaml")).unwrap();
    let (written, read) = (text.clone(), Policy::from_yaml(&text).unwrap().to_yaml());
    let values = |yaml: &str| {
        let mut value: Value = serde_yaml::from_str(yaml).unwrap();
        value.sort_all_objects();
        // Whole numbers come back with a point, and a schema without its spaces.
        value.to_string().replace(".0,", ",").replace(".0}", "}").replace(": ", ":")
    };
    assert_eq!(values(&read), values(&written));
}

#[test]
fn a_policy_that_was_pushed_or_promoted_is_in_force_after_a_restart() {
    let promoted = stored("promoted-policy.json");
    for is_pushed in [true, false] {
        let folder = TempDir::new().unwrap();
        let (state, key) = (folder.path().join("state"), folder.path().join("key"));
        fs::write(&key, "a").unwrap();
        let mut flags = vec![
            "--admin-port",
            "0",
            "--admin-key-file",
            text(&key),
            "--policy-state",
            text(&state),
        ];
        if is_pushed {
            fs::copy(stored("policy-state.json"), &state).unwrap();
        } else {
            flags.extend(["--promoted-policy", text(&promoted)]);
        }
        let server = Copier::new().serve(&flags);
        let answer = server.post("/completion", &json!({"prompt": COUNTING})).json();
        assert_eq!(answer["content"], " two three four");
        assert_eq!(server.get("/props").json()["policy_id"], "first");
    }
}

#[test]
fn a_saved_slot_is_restored() {
    let server = Copier::new().serve(&["--slot-save-path", text(&stored(""))]);
    let restored = server.post("/slots/0?action=restore", &json!({"filename": "slot.bin"})).json();
    assert_eq!(restored["n_restored"], 7);
    let answer = server.post("/completion", &json!({"prompt": COUNTING, "n_predict": 2})).json();
    assert_eq!(
        (&answer["content"], &answer["timings"]["cache_n"]),
        (&" two three".into(), &6.into())
    );
}

/// Its picture's state serves only the numerics that wrote it, so a server may keep just the text.
#[test]
fn a_saved_slot_with_a_picture_opens_whole_and_changes_no_answer() {
    let red_pixel = b"GIF89a\x01\0\x01\0\x80\0\0\xff\0\0\0\0\0!\xf9\x04\0\0\0\0\0\
        ,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    let saved = slot_file::parse(&fs::read(stored("slot-pictures.bin")).unwrap()).unwrap();
    let [tile] = &saved.pictures.unwrap().tiles[..] else { panic!("it has one tile") };
    assert_eq!(tile.id.picture, Picture::open(red_pixel.into()).unwrap().digest());
    assert_eq!((tile.id.index, tile.id.rows, tile.start), (0, 4, 5));
    assert_eq!(tile.grid, Some(Size::new(2, 2)));
    assert_eq!(saved.tokens[3..11], [35, 260, 262, 262, 262, 262, 261, 35]);
    let snapshots = saved.snapshots.unwrap();
    assert_eq!((snapshots.mark, snapshots.at_mark.len(), saved.kv.len()), (9, 31_488, 36_616));

    let (model, folder) = (VisionRecording::named("qwen-3.5").folder().temp(), stored(""));
    let flags = ["serve", "-m", text(&model), "-t", "1", "--slot-save-path", text(&folder)];
    let server = Server::start(penstock(&flags));
    let restored =
        server.post("/slots/0?action=restore", &json!({"filename": "slot-pictures.bin"}));
    let kept = restored.json()["n_restored"].as_u64().unwrap();
    assert!([5, 21].contains(&kept), "{kept}");
    let [warm, cold] = [true, false].map(|cache_prompt| {
        let data = [pictures::base64(red_pixel)];
        let prompt = json!({"prompt_string": "one <__media__> two three", "multimodal_data": data});
        let body = json!({
            "prompt": prompt, "n_predict": 2, "n_probs": 2, "seed": 1, "cache_prompt": cache_prompt,
        });
        server.post("/completion", &body).json()["completion_probabilities"].take()
    });
    assert!(warm.is_array() && warm == cold, "{warm} {cold}");
}

#[test]
fn a_hand_off_carries_its_sampler_and_its_keys_and_values() {
    let mut frame = HandoffFrame::decode(&fs::read(stored("handoff.bin")).unwrap()).unwrap();
    let (part, model) =
        (frame.parts.pop_front().unwrap(), Model::open(Copier::new().model).unwrap());
    let engine = Engine::start(&model, EngineConfig::default()).unwrap();
    let memory = || Budget::unlimited().share().reservation();
    let settings =
        CompiledSettings::new(part.sampler.settings().clone(), engine.vocabulary(), memory());
    let generate = Generate { max_tokens: 2.try_into().ok(), ..Generate::new(settings.unwrap()) };
    let prompt = model.tokenizer().encode(COUNTING, true, true);
    let request = Request::new(vec![prompt.into()], Work::Generate(generate));
    let mut events = engine.take_over(request, vec![(part.sampler, part.kv)], memory()).unwrap();
    let tokens = std::iter::from_fn(|| pollster::block_on(events.next())).filter_map(
        |(_, event)| match event {
            Event::Token(token) => Some((token.text?, token.timings.cached_tokens)),
            _ => None,
        },
    );
    // The frame's sampler has a bias for this word, which the prompt lacks.
    assert_eq!(tokens.collect::<Vec<_>>(), [(" red".to_owned(), 6), (" red".to_owned(), 6)]);
}

#[test]
fn a_cached_model_is_found_with_no_network() {
    let mut pull = penstock(&["pull", "http://127.0.0.1:18080/model.gguf", "--offline"]);
    pull.env("HF_HOME", stored("cache"));
    assert_eq!(fs::read_to_string(output(pull, "").trim_end()).unwrap(), "the model's bytes\n");
}

#[test]
fn a_record_is_a_baseline() {
    let model = TinyModel::random(1).temp_gguf(Encoding::F32);
    let server = Server::start(penstock(&["serve", "-m", text(&model), "-t", "1"]));
    let url = format!("http://{}", server.address);
    let mut compare = penstock(&["compare", "--url", &url, "--max-divergence", "0.00001"]);
    compare.arg("--baseline").arg(stored("record.json"));
    assert_mentions(&output(compare, ""), "at 100.0% of 4 tokens");
}
