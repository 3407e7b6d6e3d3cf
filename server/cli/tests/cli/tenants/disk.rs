//! What callers can make the server write.

use serde_json::json;

use super::{Files, Site};
use crate::support::{Reply, assert_mentions};

fn act(site: &Site, who: &str, action: &str, name: &str) -> Reply {
    site.call(who, &format!("POST /slots/0?action={action}"), &json!({"filename": name}))
}

#[test]
fn each_caller_saves_slots_up_to_a_limit_that_a_restart_does_not_lift() {
    let files = Files::copier();
    files.write("notes", &"x".repeat(3 << 20));
    let flags = ["--slot-save-path", ".", "--slot-save-limit", "2", "--api-key", "own-secret"];
    let site = files.serve_policy("tenants: [{name: a}, {name: b}]", &flags);
    for who in ["a", "own"] {
        let mut statuses = std::thread::scope(|scope| {
            let save = |name| {
                let site = &site;
                scope.spawn(move || act(site, who, "save", name).status)
            };
            ["1", "2", "3", "4", "5", "6"].map(save).map(|thread| thread.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 200, 400, 400, 400, 400]);
    }
    let saved = ["1", "2", "1", "3"].map(|name| act(&site, "b", "save", name).status);
    assert_eq!(saved, [200, 200, 200, 400]);

    drop(site.server);
    let site = site.files.serve_policy("tenants: [{name: b}]", &flags);
    assert_mentions(
        &act(&site, "b", "save", "3").refusal(),
        "2 of the 2 MiB that --slot-save-limit",
    );
}

#[test]
fn each_key_has_its_own_saved_slots_and_can_restore_those_from_before() {
    let serve = |files: Files, keys| files.serve(&["--slot-save-path", ".", "--api-key", keys]);
    let save = |site: &Site, who, name, tokens: usize| {
        site.complete(who, &json!({"prompt": vec![40; tokens], "n_predict": 0})).json();
        assert_eq!(act(site, who, "save", name).json()["n_saved"], tokens);
    };
    let restored =
        |site: &Site, who, name| act(site, who, "restore", name).json()["n_restored"].take();

    let site = serve(Files::copier(), "x-secret");
    save(&site, "x", "old", 3);
    assert!(site.files.path("old").is_file());
    drop(site.server);

    let site = serve(site.files, "x-secret,y-secret");
    save(&site, "x", "new", 4);
    assert_mentions(&act(&site, "y", "restore", "new").refusal(), "No such file");
    save(&site, "y", "old", 5);
    assert_eq!(["x", "y"].map(|who| restored(&site, who, "old")), [3, 5]);
    drop(site.server);

    assert_eq!(restored(&serve(site.files, "x-secret"), "x", "new"), 4);
}

#[test]
fn prompts_are_logged_until_their_folder_is_full_and_are_answered_still() {
    let files = Files::copier();
    files.write("prompts/earlier.txt", &"x".repeat((1 << 20) - 2 * 4096));
    let site = files.serve(&["--log-prompts-dir", "prompts", "--log-prompts-limit", "1"]);
    for _ in 0..4 {
        site.complete("a", &json!({})).json();
    }
    assert_eq!(site.files.path("prompts").read_dir().unwrap().count(), 3);
    assert!(crate::support::holds_soon(|| site.server.log().contains("--log-prompts-limit")));
}
