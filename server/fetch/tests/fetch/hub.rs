use std::fs;
use std::path::PathBuf;

use penstock_model::{Error, Model};

use super::mock_hub::{COMMIT, MockHub};
use super::{User, contents, sha256, write_folder};

const REPO: &str = "hf://owner/repo";

struct World {
    mock: MockHub,
    user: User,
}

impl World {
    fn with_files(names: &[&str]) -> Self {
        let mock = MockHub::start(names.iter().map(|&name| (name, contents(name))));
        Self { user: User::new().with("HF_ENDPOINT", &mock.stub.url), mock }
    }

    /// A sharded model, among files that we have no use for.
    fn with_folder() -> Self {
        let world = Self::with_files(&["README.md", "other.safetensors"]);
        let folder = tempfile::tempdir().unwrap();
        for name in write_folder(folder.path()) {
            let bytes = fs::read(folder.path().join(&name)).unwrap();
            world.mock.state().files.insert(name, bytes);
        }
        world
    }

    fn fetch(&self, uri: &str) -> Result<PathBuf, Error> {
        self.user.fetcher.locate(uri)
    }

    fn repo_cache(&self) -> PathBuf {
        self.user.home.path().join("hub/models--owner--repo")
    }

    #[track_caller]
    fn assert_fails(&self, uri: &str, cause: &str) {
        let message = self.fetch(uri).unwrap_err().to_string();
        assert!(message.starts_with(uri) && message.contains(cause), "{message}");
    }
}

#[test]
fn a_quantization_picks_its_file() {
    let files = ["m-BF16.gguf", "m.f16.gguf", "mmproj-F16.gguf", "a-Q4_0.gguf", "b-Q4_0.gguf"];
    let world = World::with_files(&files);
    assert!(world.fetch("hf://owner/repo:F16").unwrap().ends_with("m.f16.gguf"));
    world.assert_fails("hf://owner/repo:Q8_0", "m-BF16.gguf");
    world.assert_fails("hf://owner/repo:Q4_0", "b-Q4_0.gguf");
    let world = World::with_files(&["m-Q2_K.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    assert!(world.fetch(REPO).unwrap().ends_with("m-Q4_K_M.gguf"));
}

#[test]
fn a_folder_is_fetched_into_the_standard_layout_with_only_the_files_that_we_read() {
    let world = World::with_folder();
    let path = world.fetch(REPO).unwrap();
    assert_eq!(path, world.repo_cache().join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(world.repo_cache().join("refs/main")).unwrap(), COMMIT);
    assert!(fs::read_link(path.join("config.json")).unwrap().starts_with("../../blobs"));
    Model::open(&path).unwrap();
    let state = world.mock.state();
    let fetched = |name: &&String| state.downloads.iter().any(|(file, _)| file == *name);
    let left: Vec<_> = state.files.keys().filter(|name| !fetched(name)).collect();
    assert_eq!(left, ["README.md", "other.safetensors"]);
}

#[test]
fn a_cache_hit_makes_no_request() {
    for (world, uri) in [
        (World::with_folder(), REPO),
        (World::with_folder(), &format!("{REPO}@{COMMIT}")),
        (World::with_files(&["only.gguf"]), REPO),
        (World::with_files(&["a.gguf", "q/b c.gguf"]), "hf://owner/repo@pr%2F1/q/b c.gguf"),
    ] {
        let path = world.fetch(uri).unwrap();
        assert!(path.exists());
        world.mock.stub.requests();
        assert_eq!(world.fetch(uri).unwrap(), path);
        assert_eq!(world.mock.stub.requests().len(), 0, "{uri}");
    }
}

#[test]
fn a_snapshot_that_lost_a_file_is_completed() {
    let world = World::with_folder();
    let lost = world.fetch(REPO).unwrap().join("tokenizer_config.json");
    fs::remove_file(fs::canonicalize(&lost).unwrap()).unwrap();
    world.fetch(REPO).unwrap();
    assert!(lost.is_file());
}

#[test]
fn a_cache_that_another_client_filled_serves_while_the_hub_is_down() {
    let world = World::with_folder();
    let path = world.fetch(REPO).unwrap();
    fs::remove_dir_all(world.repo_cache().join("listings")).unwrap();
    world.mock.state().failure = Some(503);
    assert_eq!(world.fetch(REPO).unwrap(), path);
}

#[test]
fn several_gguf_files_are_listed_even_when_one_is_cached() {
    let world = World::with_files(&["a.gguf", "b.gguf"]);
    let path = world.fetch("hf://owner/repo/b.gguf").unwrap();
    assert_eq!(fs::read(path).unwrap(), contents("b.gguf"));
    world.assert_fails(REPO, "add one of these files to the URI: a.gguf, b.gguf");
    world.assert_fails("hf://owner/repo/c.gguf", "has no c.gguf, only a.gguf, b.gguf");
    fs::remove_dir_all(world.repo_cache().join("listings")).unwrap();
    world.mock.state().failure = Some(503);
    world.assert_fails(REPO, "try again later");
    World::with_files(&["pytorch_model.bin"]).assert_fails(REPO, "neither a GGUF file");
}

#[test]
fn simultaneous_fetches_download_each_file_once() {
    let world = World::with_folder();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| Model::open(world.fetch(REPO).unwrap()).unwrap());
        }
    });
    assert_eq!(world.mock.state().downloads.len(), 7);
}

