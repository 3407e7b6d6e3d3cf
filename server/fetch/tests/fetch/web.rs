use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use super::real_server::RealServer;
use super::stub::{Reply, Stub};
use super::{User, bytes_below, contents, sha256};

/// One file, whose tag follows its bytes.
#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    break_after: Option<usize>,
    is_untagged: bool,
    is_down: bool,
}

fn host(file: File) -> (Stub, String, Arc<Mutex<File>>) {
    let file = Arc::new(Mutex::new(file));
    let shared = file.clone();
    let stub = Stub::start(move |request| {
        let file = shared.lock().unwrap();
        let mut reply = Reply::file(&file.bytes, request.start());
        reply.break_after = file.break_after;
        match (file.is_down, file.is_untagged) {
            (true, _) => Reply::new(503, ""),
            (_, true) => reply,
            _ => reply.with("etag", &format!("\"{}\"", sha256(&file.bytes))),
        }
    });
    let url = format!("{}/m.gguf", stub.url);
    (stub, url, file)
}

fn starts(stub: &Stub) -> Vec<usize> {
    stub.requests().iter().filter(|it| !it.is_probe()).map(super::stub::Request::start).collect()
}

/// A proxy that leads every tunnel to `server`, and says what each asked for.
fn tunnel_to(server: String) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (asked, log)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            asked.send(head[0].clone()).unwrap();
            (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let ends = Arc::new([client, TcpStream::connect(&server).unwrap()]);
            for (ends, from) in [(ends.clone(), 0), (ends, 1)] {
                std::thread::spawn(move || {
                    let _ = io::copy(&mut &ends[from], &mut &ends[1 - from]);
                    ends[1 - from].shutdown(std::net::Shutdown::Write)
                });
            }
        }
    });
    (url, log)
}

#[test]
fn a_real_server_behind_a_private_authority_and_a_proxy_gives_every_part() {
    let site = tempfile::tempdir().unwrap();
    let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let write = |name: &str, bytes: &[u8]| {
        fs::write(site.path().join(name), bytes).unwrap();
        site.path().join(name).to_str().unwrap().to_owned()
    };
    let _ = parts.map(|name| write(name, &contents(name)));
    let certificate = write("cert", identity.cert.pem().as_bytes());
    let key = write("key", identity.signing_key.serialize_pem().as_bytes());
    let mut args = vec!["serve", "http", site.path().to_str().unwrap(), "--cert", &certificate];
    args.extend(["--key", &key, "--user", "me", "--pass", "p@ss"]);
    let server = RealServer::start("rclone", &args, "--addr");
    let url = |login: &str, file: &str| format!("https://{login}{}/{file}", server.address);

    let user = User::new();
    user.is_refused(&url("", parts[0]), "give its authority in PENSTOCK_CA_PEM");
    user.with("PENSTOCK_CA_PEM", &certificate).is_refused(&url("", parts[0]), "not a path");
    let user = user.with("PENSTOCK_CA_PEM", &identity.cert.pem());
    user.is_refused(&url("", parts[0]), "401 Unauthorized: access is denied");
    let message = user.is_refused(&url("me:wrong@", parts[0]), "credentials were refused");
    assert!(!message.contains("wrong"), "{message}");
    user.is_refused(&url("me:p%40ss@", "other.gguf"), "other.gguf does not exist");

    let (proxy, tunnels) = tunnel_to(server.address.clone());
    let pinned = user.with("HTTPS_PROXY", &proxy).pull(&url("me:p%40ss@", parts[1]));
    assert!(tunnels.try_recv().unwrap().starts_with(&format!("CONNECT {}", server.address)));
    let path = pinned.path.unwrap();
    assert!(path.ends_with(parts[0]));
    assert_eq!(fs::read(path.with_file_name(parts[1])).unwrap(), contents(parts[1]));
    assert_eq!((pinned.bytes, user.fetcher.progress().total()), (2000, Some(2000)));
    let listed = format!("{}#sha256={}", url("", parts[1]), pinned.sha256);
    assert_eq!(user.fetcher.cached_models().unwrap(), [listed]);
    drop(server);
    assert_eq!(user.fetcher.locate(&pinned.uri).unwrap(), path);
}

