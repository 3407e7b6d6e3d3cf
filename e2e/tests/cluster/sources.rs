//! A download from an HTTPS server that has a token and an authority of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::thread;

use serde_json::json;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::service::{Service, message, operated_namespace, tiny_model};

const TOKEN: &str = "let-me-in";

/// Serves the tiny model at every path.
struct Origin {
    port: u16,
    certificate: String,
    model: Vec<u8>,
    downloads: AtomicUsize,
    /// While it is locked, a download stops halfway.
    valve: RwLock<()>,
}

impl Origin {
    fn start() -> Arc<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring is the one provider in the build")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config =
            Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            certificate: identity.cert.pem(),
            model: tiny_model().to_bytes(),
            downloads: AtomicUsize::new(0),
            valve: RwLock::default(),
        });
        let serving = origin.clone();
        thread::spawn(move || {
            for socket in listener.incoming() {
                let stream = StreamOwned::new(
                    ServerConnection::new(config.clone()).unwrap(),
                    socket.unwrap(),
                );
                let origin = serving.clone();
                thread::spawn(move || origin.answer(BufReader::new(stream)));
            }
        });
        origin
    }

    fn answer(&self, mut stream: BufReader<impl std::io::Read + Write>) -> std::io::Result<()> {
        let head: Vec<_> =
            (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let stream = stream.get_mut();
        let is_known = head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
        // The headers are asked for by range, which is no download.
        let range = head.iter().find_map(|line| {
            let (first, last) = line.split_once(": bytes=")?.1.split_once('-')?;
            Some((first.parse::<usize>().ok()?, last.parse::<usize>().ok()?))
        });
        let (status, body) = match range {
            _ if !is_known => ("401 Unauthorized".into(), &[][..]),
            Some((first, last)) => {
                let range = format!("Content-Range: bytes {first}-{last}/{}", self.model.len());
                (format!("206 Partial Content\r\n{range}"), &self.model[first..=last])
            }
            None => ("200 OK".into(), &*self.model),
        };
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status}\r\nConnection: close\r\nETag: \"1\"\r\nContent-Length: {length}\r\n\r\n"
        )?;
        stream.write_all(&body[..length / 2])?;
        if is_known && range.is_none() {
            stream.flush()?;
            drop(self.valve.read());
            self.downloads.fetch_add(1, Ordering::SeqCst);
        }
        stream.write_all(&body[length / 2..])?;
        stream.flush()
    }
}

#[test]
fn one_download_fills_a_cache_for_every_replica_and_shows_its_failure_and_progress() {
    let space = operated_namespace("sources");
    let origin = Origin::start();
    let give_token = |token: &str| {
        let data = json!({"token": token});
        space.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "origin"}, "stringData": data}));
    };
    give_token("wrong");
    let data = json!({"ca.crt": origin.certificate});
    space.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "origin"}, "data": data}));
    let uri = format!("https://127.0.0.1:{}/tiny.gguf", origin.port);
    let model = json!({
        "uri": uri,
        "tokenSecret": {"name": "origin"},
        "caBundle": {"configMap": "origin"},
        // Nothing may leave loopback, whatever proxy this machine has.
        "proxy": {"url": format!("http://127.0.0.1:{}", origin.port), "noProxy": "127.0.0.1"},
        "cache": {"size": "1Gi"},
        "quantize": "Q8_0",
    });
    let service = Service::create(&space, "chat", &json!({"model": model, "replicas": 2}));
    let failed = service.reaches("FetchFailed");
    assert!(message(&failed, "Stalled").contains("401"), "{failed}");

    let valve = origin.valve.write().unwrap();
    give_token(TOKEN);
    service.annotate("rerun-gate", "1");
    let halfway = space.wait_for("psvc/chat", "shows progress", |it| {
        it["status"]["fetch"]["doneBytes"].as_u64() > Some(0)
    });
    assert_eq!(halfway["status"]["fetch"]["totalBytes"], origin.model.len());
    drop(valve);

    let status = service.reaches("Serving")["status"].take();
    assert!(
        status["activeModel"].as_str().unwrap().starts_with(&format!("{uri}#sha256=")),
        "{status}"
    );
    assert_eq!(origin.downloads.load(Ordering::SeqCst), 1);
    let claim = space.get("pvc")["items"][0].take();
    assert_eq!(claim["spec"]["accessModes"], json!(["ReadWriteOnce"]));
    let cache = space.cluster.claim_folder(space.name, claim["metadata"]["name"].as_str().unwrap());
    assert!(cache.join("penstock/converted").read_dir().unwrap().next().is_some());
    space.kubectl(&["delete", "psvc", "--all"]);
}
