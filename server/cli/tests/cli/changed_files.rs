//! A model's file that is written into, or cut short, under a server.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use penstock_testkit::{Encoding, Shape, TempModel, TinyModel};
use serde_json::{Value, json};

use crate::support::{Server, assert_mentions, holds_soon, penstock, text};

const CHANGED: &str = "was changed or cut short";

fn serve(model: &TempModel, flags: &[&str]) -> Server {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1", "-c", "256"]);
    command.args(flags);
    Server::start(command)
}

fn request() -> Value {
    json!({"prompt": "the water", "n_predict": 8, "n_probs": 3, "temperature": 0, "cache_prompt": false})
}

fn answer(server: &Server) -> Value {
    let answer = server.post("/completion", &request()).json()["completion_probabilities"].take();
    assert!(answer[7].is_object());
    answer
}

fn overwrite(path: &Path) {
    let bytes = vec![0x3c; path.metadata().unwrap().len() as usize];
    File::options().write(true).open(path).unwrap().write_all_at(&bytes, 0).unwrap();
}

fn cut(path: &Path) {
    fs::write(path, "").unwrap();
}

/// It must give no answer, and end by itself with the cause.
#[track_caller]
fn assert_stops(mut server: Server) {
    let reply =
        std::io::read_to_string(server.begin("/completion", &request())).unwrap_or_default();
    assert!(!reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(holds_soon(|| server.child.try_wait().unwrap().is_some()));
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    assert_mentions(&server.log(), CHANGED);
}

#[track_caller]
fn wait_for_sleep(server: &Server) {
    assert!(holds_soon(|| server.get("/props").json()["is_sleeping"] == true));
}

#[test]
fn a_server_goes_on_with_the_weights_that_it_loaded() {
    let tiny = TinyModel::random(1);
    for change in [overwrite, cut] {
        let (folder, draft) = (tiny.temp_folder(Encoding::F32), tiny.temp_gguf(Encoding::Q8_0));
        let adapter = tiny.adapter(1).gguf().temp();
        let server = serve(&folder, &["-md", text(&draft), "--lora", text(&adapter)]);
        let before = answer(&server);
        for path in [&folder.path().join("model.safetensors"), draft.path(), adapter.path()] {
            change(path);
        }
        assert_eq!(answer(&server), before);
    }
}

#[test]
fn a_changed_row_of_a_table_that_stays_in_the_file_stops_the_server() {
    let padding = (16 << 20) / size_of::<f32>() / Shape::default().width;
    let gguf = TinyModel::random_with(Shape { padding, ..Shape::default() }, 1).gguf(Encoding::F32);
    for change in [overwrite, cut] {
        let model = gguf.temp();
        let server = serve(&model, &[]);
        answer(&server);
        change(model.path());
        assert_stops(server);
    }
}

#[test]
fn a_sleeping_server_wakes_only_to_the_same_bytes() {
    let tiny = TinyModel::random(1);
    let files = || {
        [
            tiny.temp_gguf(Encoding::F32),
            tiny.temp_gguf(Encoding::Q8_0),
            tiny.adapter(1).gguf().temp(),
        ]
    };
    let start = |files: [TempModel; 3]| {
        let flags =
            ["-md", text(&files[1]), "--lora", text(&files[2]), "--sleep-idle-seconds", "1"];
        (serve(&files[0], &flags), files)
    };
    let [(spared, same), changed @ ..] = [(); 4].map(|()| start(files()));
    let before = answer(&spared);
    for (index, (server, files)) in changed.into_iter().enumerate() {
        wait_for_sleep(&server);
        [overwrite, cut][index % 2](files[index].path());
        assert_stops(server);
    }
    wait_for_sleep(&spared);
    fs::write(&same[1], fs::read(&same[1]).unwrap()).unwrap();
    fs::rename(TinyModel::random(2).temp_gguf(Encoding::F32), &same[0]).unwrap();
    assert_eq!(answer(&spared), before);
}
