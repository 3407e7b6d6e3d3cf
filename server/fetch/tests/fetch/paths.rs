use std::fs;
use std::process::Command;

use super::{User, contents, sha256, write_folder};

#[test]
fn a_pinned_path_opens_only_while_its_bytes_stay() {
    let user = User::new();
    let file = user.home.path().join("a.gguf");
    fs::write(&file, contents("a")).unwrap();
    let pinned = user.pull(file.to_str().unwrap());
    assert_eq!(pinned.uri, format!("{}#sha256={}", file.display(), sha256(&contents("a"))));
    assert_eq!((pinned.bytes, user.fetcher.progress().done()), (1000, 1000));
    assert_eq!(user.fetcher.locate(&pinned.uri).unwrap(), file);

    fs::write(&file, contents("b")).unwrap();
    let error = user.fetcher.locate(&pinned.uri).unwrap_err().to_string();
    assert!(error.contains("not the pinned one"), "{error}");
    user.is_refused(&format!("{}#sha256=abc", file.display()), "64 hexadecimal digits");
    user.is_refused("/no/such/model.gguf", "No such file");
}

#[test]
fn a_folder_has_the_digest_that_sha256sum_gives_for_the_files_that_we_read() {
    let user = User::new();
    let folder = user.home.path().join("model");
    let mut names = write_folder(&folder);
    names.sort();
    fs::write(folder.join("README.md"), "unread").unwrap();
    let sums = Command::new("sha256sum").args(&names).current_dir(&folder).output().unwrap();
    assert_eq!(user.pull(folder.to_str().unwrap()).sha256, sha256(&sums.stdout));
    user.is_refused(user.home.path().to_str().unwrap(), "name a GGUF file itself");
}

#[test]
fn a_pin_from_before_a_folders_extra_files_were_read_still_opens() {
    let user = User::new();
    let folder = user.home.path().join("model");
    write_folder(&folder);
    let earlier = user.pull(folder.to_str().unwrap()).uri;
    fs::write(folder.join("sentence_bert_config.json"), "{}").unwrap();
    let whole = user.pull(folder.to_str().unwrap()).uri;
    assert_ne!(earlier, whole);
    assert_eq!(user.fetcher.locate(&earlier).unwrap(), folder);
    fs::write(folder.join("sentence_bert_config.json"), "{ }").unwrap();
    user.is_refused(&whole, "not the pinned one");
    fs::write(folder.join("config.json"), "{}").unwrap();
    user.is_refused(&earlier, "not the pinned one");
}

#[test]
fn every_part_of_a_split_file_is_under_its_pin() {
    let user = User::new();
    let part = |number| user.home.path().join(format!("m-0000{number}-of-00002.gguf"));
    fs::write(part(1), "one").unwrap();
    user.is_refused(part(1).to_str().unwrap(), "m-00002-of-00002.gguf");
    fs::write(part(2), "two").unwrap();
    let pinned = user.pull(part(1).to_str().unwrap());
    fs::write(part(2), "too").unwrap();
    user.is_refused(&pinned.uri, "not the pinned one");
}