#[test]
fn the_proxy_is_that_of_the_scheme_unless_no_proxy_covers_the_host() {
    let (stub, url, _) = host(File { bytes: contents("a"), ..File::default() });
    let (proxy, tunnels) = tunnel_to(stub.address.clone());
    let by_name = url.replace("127.0.0.1", "localhost");
    for (url, variable, exceptions, is_proxied) in [
        (&url, "HTTP_PROXY", "", true),
        (&url, "all_proxy", "", true),
        (&url, "HTTPS_PROXY", "", false),
        (&url, "HTTP_PROXY", "*", false),
        (&url, "HTTP_PROXY", "example.com, 127.0.0.0/8", false),
        (&url, "HTTP_PROXY", "127.0.0.2/31,127.0.0.1:1,", true),
        (&url, "HTTP_PROXY", &stub.address, false),
        (&by_name, "HTTP_PROXY", ".LocalHost", false),
        (&by_name, "HTTP_PROXY", "host", true),
    ] {
        User::new().with(variable, &proxy).with("NO_PROXY", exceptions).pull(url);
        assert_eq!(tunnels.try_iter().count() > 0, is_proxied, "{variable} {exceptions}");
    }
}

#[test]
fn only_a_pull_sees_that_a_file_has_changed_and_a_pin_holds_the_old_bytes_or_none() {
    let (stub, url, file) = host(File { bytes: contents("old"), ..File::default() });
    let user = User::new();
    let old = user.pull(&url);
    assert_eq!(old.uri, format!("{url}#sha256={}", sha256(&contents("old"))));
    assert_eq!(user.pull(&url), old);
    assert_eq!(starts(&stub), [0], "an unchanged file was downloaded again");

    file.lock().unwrap().bytes = contents("new");
    assert_eq!(user.read(&url), contents("old"));
    assert_eq!(user.pull(&old.uri), old);
    assert_eq!(stub.requests().len(), 0, "a cache hit made a request");
    let new = user.pull(&url);
    assert_eq!((user.read(&url), user.read(&old.uri)), (contents("new"), contents("old")));
    User::new().is_refused(&old.uri, "wrong digest");
    assert!(User::new().fetcher.pin(&old.uri).is_err(), "a pin was taken on trust");

    file.lock().unwrap().is_down = true;
    assert_eq!(user.pull(&url), new);
    User::new().must_wait(&url, "503");
    User::new().with("HF_HUB_OFFLINE", "1").must_wait(&url, "is not cached");
}

#[test]
fn pinning_hashes_the_stream_through_breaks_and_keeps_none_of_it() {
    let (stub, url, _) =
        host(File { bytes: contents("a"), break_after: Some(400), ..File::default() });
    let user = User::new();
    let pinned = user.fetcher.pin(&url).unwrap();
    assert_eq!((pinned.sha256, pinned.bytes, pinned.path), (sha256(&contents("a")), 1000, None));
    assert_eq!((starts(&stub), bytes_below(user.home.path())), (vec![0, 400, 800], 0));
}

#[test]
fn a_cut_download_resumes_and_a_cut_cache_is_mended() {
    let (stub, url, _) =
        host(File { bytes: contents("a"), break_after: Some(400), ..File::default() });
    let user = User::new();
    let path = user.pull(&url).path.unwrap();
    assert_eq!((fs::read(&path).unwrap(), starts(&stub)), (contents("a"), vec![0, 400, 800]));
    fs::write(path, "cut").unwrap();
    assert_eq!(user.read(&url), contents("a"));
}

#[test]
fn halves_of_two_files_are_never_joined() {
    let (stub, url, _) = host(File {
        bytes: contents("a"),
        break_after: Some(400),
        is_untagged: true,
        is_down: false,
    });
    User::new().must_wait(&url, "broke off");
    assert!(starts(&stub).iter().all(|&start| start == 0));

    let changes = Stub::start(|request| {
        let name = if request.start() == 0 { "old" } else { "new" };
        let mut reply = Reply::file(&contents(name), request.start()).with("etag", name);
        reply.break_after = Some(600);
        reply
    });
    let user = User::new();
    user.must_wait(&format!("{}/m.gguf", changes.url), "m.gguf ");
    assert_eq!(user.fetcher.cached_models().unwrap(), [""; 0]);
}

#[test]
fn replicas_that_share_a_cache_download_once() {
    let (stub, url, _) = host(File { bytes: contents("a"), ..File::default() });
    let user = User::new();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(user.read(&url), contents("a")));
        }
    });
    assert_eq!(starts(&stub), [0]);
}

