use std::fs;
use std::sync::{Arc, Mutex};

use penstock_fetch::docker_hub_uri;
use penstock_model::Model;
use serde_json::{Value, json};

use super::real_server::{RealServer, tool};
use super::stub::{Reply, Request, Stub};
use super::{User, contents, sha256, write_folder};

const DOCKER_GGUF: &str = "application/vnd.docker.ai.gguf.v3";
/// `me:secret`.
const LOGIN: &str = "bWU6c2VjcmV0";

/// A layer whose bytes are the contents of `seed`.
fn layer(media_type: &str, seed: &str, title: Option<&str>) -> Value {
    let annotations = title.map_or(json!({}), |it| json!({"org.opencontainers.image.title": it}));
    let digest = format!("sha256:{}", sha256(&contents(seed)));
    json!({"mediaType": media_type, "digest": digest, "size": 1000, "annotations": annotations})
}

fn artifact(request: &Request, layers: &[Value]) -> Reply {
    let blob = ["a", "b"].map(contents).into_iter().find(|it| request.path.ends_with(&sha256(it)));
    match blob {
        Some(bytes) => Reply::file(&bytes, request.start()),
        None if request.path.contains("/blobs/") => Reply::new(200, contents("other bytes")),
        None => Reply::new(200, json!({"layers": layers}).to_string()),
    }
}

#[test]
fn what_oras_pushed_to_a_real_registry_is_pinned_by_its_manifest() {
    let registry = RealServer::start("crane", &["registry", "serve"], "--address");
    let (work, name) = (tempfile::tempdir().unwrap(), format!("{}/team/tiny:v1", registry.address));
    let push = |files: &[String]| {
        let mut oras = tool("oras");
        oras.args(["push", "--plain-http", "--format=json", &name]).args(files).current_dir(&work);
        let output = oras.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let pushed: Value = serde_json::from_slice(&output.stdout).unwrap();
        format!("oci://{}", pushed["reference"].as_str().unwrap()).replace('@', ":v1@")
    };
    let first = push(&write_folder(work.path()));
    let (user, tag) = (User::new(), format!("oci://{name}"));
    let stated = user.fetcher.pin(&tag).unwrap();
    assert_eq!((&stated.uri, &stated.path), (&first, &None));
    let folder = user.pull(&tag);
    assert_eq!((&folder.uri, &folder.sha256, folder.bytes), (&first, &stated.sha256, stated.bytes));
    Model::open(folder.path.as_ref().unwrap()).unwrap();

    fs::write(work.path().join("a.gguf"), contents("a")).unwrap();
    let second = push(&["a.gguf".into()]);
    assert_eq!(user.pull(&tag).uri, second);
    assert_eq!(User::new().pull(&first).sha256, folder.sha256);
    user.is_refused(&tag.replace(":v1", ":v2"), "team/tiny has no v2");
    drop(registry);
    assert_eq!(user.fetcher.locate(&first).ok(), folder.path);
    assert_eq!(user.read(&tag), contents("a"));
}

