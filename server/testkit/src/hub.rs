//! A Hugging Face hub on loopback, in which every repository has the same files.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::json;

pub struct StubHub {
    /// For `HF_ENDPOINT`.
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl StubHub {
    pub const COMMIT: &str = "1111111111111111111111111111111111111111";

    /// It serves what the folder holds now.
    pub fn start(folder: &Path) -> Self {
        let read = |entry: io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), std::fs::read(entry.path())?))
        };
        let files = std::fs::read_dir(folder).and_then(|it| it.map(read).collect());
        let files = files.expect("the folder holds only files");
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let requests = Arc::<Mutex<_>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = answer(&socket, &files, &log);
            }
        });
        Self { url, requests }
    }

    /// Each since the last call: `list`, or a file's name after `describe`, `peek` for a bounded
    /// range, or `download`.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().expect("no answer panics"))
    }
}

fn answer(
    mut socket: &TcpStream,
    files: &BTreeMap<String, Vec<u8>>,
    log: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ');
    let (is_head, path) = (words.next() == Some("HEAD"), words.next().unwrap_or_default());
    let mut reply = |request: String, status: &str, body: &[u8]| {
        log.lock().expect("no answer panics").push(request);
        let length = body.len();
        write!(
            socket,
            "HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
        )?;
        socket.write_all(if is_head { &[] } else { body })
    };
    let name = path.rsplit('/').next().unwrap_or_default();
    let Some(bytes) = files.get(name) else {
        let siblings: Vec<_> = files.keys().map(|name| json!({"rfilename": name})).collect();
        let listing = json!({"sha": StubHub::COMMIT, "siblings": siblings}).to_string();
        let status = if path.starts_with("/api/") { "200 OK" } else { "404 Not Found" };
        return reply("list".into(), status, listing.as_bytes());
    };
    let range = head.iter().find_map(|line| {
        let (first, last) = line.split_once(": bytes=")?.1.split_once('-')?;
        Some((first.parse::<usize>().ok()?, last.parse::<usize>().ok()?))
    });
    if let Some((first, last)) = range {
        let status = format!("206 -\r\ncontent-range: bytes {first}-{last}/{}", bytes.len());
        return reply(format!("peek {name}"), &status, &bytes[first..=last]);
    }
    let mut status = "200 OK\r\netag: ".to_owned();
    for byte in ring::digest::digest(&ring::digest::SHA256, bytes).as_ref() {
        let _ = write!(status, "{byte:02x}");
    }
    reply(format!("{} {name}", if is_head { "describe" } else { "download" }), &status, bytes)
}