#[test]
fn a_token_and_a_signature_stay_where_they_belong() {
    let (storage, target, _) = host(File { bytes: contents("a"), ..File::default() });
    let front = Stub::start(move |request| match request.header("authorization") {
        Some("Bearer right") => Reply::new(307, "").with("location", &target),
        _ => Reply::new(403, ""),
    });
    let (user, url) = (User::new(), format!("{}/..%2F..%2Fx.gguf?signature=secret", front.url));
    assert!(!user.is_refused(&url, "PENSTOCK_HTTPS_TOKEN").contains("secret"));
    let pinned = user.with("PENSTOCK_HTTPS_TOKEN", "right\n").pull(&url);
    assert!(pinned.uri.starts_with(&url) && pinned.path.unwrap().ends_with("model.gguf"));
    assert!(storage.requests().iter().all(|request| request.header("authorization").is_none()));
    assert!(!user.fetcher.cached_models().unwrap().concat().contains("secret"));
}

#[test]
fn what_is_no_model_is_refused() {
    let stub = Stub::start(|request| match &*request.path {
        "/loop" => Reply::new(302, "").with("location", "/loop"),
        "/ftp" => Reply::new(302, "").with("location", "ftp://127.0.0.1/m.gguf"),
        _ => Reply::new(200, "<html>").with("content-type", "text/html; charset=utf-8"),
    });
    for (path, cause) in [
        ("/blob/m.gguf", "is a web page"),
        ("/loop", "redirects in a loop"),
        ("/ftp", "which is not HTTPS"),
        ("/models/", "names no file"),
        ("/m.gguf#sha265=00", "only #sha256="),
    ] {
        User::new().is_refused(&format!("{}{path}", stub.url), cause);
    }
    User::new().is_refused("gs://bucket/m.gguf", "the scheme gs:// is not supported");
}

#[test]
fn a_wait_that_the_server_asks_for_is_kept_unless_it_is_very_long() {
    let refusing = |status, name: &'static str, value: &'static str| {
        let mut count = 0;
        let stub = Stub::start(move |request| {
            count += 1;
            let file = Reply::file(&contents("a"), request.start());
            if count % 3 == 0 { file } else { Reply::new(status, "").with(name, value) }
        });
        format!("{}/m.gguf", stub.url)
    };
    for url in [
        refusing(429, "retry-after", "0"),
        refusing(503, "retry-after", "0"),
        refusing(429, "ratelimit", r#""resolvers";r=0;t=0"#),
    ] {
        assert_eq!(User::new().read(&url), contents("a"));
    }
    User::new().must_wait(&refusing(429, "retry-after", "21600"), "429");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_worth_another_try_which_keeps_what_was_fetched() {
    let (stub, url, _) = host(File { bytes: contents("a"), ..File::default() });
    let user = User::new();
    let draft = user.home.path().join("penstock/v1/locks/record.draft");
    fs::create_dir_all(draft.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("/dev/full", &draft).unwrap();
    user.must_wait(&url, "make room");

    fs::remove_file(draft).unwrap();
    stub.requests();
    assert_eq!(user.read(&url), contents("a"));
    assert!(stub.requests().iter().all(super::stub::Request::is_probe));
}

#[test]
fn a_server_that_stumbles_is_asked_again_even_if_it_names_no_wait() {
    let mut statuses = [503, 500].into_iter();
    let stub = Stub::start(move |request| match statuses.next() {
        Some(status) => Reply::new(status, ""),
        None => Reply::file(&contents("a"), request.start()),
    });
    assert_eq!(User::new().read(&format!("{}/m.gguf", stub.url)), contents("a"));
}

#[test]
fn a_file_that_is_too_long_for_one_answer_is_asked_for_in_parts() {
    const SIZE: u64 = 60_000_000_000;
    let stub = Stub::start(|request| {
        let range = request.header("range").and_then(|it| it.strip_prefix("bytes="));
        let ends = range.and_then(|range| range.split_once('-'));
        let ends = ends.and_then(|(start, last)| start.parse().ok().zip(last.parse::<u64>().ok()));
        match ends {
            Some((start @ ..2000, last)) if last - start < 50_000_000_000 => {
                let range = format!("bytes {start}-{}/{SIZE}", start + 999);
                Reply::new(206, contents("a")).with("content-range", &range).with("etag", "a")
            }
            Some(_) => Reply::new(410, ""),
            None => Reply::new(400, ""),
        }
    });
    let user = User::new();
    user.is_refused(&format!("{}/m.gguf", stub.url), "410");
    assert_eq!(user.fetcher.progress().done(), 2000);
}
