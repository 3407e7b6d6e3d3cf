//! Requests with pictures, which no schema can make.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use penstock_http::MediaConfig;
use penstock_testkit::pictures::{base64, data_url, jpeg, png};
use serde_json::{Value, json};

use crate::counting;

/// Its pixels, and its file, are each more than the slack.
fn large(seed: u64) -> Vec<u8> {
    png(600, 400, seed)
}

/// A folder with one picture, and a host on loopback that gives another without saying its length.
pub fn places(folder: &Path) -> (MediaConfig, String) {
    std::fs::write(folder.join("a.png"), large(1)).unwrap();
    let (listener, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), large(2));
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        counting::become_client();
        for mut socket in listener.incoming().flatten() {
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            socket.write_all(&[&b"HTTP/1.0 200 OK\r\n\r\n"[..], &file].concat()).unwrap();
        }
    });
    let (folder, hosts) = (folder.canonicalize().ok(), vec![host.parse().unwrap()]);
    (MediaConfig { folder, hosts, ..<_>::default() }, format!("http://{host}/"))
}

pub fn completion(files: &[&[u8]]) -> Value {
    let data: Vec<_> = files.iter().map(|file| base64(file)).collect();
    json!({"prompt_string": "a<__media__>".repeat(files.len()), "multimodal_data": data})
}

/// Each with its path and the status that it gets.
pub fn requests(url: &str) -> Vec<(&'static str, Value, &'static str)> {
    let (file, photo, small) = (large(3), jpeg(800, 600, 4), png(1, 1, 5));
    // Another file, so that it is decoded again.
    let mut tails = 0..;
    let mut fresh = || [&file[..], &[tails.next().unwrap()]].concat();
    let link = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let said = |role: &str, parts: Value| json!([{"role": role, "content": parts}]);
    let chat = |parts: Value| json!({"messages": said("user", parts)});
    let source = json!({"type": "base64", "media_type": "image/png", "data": base64(&fresh())});
    let input = json!([{"type": "input_image", "image_url": data_url(&fresh())}]);
    let (chats, counts) = ("/v1/chat/completions", "/v1/chat/completions/input_tokens");
    vec![
        (chats, chat(json!([link(&data_url(&fresh())), link(&data_url(&photo))])), "200"),
        (chats, chat(json!([link("file://a.png"), link(url), link(url)])), "200"),
        (chats, chat(json!([link(&data_url(&file[..file.len() - 999]))])), "400"),
        (counts, chat(vec![link(&data_url(&small)); 1024].into()), "200"),
        (counts, json!({"messages": said("tool", vec![link("file://none"); 1024].into())}), "200"),
        ("/v1/messages", chat(json!([{"type": "image", "source": source}])), "200"),
        ("/v1/responses", json!({"input": said("user", input), "truncation": "auto"}), "200"),
        ("/completion", json!({"prompt": completion(&[&fresh(), &fresh()]), "n": 4}), "200"),
        ("/embeddings", json!({"input": completion(&[&fresh()])}), "200"),
    ]
}
