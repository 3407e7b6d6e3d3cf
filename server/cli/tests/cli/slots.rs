//! Pinning, listing, saving, restoring and erasing slots.

use penstock_testkit::{Encoding, Recording, TempModel, TinyModel};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{COUNTING, Copier, Server, assert_mentions, holds_soon, keys, penstock, text};

fn serve(model: &TempModel, folder: &TempDir, args: &[&str]) -> Server {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1", "--metrics"]);
    command.args(["--slot-save-path", text(folder)]).args(args);
    Server::start(command)
}

/// A prompt of 70 tokens, answered with 5 in slot 2.
fn complete(server: &Server) -> Value {
    let body = json!({
        "prompt": COUNTING.repeat(10), "n_predict": 5, "id_slot": 6, "seed": 1, "n_probs": 3,
    });
    server.post("/completion", &body).json()
}

fn act(server: &Server, action: &str, name: &str) -> Value {
    server.post(&format!("/slots/2?action={action}"), &json!({"filename": name})).json()
}

#[test]
fn a_restored_slot_is_not_computed_again_unless_it_came_from_other_numbers() {
    let [model, other] = [1, 2].map(|seed| TinyModel::random(seed).temp_gguf(Encoding::Q8_0));
    let folder = TempDir::new().unwrap();
    let first = serve(&model, &folder, &[]);
    assert_eq!(complete(&first)["id_slot"], 2);
    let saved = act(&first, "save", "chat é.bin");
    assert_eq!(keys(&saved), "id_slot filename n_saved n_written timings");
    assert_eq!(saved["n_saved"], 74);
    assert_eq!(saved["n_written"], folder.path().join("chat é.bin").metadata().unwrap().len());

    // Its own file costs a server the one block that it checks, and the last token.
    for (model, args, computed) in [
        (&model, &["--cpu-async"][..], 33.0),
        (&model, &["-ctk", "f32"], 74.0),
        (&other, &[], 74.0),
    ] {
        let server = serve(model, &folder, args);
        assert_eq!(act(&server, "restore", "chat é.bin")["n_restored"], 74);
        assert_eq!(server.metric("llamacpp:prompt_tokens_total"), computed, "{args:?}");
        let warm = complete(&server);
        assert_eq!(warm["timings"]["cache_n"], 69);

        let cold = complete(&serve(model, &folder, args));
        assert_eq!(warm["completion_probabilities"], cold["completion_probabilities"]);
    }
}

#[test]
fn a_slot_with_a_recurrent_state_or_a_window_is_restored_and_hostile_sizes_are_refused() {
    for name in ["qwen-3.5", "gemma-4-e2b"] {
        let (model, folder) =
            (Recording::named(name).gguf(Encoding::F32).temp(), TempDir::new().unwrap());
        let [first, second] = [(); 2].map(|()| serve(&model, &folder, &["--ignore-eos"]));
        let cold = complete(&first);
        assert_eq!(act(&first, "save", "chat")["n_saved"], 74);
        assert_eq!(act(&second, "restore", "chat")["n_restored"], 74);
        assert_eq!(second.metric("llamacpp:prompt_tokens_total"), 34.0, "{name}");
        let warm = complete(&second);
        assert!(warm["timings"]["cache_n"].as_u64().unwrap() >= 32, "{name}");
        assert_eq!(warm["completion_probabilities"], cold["completion_probabilities"]);

        // The size of the state at the mark, in a file that is sealed anew.
        let mut bytes = std::fs::read(folder.path().join("chat")).unwrap();
        bytes.truncate(bytes.len() - 32);
        bytes[52..60].fill(0xff);
        bytes.extend(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref());
        std::fs::write(folder.path().join("bad"), bytes).unwrap();
        let refusal = second.post("/slots/0?action=restore", &json!({"filename": "bad"})).refusal();
        assert_mentions(&refusal, "damaged");
    }
}