#[test]
fn a_download_that_breaks_off_resumes() {
    let world = World::with_files(&["a.gguf"]);
    world.mock.state().break_after = Some(400);
    assert_eq!(fs::read(world.fetch(REPO).unwrap()).unwrap(), contents("a.gguf"));
    let starts: Vec<_> = world.mock.state().downloads.iter().map(|&(_, start)| start).collect();
    assert_eq!(starts, [0, 400, 800]);
}

#[test]
fn a_broken_or_corrupt_download_never_counts_as_cached() {
    let world = World::with_files(&["a.gguf"]);
    world.mock.state().ignores_ranges = true;
    world.mock.state().break_after = Some(400);
    world.assert_fails(REPO, "a.gguf broke off");
    world.mock.state().break_after = None;
    world.mock.state().corrupts = true;
    world.assert_fails(REPO, "wrong digest");
    world.mock.state().corrupts = false;
    assert_eq!(fs::read(world.fetch(REPO).unwrap()).unwrap(), contents("a.gguf"));
}

#[test]
fn a_small_file_is_checked_against_its_git_hash() {
    let world = World::with_files(&["a.gguf"]);
    world.mock.state().files.insert("a.gguf".into(), b"hello\n".into());
    // From `echo hello | git hash-object --stdin`.
    world.mock.state().tag = Some("ce013625030ba8dba906f756967f9e9ca394464a");
    world.mock.state().corrupts = true;
    world.user.is_refused(REPO, "wrong digest");
    world.mock.state().corrupts = false;
    assert_eq!(world.user.pull(REPO).sha256, sha256(b"hello\n"));
}

