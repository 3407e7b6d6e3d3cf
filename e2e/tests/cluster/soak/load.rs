//! What clients do, and what came of it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use penstock_e2e::Endpoint;
use serde_json::json;

use super::jobs::{Job, texts};
use crate::harness::merged;

/// The one tenant that has a quota.
pub const LIMITED: &str = "mirostat";

pub struct Load {
    jobs: Vec<Job>,
    endpoints: [Endpoint; 2],
    outcomes: Mutex<BTreeMap<&'static str, usize>>,
    faults: Mutex<Vec<String>>,
}

impl Load {
    pub fn new(jobs: Vec<Job>, endpoints: [Endpoint; 2]) -> Self {
        Self { jobs, endpoints, outcomes: Mutex::default(), faults: Mutex::default() }
    }

    pub fn act(&self, random: &mut Rng) {
        let job = random.choice(&self.jobs).unwrap();
        let endpoint = random.choice(self.endpoints).unwrap().with_key(job.tenant);
        let outcome = match random.u8(..10) {
            0 => vanish(endpoint, job, random),
            1 => cancel(endpoint, job, random),
            2 | 3 => blunder(endpoint, job, random),
            _ => ask(endpoint, job, random),
        };
        let outcome = outcome.unwrap_or_else(|error| {
            let error = format!("{error:#}");
            if job.tenant == LIMITED && error.contains(": 429 ") {
                return "over quota";
            }
            self.faults.lock().unwrap().push(format!("{endpoint}: {error} for {}", job.body));
            "FAULTY"
        });
        *self.outcomes.lock().unwrap().entry(outcome).or_default() += 1;
    }

    pub fn assert_faultless(&self) {
        let faults = self.faults.lock().unwrap().join("\n");
        assert!(faults.is_empty(), "{faults}");
    }

    pub fn assert_varied(&self) {
        let outcomes = self.outcomes.lock().unwrap().clone();
        let kinds = ["right", "cancelled", "vanished", "refused"];
        assert!(kinds.iter().all(|kind| outcomes.contains_key(kind)), "{outcomes:?}");
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}", self.outcomes.lock().unwrap())
    }
}

fn ask(endpoint: Endpoint, job: &Job, random: &mut Rng) -> Result<&'static str> {
    let body = merged(job.body.clone(), &json!({"stream": random.u8(..3) > 0}));
    let found = texts(endpoint.stream(job.path, &body)?)?;
    ensure!(found == job.answer, "expected {:?}, but got {found:?}", job.answer);
    Ok("right")
}

fn cancel(endpoint: Endpoint, job: &Job, random: &mut Rng) -> Result<&'static str> {
    let body = merged(job.body.clone(), &json!({"stream": true}));
    let mut start = endpoint.stream(job.path, &body)?.take(random.u64(..600));
    start.read_to_end(&mut Vec::new())?;
    Ok("cancelled")
}

/// Leaves in the middle of the request, or just after it.
fn vanish(endpoint: Endpoint, job: &Job, random: &mut Rng) -> Result<&'static str> {
    let (Job { path, tenant, .. }, body) = (job, job.body.to_string());
    let head = format!("Host: a\r\nX-Api-Key: {tenant}\r\nContent-Length: {}", body.len());
    let request = format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}");
    let sent = if random.bool() { request.len() } else { random.usize(..request.len()) };
    let mut socket = TcpStream::connect(endpoint.to_string().trim_start_matches("http://"))?;
    socket.write_all(&request.as_bytes()[..sent])?;
    Ok("vanished")
}

fn blunder(endpoint: Endpoint, job: &Job, random: &mut Rng) -> Result<&'static str> {
    let with = |fields| merged(job.body.clone(), &fields);
    let long = " the".repeat(300);
    let too_long = json!({"prompt": long, "messages": [{"role": "user", "content": long}]});
    let (endpoint, body, expected) = match random.u8(..6) {
        0 => (endpoint.with_key("nobody"), job.body.clone(), ": 401 "),
        1 => (endpoint, with(too_long), "exceed_context_size_error"),
        2 => (endpoint, with(json!({"grammar": "root ::= ("})), ": 400 "),
        3 => (endpoint, with(json!({"top_k": "many"})), "top_k"),
        4 => (endpoint, with(json!({"n": 1025})), ": 400 "),
        _ => (endpoint, json!([job.body]), "must be a JSON object"),
    };
    match endpoint.post(job.path, &body) {
        Ok(reply) => bail!("{body} was answered with {reply}"),
        Err(error) if format!("{error:#}").contains(expected) => Ok("refused"),
        Err(error) => Err(error),
    }
}
