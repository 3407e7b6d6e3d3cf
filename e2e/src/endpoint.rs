//! An HTTP client for what listens inside the cluster.

use std::fmt;
use std::io::{BufReader, Read};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body};

/// A Service's port, or a pod's. Each request makes a connection of its own.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    address: SocketAddr,
    key: Option<&'static str>,
}

impl Endpoint {
    /// The first port of a Service, as `kubectl get --output=json` gives it.
    pub fn of_service(service: &Value) -> Result<Self> {
        Self::new(&service["spec"]["clusterIP"], &service["spec"]["ports"][0]["port"])
    }

    /// The first port of a pod.
    pub fn of_pod(pod: &Value) -> Result<Self> {
        let port = &pod["spec"]["containers"][0]["ports"][0]["containerPort"];
        Self::new(&pod["status"]["podIP"], port)
    }

    /// Another port at the same address.
    #[must_use]
    pub fn at_port(self, port: u16) -> Self {
        Self { address: SocketAddr::new(self.address.ip(), port), ..self }
    }

    fn new(ip: &Value, port: &Value) -> Result<Self> {
        let ip = ip.as_str().context("the object has no address")?.parse()?;
        let port = port.as_u64().context("the object has no port")?.try_into()?;
        Ok(Self { address: SocketAddr::new(ip, port), key: None })
    }

    /// The same endpoint, with a bearer token on each `POST`.
    #[must_use]
    pub fn with_key(self, key: &'static str) -> Self {
        Self { key: Some(key), ..self }
    }

    pub fn get(self, path: &str) -> Result<String> {
        let url = format!("{self}{path}");
        Ok(accept(agent().get(&url).call())
            .with_context(|| format!("GET {url}"))?
            .read_to_string()?)
    }

    pub fn post(self, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_reader(BufReader::new(self.stream(path, body)?))?)
    }

    /// The answer to a `POST`, as it arrives.
    pub fn stream(self, path: &str, body: &Value) -> Result<impl Read + use<>> {
        let url = format!("{self}{path}");
        let mut request = agent().post(&url).content_type("application/json");
        if let Some(key) = self.key {
            request = request.header("Authorization", format!("Bearer {key}"));
        }
        let body = accept(request.send(body.to_string())).with_context(|| format!("POST {url}"))?;
        Ok(body.into_reader())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "http://{}", self.address)
    }
}

fn agent() -> Agent {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false);
    // A test may hold one stream through a whole rollout, on a busy machine.
    config.timeout_global(Some(Duration::from_mins(10))).build().into()
}

fn accept(response: Result<Response<Body>, ureq::Error>) -> Result<Body> {
    let (head, mut body) = response?.into_parts();
    ensure!(head.status.is_success(), "{}: {}", head.status, body.read_to_string()?);
    Ok(body)
}
