use std::io::{Read, Write};
use std::sync::Arc;

use rcgen::CertifiedKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::{Copier, Server, assert_mentions, exchange, failure, file, penstock, text};

fn identity() -> CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

#[test]
fn https_is_served_while_another_handshake_hangs() {
    let (copier, identity) = (Copier::new(), identity());
    let (certificate, key) =
        (file(identity.cert.pem()), file(identity.signing_key.serialize_pem()));
    let mut command = copier.command("serve", &["--ssl-cert-file", text(&certificate)]);
    command.env("LLAMA_ARG_SSL_KEY_FILE", key.path());
    let mut server = Server::start(command);
    assert_mentions(&server.log(), "listening on https://");
    let _silent = server.connect();

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "ring is the one provider in the build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let health = exchange(StreamOwned::new(client, server.connect()), "/health");
    assert_mentions(&health, "\"ok\"");
    assert_mentions(&health, "\r\nContent-Length: ");

    let (mut plain, mut answer) = (server.connect(), Vec::new());
    plain.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    let _ = plain.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"HTTP"));

    server.signal("INT");
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn a_pair_that_cannot_work_fails_the_start() {
    let (certificate, key) = (identity().cert.pem(), identity().signing_key.serialize_pem());
    let (certificate, key) = (file(certificate), file(key));
    let (certificate, key) = (text(&certificate), text(&key));
    for (certificate, key, expected) in [
        (certificate, key, "does not belong"),
        (key, key, "no PEM certificate"),
        (certificate, certificate, "no PEM private key"),
        (certificate, "missing.pem", "missing.pem"),
        (certificate, "", "needs both"),
    ] {
        let mut command = penstock(&["serve", "--port", "0", "-m", "missing.gguf"]);
        command.args(["--ssl-cert-file", certificate, "--ssl-key-file", key]);
        assert_mentions(&failure(command), expected);
    }
}
