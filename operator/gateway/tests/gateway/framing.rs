//! Answers in each of HTTP's framings, from a server that sends them a byte at a time.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::Process;

const REQUESTS: usize = 8;

/// Gives `answer` to each `POST`, and reports the number of its connection.
fn serve(
    (number, socket): (usize, TcpStream),
    answer: &str,
    closes: bool,
    used: &Sender<usize>,
) -> Option<()> {
    let (mut reader, mut writer) = (BufReader::new(&socket), &socket);
    socket.set_nodelay(true).ok()?;
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        if head.first()?.starts_with("GET") {
            writer.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").ok()?;
            continue;
        }
        reader.read_exact(&mut [0; 2]).ok()?;
        used.send(number).ok()?;
        for byte in format!("HTTP/1.1 200 OK\r\n{answer}").bytes() {
            writer.write_all(&[byte]).ok()?;
            thread::sleep(Duration::from_micros(200));
        }
        (!closes).then_some(())?;
    }
}

#[tokio::test]
async fn a_whole_answer_frees_its_connection_and_a_cut_one_is_never_passed_on() {
    for (answer, closes, is_whole) in [
        ("content-length: 5\r\n\r\nab\r\nc", false, true),
        (
            "transfer-encoding: chunked\r\n\r\n1;x\r\na\r\n4\r\nb\r\nc\r\n0\r\nt: 1\r\n\r\n",
            false,
            true,
        ),
        ("connection: close\r\ncontent-length: 5\r\n\r\nab\r\nc", true, true),
        ("\r\nab\r\nc", true, true),
        ("content-length: 6\r\n\r\nab\r\nc", true, false),
        ("transfer-encoding: chunked\r\n\r\n1\r\na\r\n", true, false),
        ("transfer-encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", false, false),
        ("transfer-encoding: chunked\r\n\r\nz\r\n", false, false),
    ] {
        let (listener, (report, used)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for socket in listener.incoming().flatten().enumerate() {
                let report = report.clone();
                thread::spawn(move || serve(socket, answer, closes, &report));
            }
        });
        let gateway = Process::gateway(&[&url], &[]).await;
        let ask = async || gateway.post("/completion", &json!({})).await;
        if is_whole {
            // A connection rejoins the pool a moment after its answer, so the very next request may
            // open another. If none were freed, every request would.
            let (mut seen, mut is_reused) = (HashSet::new(), false);
            while !is_reused && seen.len() < REQUESTS {
                assert_eq!(ask().await.text().await, "ab\r\nc");
                is_reused = !seen.insert(used.recv().unwrap());
            }
            assert_eq!(is_reused, !closes, "{answer:?}");
        } else {
            assert_eq!(ask().await.status, 502, "{answer:?}");
        }
    }
}
