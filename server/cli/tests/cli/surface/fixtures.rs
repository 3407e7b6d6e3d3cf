//! The models and values that scripts may name, and a hub for them to reach.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use penstock_conformance::script::Variables;
use penstock_testkit::{
    Encoding, Gguf, GgufValue, Recording, Shape, TinyModel, TinyVision, pictures, vocabulary,
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{COUNTED, COUNTING, text};

pub struct Fixtures {
    pub variables: Variables,
    _folder: TempDir,
}

impl Fixtures {
    pub fn new() -> Self {
        let (folder, mut variables) = (TempDir::new().unwrap(), Variables::default());
        let mut infill = TinyModel::induction().gguf(Encoding::F32);
        for (role, word) in [("pre", " red"), ("suf", " green"), ("mid", " blue")] {
            infill.set(&format!("tokenizer.ggml.fim_{role}_token_id"), vocabulary::id(word));
        }
        let mut steep = TinyModel::induction().gguf(Encoding::F32);
        let norm = &mut steep.tensors.get_mut("output_norm.weight").unwrap().bytes;
        *norm = 8_f32.to_le_bytes().repeat(norm.len() / 4);
        let roomy = TinyModel::random_with(Shape { context: 1 << 16, ..Shape::default() }, 1);
        let adapter = TinyModel::random(1).adapter(2);
        let merged = |scale| adapter.merged_into(TinyModel::random(1), scale).gguf(Encoding::F32);
        let deep = TinyModel::random_with(Shape { layers: 4, ..Shape::default() }, 1);
        let mut one_type = Gguf::tiny_bert();
        let types = &mut one_type.tensors.get_mut("token_types.weight").unwrap().bytes;
        *types = types[..types.len() / 2].repeat(2);
        let vision = TinyVision::random(1).gguf(Encoding::F32);
        for (name, model) in [
            ("VISION", vision.model),
            ("PROJECTOR", vision.projector),
            ("MODEL", TinyModel::induction().gguf(Encoding::F32)),
            ("RANDOM", TinyModel::random(1).gguf(Encoding::F32)),
            ("ROOMY", roomy.gguf(Encoding::F32)),
            ("INFILL", infill),
            ("STEEP", steep),
            ("ADAPTER", adapter.gguf()),
            ("ADAPTED", merged(1.0)),
            ("HALF_ADAPTED", merged(0.5)),
            ("DEEP", deep.gguf(Encoding::F32)),
            ("VECTOR", deep.control_vector(3)),
            ("RECURRENT", recorded("qwen-3.5")),
            ("WINDOWED", recorded("gemma-2")),
            ("ENCODER", Gguf::tiny_bert()),
            ("ONE_TYPE", one_type),
        ] {
            let path = folder.path().join(format!("{}.gguf", name.to_lowercase()));
            model.write(&path).unwrap();
            variables.set(name, text(&path));
        }

        let token = vocabulary::id(" red");
        variables.set("TOKEN", token);
        variables.set("PIECE", " red");
        variables.set("FORCED", json!({"n_predict": 1, "logit_bias": [[token, 1000]]}));
        variables.set("COUNT", json!({"prompt": COUNTING, "n_predict": 6, "temperature": 0}));
        variables.set("HUNDRED", "q".repeat(100));
        variables.set("REPEATS", COUNTED.repeat(4));
        variables.set("COUNTED", COUNTED);
        variables.set("HELLO", json!({"messages": [{"role": "user", "content": "Hello"}]}));
        variables.set("ENDLESS", json!({"prompt": "a", "ignore_eos": true, "stream": true}));
        let picture = pictures::png(40, 40, 1);
        variables.set("PICTURE", pictures::base64(&picture));
        variables.set("SEEING", "-m $VISION --mmproj $PROJECTOR");
        variables.set("FILES", text(&super::compat_folder().join("checks")));
        variables.set("THINK", "--chat-template-file $FILES/think.jinja");
        variables.set("DRAFT", "--spec-type draft-simple -md $MODEL");
        variables.set("STAND_IN", crate::gpu::stand_in());
        variables.set("HUB", start_hub(folder.path()));
        variables.set("HUB_LOG", text(&folder.path().join("hub")));
        Self { variables, _folder: folder }
    }
}

/// llama.cpp wants a token for each row of the embedding.
fn recorded(name: &str) -> Gguf {
    const ROWS: usize = 512;
    const UNUSED: i32 = 5;
    let mut gguf = Recording::named(name).gguf(Encoding::F32);
    let mut pad = |key: &str, item: fn(usize) -> GgufValue| {
        let Some(GgufValue::List(items)) = gguf.metadata.get_mut(key) else { panic!("no {key}") };
        items.extend((items.len()..ROWS).map(item));
    };
    pad("tokenizer.ggml.tokens", |id| format!("[PAD{id}]").as_str().into());
    pad("tokenizer.ggml.token_type", |_| UNUSED.into());
    gguf
}

/// Serves the folder's files, and writes down the head of each request.
fn start_hub(folder: &Path) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, folder) = (format!("http://{}", listener.local_addr().unwrap()), folder.to_owned());
    let mut log = File::create(folder.join("hub")).unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let _ = writeln!(log, "{head}");
            let path = head.split(' ').nth(1).unwrap_or_default().trim_start_matches('/');
            let file = fs::read(folder.join(path));
            let (status, body) =
                file.map_or(("404 Not Found", Vec::new()), |file| ("200 OK", file));
            let length = body.len();
            let answer = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            let body = if head.starts_with("HEAD") { &[][..] } else { &body };
            let _ = socket.write_all(&[answer.as_bytes(), body].concat());
        }
    });
    url
}