#[test]
fn a_damaged_leftover_is_fetched_afresh() {
    let world = World::with_files(&["a.gguf"]);
    let blobs = world.repo_cache().join("blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::write(blobs.join(sha256(&contents("a.gguf")) + ".incomplete"), [0; 300]).unwrap();
    assert_eq!(world.user.read(REPO), contents("a.gguf"));
    assert_eq!(world.mock.state().downloads, [("a.gguf".into(), 300), ("a.gguf".into(), 0)]);
}

#[test]
fn a_pull_follows_a_branch_and_its_pin_does_not() {
    let world = World::with_files(&["m-Q8_0.gguf"]);
    let old = world.user.pull("hf://owner/repo:Q8_0");
    assert_eq!(old.uri, format!("{REPO}@{COMMIT}/m-Q8_0.gguf"));
    assert_eq!((&old.sha256, old.bytes), (&sha256(&contents("m-Q8_0.gguf")), 1000));
    world.mock.state().moved_to = Some("1111111111111111111111111111111111111111");
    world.mock.state().files.insert("m-Q8_0.gguf".into(), contents("new"));
    let new = world.user.pull(REPO);
    assert!(new.uri.contains("@1111") && new.sha256 == sha256(&contents("new")), "{new:?}");

    world.mock.stub.requests();
    assert_eq!(world.user.pull(&old.uri), old);
    assert_eq!(world.mock.stub.requests().len(), 0);
    world.mock.state().failure = Some(503);
    assert_eq!(world.user.pull(REPO), new);
    world.user.is_refused(&format!("{REPO}#sha256={}", old.sha256), "not the pinned one");
}

#[test]
fn a_pin_alone_downloads_no_weights_and_agrees_with_a_pull() {
    let world = World::with_folder();
    let stated = world.user.fetcher.pin(REPO).unwrap();
    assert_eq!(world.mock.state().downloads, [("model.safetensors.index.json".into(), 0)]);
    assert_eq!((&stated.uri, &stated.path), (&format!("{REPO}@{COMMIT}"), &None));
    let pulled = world.user.pull(&stated.uri);
    assert_eq!((&pulled.sha256, pulled.bytes), (&stated.sha256, stated.bytes));
    assert_eq!(world.user.pull(pulled.path.unwrap().to_str().unwrap()).sha256, stated.sha256);
}

#[test]
fn a_split_file_is_fetched_whole_however_it_is_named() {
    let parts = ["q/m-Q8_0-00001-of-00002.gguf", "q/m-Q8_0-00002-of-00002.gguf"];
    for uri in [REPO.to_owned(), format!("{REPO}:q8_0"), format!("{REPO}/{}", parts[1])] {
        let world = World::with_files(&[parts[0], parts[1], "mmproj-Q8_0.gguf"]);
        let first = world.fetch(&uri).unwrap();
        let second = world.repo_cache().join("snapshots").join(COMMIT).join(parts[1]);
        assert!(first.ends_with(parts[0]) && second.is_file(), "{uri}");
        assert_eq!(world.user.fetcher.cached_models().unwrap(), [format!("{REPO}/{}", parts[0])]);
        fs::remove_file(&second).unwrap();
        assert!(world.fetch(&uri).is_ok() && second.is_file(), "{uri}");
    }
    World::with_files(&parts[..1]).assert_fails(REPO, "lacks the part");
}

#[test]
fn a_name_from_the_hub_cannot_leave_its_folder() {
    let world = World::with_files(&["../../../../out.gguf", "/tmp/out.gguf"]);
    world.assert_fails(REPO, "neither a GGUF file");
    let world = World::with_files(&["a.gguf"]);
    world.mock.state().tag = Some("../out");
    world.assert_fails(REPO, "did not answer with the hash of a.gguf");
    world.mock.state().moved_to = Some("..");
    world.assert_fails(REPO, "did not answer with the revision's list");
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_the_host_that_it_redirects_to() {
    let world = World::with_files(&["a.gguf"]);
    world.mock.state().required_token = Some("right");
    world.user.is_refused(REPO, "is private; check its name, or set HF_TOKEN");
    world.user.with("HF_TOKEN", "right\n").pull(REPO);
    assert!(!world.mock.state().storage_saw_token);
}

#[test]
fn a_bad_token_is_told_from_a_licence_that_was_not_accepted() {
    let World { mock, user } = World::with_files(&["a.gguf"]);
    mock.state().required_token = Some("right");
    mock.state().is_gated = true;
    let licence = format!("accept the model's licence at {}/owner/repo", mock.stub.url);
    user.is_refused(REPO, &format!("it is gated; {licence}, and set HF_TOKEN"));
    let message = user.with("HF_TOKEN", "wrong").is_refused(REPO, "the token was refused");
    assert!(!message.contains("licence") && !message.contains("wrong"), "{message}");
    user.with("HF_TOKEN", "right")
        .is_refused(REPO, &format!("is valid, but its owner must {licence}"));
    mock.state().failure = Some(403);
    user.with("HF_TOKEN", "right").is_refused(REPO, "the token lacks permission");
}

#[test]
fn each_refusal_says_what_to_do() {
    let World { mock, user } = World::with_files(&["a.gguf"]);
    user.is_refused("hf://owner/other", "404 Not Found: the repository or its revision");
    user.is_refused("hf://owner/repo@v9", "404 Not Found");
    user.with("HF_ENDPOINT", "mirror.example").is_refused(REPO, "HF_ENDPOINT must be a URL");
    let not_a_folder = user.home.path().join("file");
    fs::write(&not_a_folder, "").unwrap();
    let homeless = user.with("HF_HOME", not_a_folder.to_str().unwrap());
    homeless.is_refused(REPO, "set HF_HOME to a writable folder");
    mock.state().failure = Some(503);
    user.must_wait(REPO, "later");
    mock.state().failure = Some(200);
    user.is_refused(REPO, "check HF_ENDPOINT");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let user = user.with("HF_ENDPOINT", &format!("http://{}", listener.local_addr().unwrap()));
    let hangs_up = std::thread::spawn(move || drop(listener.accept()));
    user.must_wait(REPO, "cannot reach http://127.0.0.1");
    hangs_up.join().unwrap();
}

#[test]
fn a_bad_uri_is_refused_before_any_request() {
    let world = World::with_files(&["a.gguf"]);
    for (uri, cause) in [
        ("hf://repo", "is not of the form"),
        ("hf://../repo", "is not of the form"),
        ("hf://owner/repo?x", "is not of the form"),
        ("hf://owner/repo@", "is not of the form"),
        ("hf://owner/repo@..%2F..", "is not of the form"),
        ("hf://owner/repo/../a.gguf", "only a .gguf file"),
        ("hf://owner/repo/config.json", "only a .gguf file"),
    ] {
        world.assert_fails(uri, cause);
    }
    assert_eq!(world.mock.stub.requests().len(), 0);
    assert_eq!(world.fetch("models/a.gguf").unwrap(), PathBuf::from("models/a.gguf"));
}

#[test]
fn a_stored_token_is_found_and_read_as_an_editor_saves_it() {
    let World { mock, user } = World::with_files(&["a.gguf"]);
    mock.state().required_token = Some("right");
    let home = user.home.path();
    fs::write(home.join("token"), "\u{feff}right\r\n").unwrap();
    user.pull(REPO);

    fs::rename(home.join("token"), home.join("moved")).unwrap();
    user.is_refused(REPO, "set HF_TOKEN");
    user.with("HOME", home.to_str().unwrap()).with("HF_TOKEN_PATH", "~/moved").pull(REPO);
    user.with("HF_TOKEN", "\u{feff}right\r\n").pull(REPO);
}

/// The names of the files that a fetch brings, besides the tiny model's own.
fn extras_fetched(world: &World, files: &[&str]) -> Vec<String> {
    world.mock.state().files.extend(files.iter().map(|&name| (name.into(), b"{}".to_vec())));
    let path = world.fetch(REPO).unwrap();
    files.iter().filter(|name| path.join(name).exists()).map(|&name| name.into()).collect()
}

#[test]
fn a_folder_comes_with_every_file_that_declares_something_and_serves_offline_without_the_rarer() {
    let world = World::with_folder();
    let declaring = [
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
        "chat_template.json",
        "processor_config.json",
        "additional_chat_templates/default.jinja",
        "special_tokens_map.json",
        "added_tokens.json",
    ];
    assert_eq!(extras_fetched(&world, &[&declaring[..], &["vocab.txt"]].concat()), declaring);

    let (path, offline) = (world.fetch(REPO).unwrap(), world.user.with("HF_HUB_OFFLINE", "1"));
    for name in declaring {
        fs::remove_file(path.join(name)).unwrap();
    }
    assert_eq!(offline.fetcher.locate(REPO).unwrap(), path);
    fs::remove_file(path.join("tokenizer_config.json")).unwrap();
    offline.fetcher.locate(REPO).unwrap_err();
}

#[test]
fn older_tokenizer_files_come_only_where_no_newer_file_replaces_them() {
    let world = World::with_folder();
    let config = br#"{"added_tokens_decoder": {}}"#.to_vec();
    world.mock.state().files.insert("tokenizer_config.json".into(), config);
    world.mock.state().files.remove("tokenizer.json");
    let files = ["vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json"];
    assert_eq!(extras_fetched(&world, &files), files[..2]);
}
