//! A request with pictures moves between servers exactly, or not at all.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use penstock_testkit::{Encoding, TinyVision};
use penstock_wire::relay::{
    DECLINED, FINGERPRINT_HEADER, Handoff, KEY_HEADER, Mark, PIN_HEADER, Pin, Resume, VERSION,
};
use serde_json::{Value, json};

use super::host::{Host, response};
use super::{Api, ENCODED, command, serve, square};
use crate::support::replies::CHAT;
use crate::support::{Server, assert_mentions, file, merged, text};

fn pin(resume: Option<Resume>, handoff: Option<Handoff>) -> String {
    json!(Pin { version: VERSION, seed: 7, id: "a".into(), created: 1, resume, handoff })
        .to_string()
}

fn sampled(body: &Value) -> String {
    let fields = json!({"stream": true, "temperature": 1, "repeat_penalty": 1.5, "logprobs": true});
    merged(body, &fields).to_string()
}

fn choices<'a>(events: impl Iterator<Item = &'a str>) -> Vec<Value> {
    let frames = events.filter_map(|it| serde_json::from_str(it.strip_prefix("data: ")?).ok());
    frames.map(|mut frame: Value| frame["choices"].take()).collect()
}

#[test]
fn a_stream_resumes_only_with_the_same_file_and_the_same_tower() {
    let current = Arc::new(AtomicU64::new(1));
    let shown = current.clone();
    let host = Host::start(move |_| response(200, &square(shown.load(Ordering::Relaxed))));
    let [ours, other] = [1, 2].map(|seed| TinyVision::random(seed).temp_gguf(Encoding::F32));
    let [first, second, retrained] = [&ours, &ours, &other].map(|tower| {
        let tower = tower.projector();
        Server::start(command(&ours, &["--mmproj", text(&tower), "--media-hosts", &host.name]))
    });
    let body = sampled(&Api::Chat.user(&[Api::Chat.link(&host.url("/"))]));
    let send = |server: &Server, resume| {
        server.send(&format!("POST {CHAT}"), &[(PIN_HEADER, &pin(resume, None))], &body)
    };
    let whole = send(&first, None);
    let events: Vec<_> = whole.text.split_inclusive("\n\n").collect();
    let marks =
        events.iter().enumerate().filter_map(|(at, it)| Some((at, Mark::parse(it.as_bytes())?)));
    let Some((at, Mark::At(position))) = marks.into_iter().nth(3) else { panic!("{}", whole.text) };
    let fingerprint = whole.headers[FINGERPRINT_HEADER].to_str().unwrap().into();
    let resume = Some(Resume { fingerprint, delivered: vec![position] });

    let rest = choices(send(&second, resume.clone()).text.split("\n\n"));
    assert!(!rest.is_empty());
    assert_eq!(rest, choices(events[at..].iter().copied()));
    assert_eq!(send(&retrained, resume.clone()).status, DECLINED);
    current.store(2, Ordering::Relaxed);
    assert_eq!(send(&second, resume).status, DECLINED);
}

/// The status line and the body.
fn post(server: &Server, handoff: Handoff, body: &[u8]) -> (String, Vec<u8>) {
    let (mut socket, mut reply) = (server.connect(), Vec::new());
    let headers =
        format!("{KEY_HEADER}: gateway-key\r\n{PIN_HEADER}: {}", pin(None, Some(handoff)));
    let head =
        format!("POST {CHAT} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
    socket.read_to_end(&mut reply).unwrap();
    let end = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    (String::from_utf8_lossy(&reply[..12]).into(), reply.split_off(end))
}

#[test]
fn a_hand_off_spares_the_second_server_the_encoding_and_fits_no_other_picture() {
    let key = file("gateway-key");
    let [reader, writer] = [(); 2].map(|()| serve(&["--gateway-key-file", text(&key)]));
    let body = |seed| sampled(&Api::Chat.about(&[square(seed)]));
    let (status, frame) = post(&reader, Handoff::Export, body(1).as_bytes());
    assert_mentions(&status, "200");
    let import = |body: String| {
        let handoff = Handoff::Import { request_bytes: body.len() };
        post(&writer, handoff, &[body.as_bytes(), &frame].concat())
    };
    assert_mentions(&import(body(2)).0, "409");
    let (status, taken) = import(body(1));
    assert_mentions(&status, "200");
    let headers = [(KEY_HEADER, "gateway-key"), (PIN_HEADER, &pin(None, None))];
    let own = reader.send(&format!("POST {CHAT}"), &headers, &body(1)).text;
    let taken = choices(str::from_utf8(&taken).unwrap().split("\n\n"));
    assert!(taken.len() > 3);
    assert_eq!((taken, writer.metric(ENCODED)), (choices(own.split("\n\n")), 0.0));
}
