//! Slots that have pictures, from one server's files to another's cache.

use penstock_testkit::{Encoding, TempModel, TinyVision, VisionRecording, pictures};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, penstock, text};

fn serve(model: &TempModel, folder: &TempDir, args: &[&str]) -> Server {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1", "--metrics"]);
    command.args(["--slot-save-path", text(folder)]).args(args);
    Server::start(command)
}

/// The answer with its log-probabilities, and how many of the prompt's tokens were cached.
fn ask(server: &Server, picture: u64) -> (Value, u64) {
    let url = pictures::data_url(&pictures::png(160, 96, picture));
    let content = json!([
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Why?"},
    ]);
    let body = json!({
        "messages": [{"role": "user", "content": content}],
        "max_tokens": 4, "ignore_eos": true, "seed": 1, "logprobs": true, "id_slot": 0,
    });
    let answer = server.post("/v1/chat/completions", &body).json();
    (answer["choices"].clone(), answer["timings"]["cache_n"].as_u64().unwrap())
}

fn act(server: &Server, action: &str) -> Value {
    server.post(&format!("/slots/0?action={action}"), &json!({"filename": "chat.slot"})).json()
}

#[test]
fn a_saved_slot_spares_another_server_its_picture_and_answers_for_no_other() {
    // It has a grid and a recurrent state, so its file has every part.
    let (model, folder) =
        (VisionRecording::named("qwen-3.5").folder().temp(), TempDir::new().unwrap());
    let [first, second] = [(); 2].map(|()| serve(&model, &folder, &[]));
    let (expected, _) = ask(&first, 1);
    let saved = act(&first, "save");
    assert_eq!(act(&second, "restore")["n_restored"], saved["n_saved"]);

    let (found, cached) = ask(&second, 1);
    assert_eq!(found, expected);
    assert!(cached > 15 && second.metric("penstock_pictures_encoded_total") < 1.0);
    let (other, _) = ask(&second, 2);
    assert!(other != expected && other == ask(&first, 2).0);
}

#[test]
fn a_server_that_cuts_pictures_otherwise_restores_the_text_before_them() {
    let (model, folder) =
        (TinyVision::random(1).temp_folder(Encoding::F32), TempDir::new().unwrap());
    let first = serve(&model, &folder, &[]);
    ask(&first, 1);
    let saved = act(&first, "save")["n_saved"].as_u64().unwrap();

    let [restored, cold] = [(); 2].map(|()| serve(&model, &folder, &["--image-max-tokens", "4"]));
    let kept = act(&restored, "restore")["n_restored"].as_u64().unwrap();
    assert!((1..saved - 20).contains(&kept), "{kept} of {saved}");
    assert_eq!(ask(&restored, 1).0, ask(&cold, 1).0);
}
