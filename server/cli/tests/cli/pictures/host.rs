//! A web server on loopback, which notes what it is asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Host {
    /// With its port.
    pub name: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Host {
    /// `answer` gives the whole response for a path.
    pub fn start(answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> Self {
        Self::start_with(None, answer)
    }

    pub fn start_with(
        tls: Option<Arc<ServerConfig>>,
        mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Self { name: listener.local_addr().unwrap().to_string(), heads: Arc::default() };
        let heads = host.heads.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => reply(StreamOwned::new(tls, socket), &heads, &mut answer),
                    None => reply(socket, &heads, &mut answer),
                };
            }
        });
        host
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.name)
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn reply(
    mut socket: impl Read + Write,
    heads: &Mutex<Vec<String>>,
    answer: impl FnOnce(&str) -> Vec<u8>,
) -> std::io::Result<()> {
    let lines = BufReader::new(&mut socket).lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    heads.lock().unwrap().push(head.clone());
    socket.write_all(&answer(head.split(' ').nth(1).unwrap_or_default()))?;
    socket.flush()
}

pub fn response(status: u16, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn redirect(target: &str) -> Vec<u8> {
    format!("HTTP/1.1 302 X\r\nLocation: {target}\r\nSet-Cookie: a=b\r\nContent-Length: 0\r\n\r\n")
        .into()
}
