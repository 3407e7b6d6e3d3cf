use std::fs;
use std::path::PathBuf;

use penstock_policy::{KeyOwners, KeyRing, Policy, presented_key};

fn folder(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[test]
fn a_key_file_may_have_comments_blank_lines_and_windows_habits() {
    let text = "\u{feff}one\r\n\r\n# two\r\n  three \r\none\r\nfour # Ada's\r\n";
    let ring = KeyRing::read_file(&folder("habits", &[("a", text)]).join("a"));
    let admits = |key: &str| ring.holder_of(key.as_bytes()).is_some();
    assert!(["one", "three"].into_iter().all(admits));
    assert!(!["", "# two", "on", "one1", "four", "four # Ada's"].into_iter().any(admits));
    assert_eq!(ring.count(0), 2);
    let [problem] = ring.problems() else { panic!("{:?}", ring.problems()) };
    assert!(problem.contains("line 6 is skipped") && !problem.contains("four"), "{problem}");
}

#[test]
fn a_shared_key_admits_nobody_and_a_missing_file_affects_its_tenant_alone() {
    let files = [("a", "only-a\nsecret"), ("b", "secret"), ("d", "only-d"), ("stray", "only-d")];
    let ring = KeyRing::read_folder(
        &folder("shared", &files),
        ["a", "b", "c", "d"],
        &KeyOwners::default(),
    );
    let holders = ["only-a", "secret", "only-d"].map(|key| ring.holder_of(key.as_bytes()));
    assert_eq!(holders, [Some(0), None, Some(3)]);
    assert_eq!([0, 1, 2, 3].map(|holder| ring.count(holder)), [1, 0, 0, 1]);
    let problems = ring.problems().join("\n");
    assert!(problems.contains("c: there is no such key file"), "{problems}");
    assert!(problems.contains("a and b have a key in common") && !problems.contains("secret"));
}

#[test]
fn a_key_that_is_pasted_into_another_file_stays_with_its_tenant_until_it_leaves_the_first() {
    let owners = KeyOwners::default();
    let holder = |a: &str, b: &str| {
        let ring =
            KeyRing::read_folder(&folder("pasted", &[("a", a), ("b", b)]), ["b", "a"], &owners);
        (ring.holder_of(b"key"), ring.sharing().len())
    };
    assert_eq!(holder("key", "other"), (Some(1), 0));
    assert_eq!(holder("key", "other\nkey"), (Some(1), 1));
    assert_eq!(holder("new", "key"), (Some(0), 0));
    assert_eq!(holder("key", "key"), (Some(0), 1));
}

#[test]
fn a_relative_key_folder_is_beside_the_policy() {
    let files = [("policy.yaml", "{tenants: [{name: a}], apiKeysDir: keys}"), ("keys/a", "one")];
    let policy = Policy::read(folder("relative", &files).join("policy.yaml")).unwrap();
    assert_eq!(policy.read_keys(&KeyOwners::default()).holder_of(b"one"), Some(0));
}

#[test]
fn a_key_comes_in_either_header() {
    for (authorization, key) in [("bearer  a", b"a"), ("a", b"a"), ("", b"b")] {
        let request = http::Request::builder().header("authorization", authorization);
        assert_eq!(presented_key(request.header("x-api-key", "b").headers_ref().unwrap()), key);
    }
}
