//! An HTTP server on loopback whose every answer a test decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: String,
    /// The stub's own.
    pub port: u16,
    headers: Vec<String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Where a range that has no end starts.
    pub fn start(&self) -> usize {
        let start =
            self.header("range").and_then(|it| it.strip_prefix("bytes=")?.strip_suffix('-'));
        start.map_or(0, |start| start.parse().unwrap())
    }

    pub fn is_probe(&self) -> bool {
        self.header("range") == Some("bytes=0-0")
    }
}

pub struct Reply {
    status: u16,
    headers: Vec<String>,
    pub body: Vec<u8>,
    /// The connection closes after so many bytes of the body.
    pub break_after: Option<usize>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), break_after: None }
    }

    pub fn file(bytes: &[u8], start: usize) -> Self {
        match (start, bytes.len()) {
            (0, _) => Self::new(200, bytes),
            (_, size) if start >= size => Self::new(416, ""),
            (_, size) => Self::new(206, &bytes[start..])
                .with("content-range", &format!("bytes {start}-{}/{size}", size - 1)),
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push(format!("{name}: {value}\r\n"));
        self
    }
}

pub struct Stub {
    /// As `127.0.0.1:port`.
    pub address: String,
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Stub {
    pub fn start(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                log.lock().unwrap().push(request.clone());
                let Reply { status, headers, body, break_after } = answer(&request);
                let (headers, length) = (headers.concat(), body.len());
                let head = format!(
                    "HTTP/1.1 {status} -\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n"
                );
                let sent = &body[..break_after.unwrap_or(length).min(length)];
                let _ = stream.write_all(&[head.as_bytes(), sent].concat());
            }
        });
        Self { url: format!("http://{address}"), address, requests }
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut words = headers.first()?.split(' ').map(str::to_owned);
    let (method, path, port) = (words.next()?, words.next()?, stream.local_addr().ok()?.port());
    let mut request = Request { method, path, body: String::new(), port, headers };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request.body).ok()?;
    Some(request)
}