#[test]
fn an_erased_slot_is_empty_and_out_of_the_cache() {
    let (copier, folder) = (Copier::new(), TempDir::new().unwrap());
    let server = serve(&copier.model, &folder, &[]);
    complete(&server);
    assert_eq!(act(&server, "erase", ""), json!({"id_slot": 2, "n_erased": 74}));
    assert_eq!(act(&server, "save", "empty")["n_saved"], 0);
    assert_eq!(act(&server, "restore", "empty")["n_restored"], 0);
    assert_eq!(complete(&server)["timings"]["cache_n"], 0);
}

#[test]
fn a_bad_slot_name_or_file_is_refused_with_its_cause() {
    let (copier, folder) = (Copier::new(), TempDir::new().unwrap());
    let server = serve(&copier.model, &folder, &[]);
    complete(&server);
    act(&server, "save", "good");
    let good = std::fs::read(folder.path().join("good")).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    let refusal = |path: &str, name: &str| server.post(path, &json!({"filename": name})).refusal();

    for (content, cause) in [
        (good[..good.len() / 2].to_vec(), "cut short or damaged"),
        (good[..10].to_vec(), "cut short or damaged"),
        (changed(good.len() - 100), "cut short or damaged"),
        (changed(8), "has version 3"),
        (b"ggsq".to_vec(), "not a slot that Penstock saved"),
    ] {
        std::fs::write(folder.path().join("bad"), content).unwrap();
        assert_mentions(&refusal("/slots/0?action=restore", "bad"), cause);
    }
    for name in ["", "..", "../good", "a/b", "a\\b", "a\nb"] {
        assert_mentions(&refusal("/slots/0?action=save", name), "plain file name");
    }
    assert_mentions(&refusal("/slots/0?action=restore", "missing"), "No such file");
    assert_mentions(&refusal("/slots/4?action=restore", "good"), "the slots are 0 to 3");
    assert_mentions(&refusal("/slots/x?action=save", "good"), "Invalid slot ID");
    assert_mentions(&refusal("/slots/0?action=keep", "good"), "Invalid action");
}

#[test]
fn slots_show_what_runs_and_what_last_ran() {
    let (copier, folder) = (Copier::new(), TempDir::new().unwrap());
    let server = serve(&copier.model, &folder, &["-np", "1", "--context-shift", "--ignore-eos"]);
    let unused = json!([{"id": 0, "n_ctx": 4096, "speculative": false, "is_processing": false}]);
    assert_eq!(server.get("/slots?fail_on_no_slot=1").json(), unused);

    complete(&server);
    let slot = &server.get("/slots").json()[0];
    assert_eq!((&slot["n_prompt_tokens"], &slot["params"]["seed"]), (&json!(70), &json!(1)));
    let next =
        json!({"has_next_token": false, "has_new_line": false, "n_remain": 0, "n_decoded": 5});
    assert_eq!(slot["next_token"], json!([next]));

    let _endless = server.begin("/completion", &json!({"prompt": COUNTING}));
    assert!(holds_soon(|| server.get("/slots").json()[0]["is_processing"] == true));
    server.get("/slots?fail_on_no_slot=1").error(503, "unavailable_error");
    server.post("/slots/0?action=erase", &json!({})).error(503, "unavailable_error");
}

#[test]
fn slot_routes_can_be_off() {
    let server = Copier::new().serve(&["--no-slots"]);
    assert_eq!(server.get("/props").json()["endpoint_slots"], false);
    server.get("/slots").error(501, "not_supported_error");
    server.post("/slots/0?action=erase", &json!({})).error(501, "not_supported_error");
}

#[test]
fn a_slot_keeps_its_tokens_while_the_server_sleeps() {
    let (copier, folder) = (Copier::new(), TempDir::new().unwrap());
    let server = serve(&copier.model, &folder, &["--sleep-idle-seconds", "1"]);
    complete(&server);
    assert!(holds_soon(|| server.get("/props").json()["is_sleeping"] == true));
    assert_eq!(act(&server, "save", "slept")["n_saved"], 74);
}
