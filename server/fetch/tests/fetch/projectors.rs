//! The projector that lies beside a model on a hub.

use std::fs;

use super::mock_hub::{COMMIT, MockHub};
use super::{User, contents, write_folder};

fn hub(files: &str) -> (MockHub, User) {
    let hub = MockHub::start(files.split(' ').map(|name| (name, contents(name))));
    let user = User::new().with("HF_ENDPOINT", &hub.stub.url);
    (hub, user)
}

fn at_commit(file: &str) -> String {
    format!("hf://owner/repo@{COMMIT}/{file}")
}

#[test]
fn the_projector_is_the_nearest_in_folder_then_in_name_and_then_in_bits() {
    let by_bits = "mmproj-F32.gguf mmproj-m-f16.gguf mmproj-m-Q8_0.gguf";
    for (model, others, expected) in [
        ("m-Q4_K_M.gguf", by_bits, Some("mmproj-m-Q8_0.gguf")),
        ("m-BF16.gguf", by_bits, Some("mmproj-m-f16.gguf")),
        ("m.gguf", by_bits, Some("mmproj-m-f16.gguf")),
        (
            "m-4B-Q8_0.gguf",
            "mmproj-m-2B-Q8_0.gguf m-4B.mmproj-f16.gguf",
            Some("m-4B.mmproj-f16.gguf"),
        ),
        ("b/m.gguf", "a/mmproj.gguf b/mmproj-F32.gguf mmproj.gguf", Some("b/mmproj-F32.gguf")),
        ("c/m.gguf", "a/mmproj.gguf mmproj-F32.gguf", Some("mmproj-F32.gguf")),
        ("m.gguf", "mmproj.txt other.gguf", None),
        ("mmproj-F32.gguf", by_bits, None),
    ] {
        let (_hub, user) = hub(&format!("{model} {others}"));
        let found = user.fetcher.projector_of(&at_commit(model)).unwrap();
        assert_eq!(found, expected.map(at_commit), "{model}");
    }
}

#[test]
fn a_cached_models_projector_is_that_of_its_commit_and_takes_no_request_to_name() {
    let (hub, user) = hub("m.gguf mmproj.gguf");
    let model = user.fetcher.open("hf://owner/repo").unwrap().uri;
    hub.state().moved_to = Some("fedcba9876543210fedcba9876543210fedcba98");
    let offline = user.with("HF_HUB_OFFLINE", "1");
    assert_eq!(offline.fetcher.projector_of(&model).unwrap(), Some(at_commit("mmproj.gguf")));

    // Another client's cache has no list of files. Then only a projector that is there is proof.
    fs::remove_dir_all(user.home.path().join("hub/models--owner--repo/listings")).unwrap();
    assert!(offline.fetcher.projector_of(&model).unwrap_err().is_transient());
    let path = user.fetcher.locate(&model).unwrap();
    fs::write(path.with_file_name("mmproj-own.gguf"), "").unwrap();
    assert_eq!(offline.fetcher.projector_of(&model).unwrap(), Some(at_commit("mmproj-own.gguf")));
    assert_eq!(user.fetcher.cached_models().unwrap(), ["hf://owner/repo/m.gguf"]);
}

#[test]
fn a_repository_that_is_given_as_a_projector_stands_for_one() {
    let (_hub, user) = hub("m-F16.gguf mmproj-BF16.gguf mmproj-F16.gguf mmproj-Q8_0.gguf");
    let pin = |tag| user.fetcher.clone().for_projector().pin(&format!("hf://owner/repo{tag}"));
    for (tag, file) in [("", "BF16"), (":f16", "F16"), (":Q8_0", "Q8_0")] {
        assert_eq!(pin(tag).unwrap().uri, at_commit(&format!("mmproj-{file}.gguf")));
    }
    assert!(pin(":Q4_0").unwrap_err().to_string().contains("has no such projector"));
}

#[test]
fn a_folder_gains_its_processors_settings_and_opens_without_them_as_it_was_cached_and_pinned() {
    const SETTINGS: &str = "preprocessor_config.json";
    let (hub, user) = hub("processor_config.json");
    let folder = tempfile::tempdir().unwrap();
    for name in write_folder(folder.path()) {
        hub.state().files.insert(name.clone(), fs::read(folder.path().join(name)).unwrap());
    }
    let earlier = user.pull("hf://owner/repo").sha256;
    hub.state().files.insert(SETTINGS.into(), b"{}".into());
    let user = User::new().with("HF_ENDPOINT", &hub.stub.url);
    let whole = user.pull("hf://owner/repo");
    assert_ne!(whole.sha256, earlier);
    let (path, pinned) = (whole.path.unwrap(), format!("{}#sha256={earlier}", whole.uri));
    assert_eq!(user.fetcher.locate(&pinned).unwrap(), path);

    fs::remove_file(path.join(SETTINGS)).unwrap();
    assert_eq!(user.with("HF_HUB_OFFLINE", "1").fetcher.locate(&pinned).unwrap(), path);
    hub.state().required_token = Some("gone");
    assert_eq!(user.fetcher.locate(&pinned).unwrap(), path);
    hub.state().required_token = None;
    assert!(user.fetcher.locate(&pinned).unwrap().join(SETTINGS).is_file());
}
