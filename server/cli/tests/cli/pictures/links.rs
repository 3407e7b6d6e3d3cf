//! Pictures by URL. Every address here is that of a [`Host`].

use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::{Arc, mpsc};

use serde_json::json;

use super::host::{Host, redirect, response};
use super::{Api, command, model, numbers, refusal, serve, square};
use crate::support::replies::CHAT;
use crate::support::{Server, assert_mentions, file, holds_soon, text};

fn gallery() -> Host {
    Host::start(|path| match path.split_once("?to=") {
        Some((_, target)) => redirect(target),
        None if path == "/loop" => redirect(path),
        None if path == "/denied" => response(403, b"secret"),
        None if path == "/text" => response(200, b"secret"),
        None if path == "/damaged" => {
            response(200, b"\x89PNG\r\n\x1a\n\0\0\0\0secret secret secret")
        }
        None if path == "/cut" => response(200, &square(1))[..200].to_vec(),
        None if path == "/claims" => {
            b"HTTP/1.1 200 X\r\nContent-Length: 99999999999\r\n\r\n".into()
        }
        None if path == "/long" => [&b"HTTP/1.0 200 X\r\n\r\n"[..], &vec![0; 33 << 20]].concat(),
        None => response(200, &square(1)),
    })
}

#[track_caller]
fn refused(server: &Server, url: &str) -> String {
    let message = server.post(CHAT, &Api::Chat.user(&[Api::Chat.link(url)])).refusal();
    assert_mentions(&message, "'messages[0].content[0]': the picture");
    assert!(!message.contains("secr"), "{message}");
    message
}

#[track_caller]
fn assert_shows_the_square(server: &Server, url: &str) {
    let linked = numbers(server, &Api::Chat.user(&[Api::Chat.link(url)]));
    assert_eq!(linked, numbers(server, &Api::Chat.about(&[square(1)])), "{url}");
}

#[test]
fn by_default_nothing_is_fetched_or_read_and_a_tools_link_is_only_mentioned() {
    let (server, host, picture) = (serve(&[]), gallery(), file(square(1)));
    assert_mentions(&refused(&server, &host.url("/")), "base64 data, or start the server with its");
    assert_mentions(&refused(&server, &format!("file://{}", text(&picture))), "--media-path");
    for api in Api::ALL {
        let link = api.link(&host.url("/"));
        assert_mentions(&refusal(&server.post(api.path(), &api.user(&[link]))), "--media-hosts");
    }
    let (link, picture) = (Api::Chat.link(&host.url("/")), Api::Chat.picture(&square(1)));
    let said = |text| json!({"type": "text", "text": text});
    let body = Api::Chat.result(&[said("one"), link, said("two"), picture, said("three")]);
    let tokens = server.post("/tokenize", &body).json();
    let shown = server.post("/detokenize", &tokens).json()["content"].take();
    assert_mentions(shown.as_str().unwrap(), "one[A picture is missing here. It is a URL, and");
    assert_mentions(shown.as_str().unwrap(), "--media-hosts.]two<fake_token_around_image>");
    for api in Api::ALL {
        api.ask(&server, &api.result(&[api.link(&host.url("/"))]));
    }
    assert_eq!(host.heads(), [""; 0]);
}