#[test]
fn a_login_buys_a_token_which_is_renewed_when_it_expires() {
    let mut issued = 0;
    let mirror = Stub::start(move |request| {
        let authorization = request.header("authorization").unwrap_or_default();
        if request.path == "/token?service=hub&scope=repository%3Aai%2Ftiny%3Apull" {
            issued += 1;
            return match authorization.strip_prefix("Basic ") {
                Some(LOGIN) => Reply::new(200, json!({"token": issued.to_string()}).to_string()),
                Some(_) => Reply::new(401, ""),
                None => Reply::new(200, r#"{"access_token": "anonymous"}"#),
            };
        }
        if authorization != format!("Bearer {issued}") {
            let realm = format!("http://127.0.0.1:{}/token", request.port);
            let challenge = format!("Bearer realm=\"{realm}\",service=\"hub\"");
            return Reply::new(401, "").with("www-authenticate", &challenge);
        }
        issued += 1;
        artifact(request, &[layer(DOCKER_GGUF, "a", None), layer(DOCKER_GGUF, "b", None)])
    });
    let stranger = || {
        User::new().with("PENSTOCK_OCI_MIRRORS", &format!("a.example=x, docker.io={}", mirror.url))
    };
    let uri = docker_hub_uri("tiny:Q8_0");
    stranger().is_refused(&uri, "is private, or does not exist; set PENSTOCK_OCI_USERNAME");
    let user = stranger().with("PENSTOCK_OCI_USERNAME", "me");
    user.with("PENSTOCK_OCI_PASSWORD", "wrong").is_refused(&uri, "the login was refused");
    let first = user.with("PENSTOCK_OCI_PASSWORD", "secret").pull(&uri).path.unwrap();
    assert_eq!(fs::read(first.with_file_name("model-00002-of-00002.gguf")).unwrap(), contents("b"));

    let user = stranger();
    let logins = json!({"auths": {"a.example": {"auth": "eDp5"}, &mirror.url: {"auth": LOGIN}}});
    fs::write(user.home.path().join("config.json"), logins.to_string()).unwrap();
    assert_eq!(
        user.with("DOCKER_CONFIG", user.home.path().to_str().unwrap()).read(&uri),
        contents("a")
    );
}

#[test]
fn an_index_leads_to_its_one_model() {
    let manifest = json!({"layers": [layer("application/vnd.ollama.image.model", "a", None)]});
    let entry = |annotations: Value| {
        let digest = format!("sha256:{}", sha256(manifest.to_string().as_bytes()));
        json!({"mediaType": "", "size": 1, "digest": digest, "annotations": annotations})
    };
    let proof = entry(json!({"vnd.docker.reference.type": "attestation-manifest"}));
    let one = json!({"manifests": [proof, entry(json!({}))]}).to_string();
    let two = json!({"manifests": [entry(json!({})), entry(json!({}))]}).to_string();
    let registry = Stub::start(move |request| match request.path.rsplit('/').next() {
        Some("one") => Reply::new(200, one.clone()),
        Some("two") => Reply::new(200, two.clone()),
        _ => artifact(request, manifest["layers"].as_array().unwrap()),
    });
    assert_eq!(User::new().read(&format!("oci://{}/m:one", registry.address)), contents("a"));
    User::new().is_refused(&format!("oci://{}/m:two", registry.address), "several manifests");
}

#[test]
fn a_registry_cannot_send_other_bytes_or_write_outside_the_cache() {
    let file = |seed, name| layer("application/octet-stream", seed, Some(name));
    let mut odd_digest = file("a", "a.gguf");
    odd_digest["digest"] = "sha256:../../x".into();
    let wrong_pin = format!("@sha256:{}", sha256(b""));
    for (layers, suffix, cause) in [
        (vec![file("a", "../a.gguf")], "", "leaves its folder"),
        (vec![file("a", "/tmp/a.gguf")], "", "leaves its folder"),
        (vec![odd_digest], "", "is no SHA-256 digest"),
        (vec![file("a", "a.gguf"), file("b", "a.gguf")], "", "two layers are named"),
        (vec![file("a", "a.gguf"), file("b", "b.gguf")], "", "must hold one model"),
        (vec![file("a", "m-00001-of-00002.gguf")], "", "lacks the part m-00002-of-00002.gguf"),
        (vec![file("absent", "a.gguf")], "", "arrived with the wrong digest"),
        (vec![file("a", "a.gguf")], &wrong_pin, "a manifest with the wrong digest"),
        (vec![file("a", "a.gguf")], "@sha256:12", "is not of the form"),
        (vec![layer("application/vnd.oci.image.layer.v1.tar+gzip", "a", None)], "", "oras push"),
    ] {
        let registry = Stub::start(move |request| artifact(request, &layers));
        let user = User::new();
        user.is_refused(&format!("oci://{}/m{suffix}", registry.address), cause);
        assert_eq!(user.fetcher.cached_models().unwrap(), [""; 0]);
    }
}

#[test]
fn a_challenge_from_where_a_blob_is_stored_gets_no_login() {
    let store = Stub::start(|request| {
        let realm = format!("Bearer realm=\"http://127.0.0.1:{}/token\"", request.port);
        Reply::new(401, "").with("www-authenticate", &realm)
    });
    let location = format!("{}/blob", store.url);
    let registry = Stub::start(move |request| match &request.path {
        path if path.contains("/blobs/") => Reply::new(307, "").with("location", &location),
        _ => artifact(request, &[layer(DOCKER_GGUF, "a", None)]),
    });
    let user = User::new().with("PENSTOCK_OCI_USERNAME", "me").with("PENSTOCK_OCI_PASSWORD", "a");
    user.is_refused(&format!("oci://{}/tiny:v1", registry.address), "401");
    let requests = store.requests();
    assert!(!requests.is_empty() && requests.iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn a_layer_that_would_change_the_answers_is_refused_by_name_unless_the_uri_drops_it() {
    let plain = "application/octet-stream";
    for (media_type, title, cause) in [
        ("application/vnd.ollama.image.adapter", None, Some("an adapter")),
        ("application/vnd.ollama.image.template", None, Some("a chat template")),
        ("application/vnd.ollama.image.params", None, Some("parameters")),
        ("application/vnd.ollama.image.system", None, Some("parameters")),
        ("application/vnd.docker.ai.gguf.v3.lora", None, Some("an adapter")),
        ("application/vnd.docker.ai.chat.template.jinja", None, Some("a chat template")),
        (plain, Some("chat_template.jinja"), Some("a chat template")),
        ("application/vnd.ollama.image.license", None, None),
        (plain, Some("README.md"), None),
    ] {
        let layers = [layer(DOCKER_GGUF, "a", None), layer(media_type, "b", title)];
        let registry = Stub::start(move |request| artifact(request, &layers));
        let (user, uri) = (User::new(), format!("oci://{}/tiny:v1", registry.address));
        let Some(cause) = cause else {
            assert_eq!(user.read(&uri), contents("a"));
            continue;
        };
        let pinned = user.pull(&format!("{uri}?weights-only"));
        assert_eq!(User::new().read(&pinned.uri), contents("a"));
        assert!(user.is_refused(&uri, cause).contains(title.unwrap_or(media_type)));
    }
}

#[test]
fn a_pin_is_found_by_its_tag_where_digests_are_refused_and_only_while_the_tag_has_it() {
    let seed = Arc::new(Mutex::new("a"));
    let tagged = seed.clone();
    let registry = Stub::start(move |request| match &request.path {
        path if path.contains("/manifests/sha256:") => Reply::new(404, ""),
        _ => artifact(request, &[layer(DOCKER_GGUF, &tagged.lock().unwrap(), None)]),
    });
    let tag = format!("oci://{}/tiny:v1", registry.address);
    let pinned = User::new().fetcher.pin(&tag).unwrap().uri;
    assert!(pinned.starts_with(&format!("{tag}@sha256:")), "{pinned}");
    assert_eq!(User::new().read(&pinned), contents("a"));
    *seed.lock().unwrap() = "b";
    User::new().is_refused(&pinned, "has no sha256:");
}

#[test]
fn the_stored_login_that_fits_the_repository_best_is_used_in_any_of_its_forms() {
    let registry =
        Stub::start(|request| match (&*request.method, request.header("authorization")) {
            (_, Some("Bearer right")) => artifact(request, &[layer(DOCKER_GGUF, "a", None)]),
            (_, Some(basic)) if basic == format!("Basic {LOGIN}") => {
                Reply::new(200, r#"{"token": "right"}"#)
            }
            ("POST", None) => {
                let wanted = "service=lab&scope=repository%3Ateam%2Ftiny%3Apull\
                &grant_type=refresh_token&client_id=penstock&refresh_token=kept";
                let status = if request.body == wanted { 200 } else { 400 };
                Reply::new(status, r#"{"token": "", "access_token": "right"}"#)
            }
            _ => {
                let realm = format!("http://127.0.0.1:{}/token", request.port);
                Reply::new(401, "")
                    .with("www-authenticate", &format!("Bearer realm=\"{realm}\",service=\"lab\""))
            }
        });
    let uri = format!("oci://{}/team/tiny", registry.address);
    let with_file = |text: &[u8]| {
        let user = User::new();
        fs::write(user.home.path().join("config.json"), text).unwrap();
        user.with("DOCKER_CONFIG", user.home.path().to_str().unwrap())
    };
    let (right, wrong) = (json!({"auth": LOGIN}), json!({"auth": "eDp5"}));
    for logins in [
        json!({"auths": {"HOST": wrong, "HOST/team/ti": wrong, "HOST/team": right}}),
        json!({"auths": {"http://HOST/v1/access-token": wrong, "http://HOST/v1/": right}}),
        json!({"auths": {"HOST": {"auth": "bWU6\nc2VjcmV0\n"}}}),
        json!({"auths": {"HOST": {"auth": "eDo=", "identitytoken": "kept"}}}),
        json!({"HOST": {"username": "me", "password": "secret"}}),
    ] {
        let text = logins.to_string().replace("HOST", &registry.address);
        assert!(with_file(text.as_bytes()).fetcher.pull(&uri).is_ok(), "{logins}");
    }
    let elsewhere = json!({"auths": {format!("{}/other", registry.address): right}});
    registry.requests();
    with_file(elsewhere.to_string().as_bytes()).is_refused(&uri, "set PENSTOCK_OCI_USERNAME");
    assert!(registry.requests().iter().all(|it| it.header("authorization").is_none()));
    with_file(b"\n").is_refused(&uri, "set PENSTOCK_OCI_USERNAME");
    with_file(b"{\n,}").is_refused(&uri, "at line 2");
    with_file(b"\xFF\xFE{\0}\0").is_refused(&uri, "set PENSTOCK_OCI_USERNAME");
    with_file(b"{\"caf\xE9\": 1}").is_refused(&uri, "save it as UTF-8");
}

#[test]
fn an_artifacts_projector_is_pinned_by_its_manifest_and_cached_apart_from_its_model() {
    for projector in [
        layer("application/vnd.docker.ai.mmproj", "b", Some("model.mmproj")),
        layer("application/vnd.ollama.image.projector", "b", None),
        layer("application/vnd.oci.image.layer.v1.tar", "b", Some("mmproj-f16.gguf")),
    ] {
        let layers = [layer(DOCKER_GGUF, "a", None), projector];
        let registry = Stub::start(move |request| artifact(request, &layers));
        let (user, tag) = (User::new(), registry.url.replace("http", "oci") + "/ai/tiny:v1");
        let model = user.pull(&format!("{tag}?weights-only")).uri;
        let source = user.fetcher.projector_of(&model).unwrap().unwrap();
        assert_eq!(source, model.replace("?weights-only", "?projector"));
        assert_eq!(user.fetcher.clone().for_projector().pull(&tag).unwrap().uri, source);

        let offline = user.with("HF_HUB_OFFLINE", "1");
        assert_eq!(offline.fetcher.projector_of(&model).unwrap().as_ref(), Some(&source));
        assert_eq!([offline.read(&model), offline.read(&source)], ["a", "b"].map(contents));
        assert_eq!(user.fetcher.cached_models().unwrap(), [model]);
    }

    let registry = Stub::start(|request| artifact(request, &[layer(DOCKER_GGUF, "a", None)]));
    let user = User::new();
    let model = user.pull(&(registry.url.replace("http", "oci") + "/ai/tiny:v1")).uri;
    assert_eq!(user.fetcher.projector_of(&model).unwrap(), None);
}
