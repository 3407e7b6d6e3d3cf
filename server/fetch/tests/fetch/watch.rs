//! A pinned source that is overwritten.

use std::fs;
use std::sync::{Arc, Mutex};

use penstock_fetch::SourceWatch;

use super::stub::{Reply, Stub};
use super::{User, contents, sha256};

#[test]
fn a_file_counts_as_changed_while_it_has_other_bytes_or_none() {
    let user = User::new();
    let path = user.home.path().join("a.gguf");
    fs::write(&path, contents("a")).unwrap();
    let pinned = user.pull(path.to_str().unwrap()).uri;
    let mut watch = SourceWatch::new(user.fetcher.clone(), &pinned).unwrap();
    assert!(!watch.has_changed());
    for (bytes, has_changed) in [(b"other".to_vec(), true), (contents("a"), false)] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(watch.has_changed(), has_changed);
    }
    fs::remove_file(&path).unwrap();
    assert!(watch.has_changed());
}

#[test]
fn an_object_is_read_again_only_when_its_tag_changes_and_an_outage_is_no_change() {
    let object = Arc::new(Mutex::new(Some(("a", "first"))));
    let held = object.clone();
    let host = Stub::start(move |request| match *held.lock().unwrap() {
        Some((seed, tag)) => Reply::file(&contents(seed), request.start()).with("etag", tag),
        None => Reply::new(503, "").with("retry-after", "0"),
    });
    for place in ["s3://b/a.gguf".to_owned(), format!("{}/a.gguf", host.url)] {
        *object.lock().unwrap() = Some(("a", "first"));
        let user = User::new().with("AWS_ENDPOINT_URL", &host.url);
        let pinned = format!("{place}#sha256={}", sha256(&contents("a")));
        user.pull(&pinned);
        let mut watch = SourceWatch::new(user.fetcher.clone(), &pinned).unwrap();
        for (now, has_changed, reads) in [
            (Some(("a", "first")), false, 0),
            (None, false, 0),
            (Some(("a", "copied")), false, 1),
            (Some(("b", "overwritten")), true, 1),
            (Some(("b", "overwritten")), true, 0),
            (None, true, 0),
        ] {
            *object.lock().unwrap() = now;
            host.requests();
            assert_eq!(watch.has_changed(), has_changed, "{place} {now:?}");
            assert_eq!(host.requests().iter().filter(|it| !it.is_probe()).count(), reads);
        }
    }
}