#[test]
fn only_a_listed_host_is_asked_however_the_url_is_spelled_or_redirected() {
    let (listed, other, model) = (gallery(), gallery(), model());
    let mut command = command(&model, &["--media-hosts", &listed.name]);
    command.env("http_proxy", other.url("")).env("ALL_PROXY", other.url(""));
    let (server, [ours, theirs]) = (Server::start(command), [&listed.name, &other.name]);
    for url in [listed.url("/a#b"), format!("HTTP://{ours}"), listed.url("/?to=/b")] {
        assert_shows_the_square(&server, &url);
    }
    let by_name = ours.replace("127.0.0.1", "localhost");
    for (url, problem) in [
        (other.url("/"), format!("add {theirs} to --media-hosts")),
        (format!("http://{by_name}/"), format!("add {by_name} to")),
        (format!("http://{theirs}\\@{ours}/"), format!("add {theirs} to")),
        (format!("http://{theirs}#@{ours}/"), format!("add {theirs} to")),
        (format!("http://{ours}@{theirs}/"), "user name".into()),
        (format!("http://me:secret@{ours}/"), "user name".into()),
        (format!("ftp://{ours}/"), "valid http://".into()),
        (listed.url(&format!("/?to=http://{theirs}/secret")), "redirected to a host".into()),
        (listed.url(&format!("/?to=/?to=//{theirs}/")), "redirected to a host".into()),
        (listed.url("/?to=file://secret"), "redirected to a host".into()),
        (listed.url("/loop"), "too many times".into()),
        (listed.url("/denied"), "status 403".into()),
        (listed.url("/text"), "is not a PNG".into()),
        (listed.url("/damaged"), "is a broken PNG file".into()),
        (listed.url("/cut"), "broke off".into()),
        (listed.url("/claims"), "more than 32 MiB".into()),
        (listed.url("/long"), "more than 32 MiB".into()),
    ] {
        assert_mentions(&refused(&server, &url), &problem);
    }
    assert_eq!(other.heads(), [""; 0]);
    for head in listed.heads() {
        let mut names: Vec<_> =
            head.lines().filter_map(|it| Some(it.split_once(": ")?.0)).collect();
        names.sort_unstable();
        assert_eq!(names, ["accept", "host", "user-agent"]);
    }
}

#[test]
fn a_host_that_keeps_silent_holds_up_no_other_request() {
    let (release, released) = mpsc::channel::<()>();
    let host = Host::start(move |_| {
        let _ = released.recv();
        response(200, &square(1))
    });
    let server = serve(&["--media-hosts", &host.name]);
    let _waiting = server.begin(CHAT, &Api::Chat.user(&[Api::Chat.link(&host.url("/"))]));
    assert!(holds_soon(|| !host.heads().is_empty()));
    Api::Chat.ask(&server, &Api::Chat.about(&[square(2)]));
    drop(release);
}

#[test]
fn https_needs_a_trusted_certificate_and_stays_encrypted() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "ring is the one provider in the build")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let (plain, model, root) = (gallery(), model(), file(identity.cert.pem()));
    let down = plain.url("/");
    let answer = move |path: &str| match path {
        "/down" => redirect(&down),
        _ => response(200, &square(1)),
    };
    let host = Host::start_with(Some(Arc::new(tls)), answer);
    let hosts = format!("{},{}", host.name, plain.name);
    let (url, args) = (format!("https://{}/", host.name), ["--media-hosts", &hosts]);
    assert_mentions(&refused(&serve(&args), &url), "certificate is not trusted");

    let mut trusting = command(&model, &args);
    trusting.env("SSL_CERT_FILE", root.path());
    let server = Server::start(trusting);
    assert_shows_the_square(&server, &url);
    assert_mentions(&refused(&server, &format!("{url}down")), "from HTTPS to HTTP");
    assert_eq!(plain.heads(), [""; 0]);
}

#[test]
fn a_file_is_read_only_inside_the_media_folder_and_what_is_outside_cannot_be_told() {
    let root = tempfile::tempdir().unwrap();
    let (outside, folder) = (root.path().join("media.png"), root.path().join("media"));
    std::fs::create_dir_all(folder.join("my cats")).unwrap();
    for path in [&outside, &folder.join("my cats/a.png")] {
        std::fs::write(path, square(1)).unwrap();
    }
    symlink("my cats/a.png", folder.join("near.png")).unwrap();
    symlink(&outside, folder.join("far.png")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    assert!(Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success());
    let server = serve(&["--media-path", text(&folder)]);
    for path in ["my cats/a.png", "near.png"] {
        assert_shows_the_square(&server, &format!("file://{path}"));
    }
    let missing = refused(&server, "file://missing.png");
    assert_mentions(&missing, "is not a file in --media-path");
    let inside = folder.join("near.png");
    let relative =
        "../media.png ../media/near.png %2e%2e/media.png far.png up/media.png up/no pipe .";
    for path in relative.split(' ').chain([text(&outside), text(&inside), "", "near.png\0"]) {
        assert_eq!(refused(&server, &format!("file://{path}")), missing, "{path}");
    }
}
