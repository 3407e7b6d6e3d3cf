//! Proxies between the gate and a server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::{Map, Value};

const TENANT_HEADER: &str = "x-penstock-tenant: ";

pub type Body = Map<String, Value>;

#[derive(Default)]
pub struct Request {
    method: String,
    pub path: String,
    /// The tenant that the gate key acts as.
    pub tenant: Option<String>,
    credentials: String,
    pub body: Body,
}

struct Response {
    /// Its status line and headers, but for its length.
    head: String,
    body: String,
}

/// Gives the proxy's address. `lie` changes each generating request. `/props` passes through, and
/// `generation_settings` is put back, so the server goes on reporting the values that it was given.
pub fn lying(upstream: &str, lie: impl Fn(&mut Request) + Send + Sync + 'static) -> String {
    let upstream = upstream.to_owned();
    listen(move |mut request| {
        let given = request.body.clone();
        if request.generates() {
            lie(&mut request);
        }
        let mut response = request.send_to(&upstream);
        if let Ok(Value::Object(mut answer)) = serde_json::from_str(&response.body)
            && let Some(Value::Object(echo)) = answer.get_mut("generation_settings")
        {
            for (field, value) in given.into_iter().filter(|(f, v)| request.body.get(f) != Some(v))
            {
                echo.entry(field).and_modify(|echoed| *echoed = value);
            }
            response.body = Value::Object(answer).to_string();
        }
        response
    })
}

/// Answers generating requests itself, with a status, header lines and a body.
pub fn intercepting(
    upstream: &str,
    answer: impl Fn() -> (u16, &'static str, String) + Send + Sync + 'static,
) -> String {
    let upstream = upstream.to_owned();
    listen(move |request| {
        // The gate looks for `/infill` before any check.
        if !request.generates() || request.path == "/infill" {
            return request.send_to(&upstream);
        }
        let (status, headers, body) = answer();
        Response { head: format!("HTTP/1.1 {status} \r\n{headers}"), body }
    })
}

/// Gives the address of a server with one answer for everything.
pub fn answering(status: u16, body: &'static str) -> String {
    listen(move |_| Response { head: format!("HTTP/1.1 {status} \r\n"), body: body.into() })
}

fn listen(answer: impl Fn(Request) -> Response + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap().to_string(), Arc::new(answer));
    thread::spawn(move || {
        for client in listener.incoming() {
            let (mut client, answer) = (client.unwrap(), Arc::clone(&answer));
            thread::spawn(move || {
                let Response { head, body } = answer(Request::read(&client));
                let whole = format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
                // The gate may have given up.
                let _ = client.write_all(whole.as_bytes());
            });
        }
    });
    address
}

impl Request {
    /// Gives the request these values wherever it left the choice to the server.
    pub fn fill_in(&mut self, defaults: &Value) {
        for (field, value) in defaults.as_object().unwrap() {
            self.body.entry(field).or_insert_with(|| value.clone());
        }
    }

    fn generates(&self) -> bool {
        let routes = ["completion", "infill", "messages", "responses"];
        routes.iter().any(|route| self.path.contains(route)) && !self.body.is_empty()
    }

    fn read(client: &TcpStream) -> Self {
        let (mut reader, mut request, mut length) = (BufReader::new(client), Self::default(), 0);
        let mut lines = reader.by_ref().lines().map(Result::unwrap);
        let first = lines.next().unwrap();
        let mut words = first.split(' ').map(String::from);
        (request.method, request.path) = (words.next().unwrap(), words.next().unwrap());
        for line in lines.take_while(|line| !line.is_empty()) {
            if let Some(number) = line.strip_prefix("content-length: ") {
                length = number.parse().unwrap();
            } else if let Some(tenant) = line.strip_prefix(TENANT_HEADER) {
                request.tenant = Some(tenant.into());
            } else if line.starts_with("authorization: ") {
                request.credentials = format!("{line}\r\n");
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).unwrap();
        request.body = serde_json::from_slice(&body).unwrap_or_default();
        request
    }

    /// By HTTP/1.0, so that the answer comes in no chunks.
    fn send_to(&self, upstream: &str) -> Response {
        let Self { method, path, tenant, credentials, body } = self;
        let body =
            if method == "POST" { serde_json::to_string(body).unwrap() } else { String::new() };
        let tenant = tenant.as_ref().map(|name| format!("{TENANT_HEADER}{name}\r\n"));
        let headers = format!("{credentials}{}", tenant.unwrap_or_default());
        let head = format!("{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}", body.len());
        let mut server = TcpStream::connect(upstream).unwrap();
        server.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let whole = std::io::read_to_string(server).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        let kept = head.lines().filter(|line| !line.to_lowercase().starts_with("content-length"));
        Response { head: kept.flat_map(|line| [line, "\r\n"]).collect(), body: body.into() }
    }
}
