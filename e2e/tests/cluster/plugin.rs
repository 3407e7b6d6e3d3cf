//! `kubectl penstock`, run by the real kubectl.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Namespace, built, eventually, merged};
use crate::service::{PROMPT, Service, complete, operated_namespace, resource, stock_models};

struct Ended {
    code: i32,
    out: String,
    remarks: String,
}

/// kubectl, with the plugin on its path.
fn kubectl(space: &Namespace) -> Command {
    let mut command = space.cluster.command("kubectl");
    let programs = [built("kubectl-penstock"), command.get_program().into()];
    let folders = programs.iter().map(|program| program.parent().unwrap());
    command.env("PATH", std::env::join_paths(folders).unwrap()).arg("penstock");
    command
}

fn plugin(space: &Namespace, args: &[&str], input: &str) -> Ended {
    finish(kubectl(space).args(args).args(["-n", space.name]), input)
}

fn finish(command: &mut Command, input: &str) -> Ended {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, remarks] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ended { code: output.status.code().unwrap(), out, remarks }
}

impl Ended {
    /// Its lines, with the padding of their columns taken out.
    #[track_caller]
    fn prints(&self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.out, self.remarks);
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
        self.out.lines().map(squeeze).collect()
    }

    #[track_caller]
    fn shows(&self, texts: &[&str]) {
        let printed = self.prints(0);
        assert!(texts.iter().all(|text| printed.contains(text)), "{texts:?} in:\n{printed}");
    }

    #[track_caller]
    fn refuses(&self, cause: &str) {
        assert!(self.code != 0 && self.remarks.contains(cause), "{}{}", self.out, self.remarks);
    }
}

#[test]
fn a_failed_gate_is_reported_then_rolled_back_or_overridden() {
    let space = operated_namespace("plugin-steer");
    stock_models(&space);
    let run = |args: &[&str]| plugin(&space, args, "");
    run(&["status", "chat"]).refuses("\"chat\" not found");

    let line = "llama-server -m /srv/tiny.gguf -a chat --temp 0 -r ' five' -t 1 -ngl 0";
    let imported = finish(kubectl(&space).args(["import", line]), "");
    let dry_run = ["apply", "--dry-run=server", "--output=json", "--filename=-"];
    let imported: Value = space.try_kubectl(&dry_run, &imported.out).unwrap().parse().unwrap();
    let service = Service::create(&space, "chat", &imported["spec"]);
    let good = service.reaches("Serving")["status"]["activeRevision"].clone();
    let good = good.as_str().unwrap();
    let text = || complete(service.endpoint(), &json!({})).unwrap();
    assert_eq!(text(), " two three four");
    run(&["status", "psvc/chat"]).shows(&["State: Ready", &format!("Active: {good}"), "1 of 1"]);
    run(&["report", "chat"]).shows(&["proved sampling.temperature", "\npass: "]);
    run(&["rollback", "chat"]).refuses("none to go back to");
    run(&["promote", "chat", "--reason", "why not"]).refuses("no revision is held back");

    let check = json!({"prompt": PROMPT, "contains": "four"});
    let bad = json!({"spec": {"reversePrompts": [" three"], "rollout": {"checks": [check]}}});
    let break_it = || {
        space.kubectl(&["patch", "psvc/chat", "--type=merge", "--patch", &bad.to_string()]);
        service.reaches("GateFailed")["status"]["candidateRevision"].as_str().unwrap().to_owned()
    };
    let candidate = break_it();
    run(&["status", "chat"])
        .shows(&["State: GateFailed", &format!("Gate: Failed for {candidate}")]);
    run(&["report", "chat"]).shows(&["failed checks[0]", "repeat curl"]);

    let undone = r#"reversePrompts [" three"] -> [" five"]"#;
    run(&["rollback", "chat", "--dry-run"]).shows(&[undone]);
    assert_eq!(space.get("psvc/chat")["spec"]["reversePrompts"], json!([" three"]));
    space.kubectl(&[
        "patch",
        "psvc/chat",
        "--type=merge",
        r#"-p={"spec":{"service":{"port":8090}}}"#,
    ]);
    run(&["rollback", "chat"]).shows(&[good, undone]);
    let restored = service.reaches("Serving");
    assert_eq!(restored["status"]["activeRevision"], good);
    assert_eq!(restored["spec"]["service"]["port"], 8090, "it is no part of a revision");
    run(&["report", "chat", "--failure"]).shows(&["GateFailed for", "failed checks[0]"]);

    assert_eq!(break_it(), candidate);
    run(&["promote", "chat", "--reason=x", "--revision", good]).refuses("the candidate is");
    run(&["promote", "chat", "--reason", "the check: wrong"]).shows(&[&candidate]);
    space.wait_for("psvc/chat", "is promoted", |it| it["status"]["activeRevision"] == candidate);
    eventually("the override serves", || (text() == " two").then_some(()));
    run(&["status", "chat"]).shows(&["(by override: the check: wrong)"]);
}

fn with_tenants() -> Value {
    json!({
        "sampling": {"temperature": 0, "topK": 30},
        "apiKeysSecret": "keys",
        "tenants": [
            {"name": "brief", "limits": {"maxTokens": 2}},
            {"name": "own", "sampling": {"topK": 5}},
            {"name": "keyless"},
        ],
    })
}

#[test]
fn diff_and_chat_see_the_service_as_each_tenant_does() {
    let space = operated_namespace("plugin-tenants");
    stock_models(&space);
    let diff =
        |spec: &Value| plugin(&space, &["diff", "-f", "-"], &resource("chat", spec).to_string());
    assert!(diff(&with_tenants()).prints(1).contains("is new\ntenant brief: newly served\n"));
    let keys = ["--from-literal=brief=# old\nkey-1", "--from-literal=own=key-2"];
    space.kubectl(&[&["create", "secret", "generic", "keys"], &keys[..]].concat());
    let service = Service::create(&space, "chat", &with_tenants());
    service.reaches("Serving");
    space.wait_for("psvc/chat", "has its keys", |it| {
        it["status"]["tenantsWithoutKeys"] == json!(["keyless"])
    });
    plugin(&space, &["status", "chat"], "")
        .shows(&["brief present - maxTokens=2", "keyless missing"]);

    assert_eq!(diff(&with_tenants()).prints(0), "plugin-tenants/chat would not change\n");
    let changes = json!({
        "sampling": {"topK": 20}, "replicas": 2, "model": {"contextSize": 256},
        "tenants": [
            {"name": "brief", "limits": {"maxTokens": 3}, "locked": ["seed"]},
            {"name": "own", "sampling": {"topK": 5}},
        ],
    });
    let expected = "plugin-tenants/chat would change\n\
        tenant brief:\n\
        seed -1 (default) -> -1 (default, locked)\n\
        topK 30 -> 20\n\
        limits.maxTokens 2 -> 3\n\
        tenant keyless: no longer served\n\
        new pods, for: spec.model\n\
        also: spec.replicas\n";
    assert_eq!(diff(&merged(with_tenants(), &changes)).prints(1), expected);
    assert_eq!(space.get("psvc/chat")["metadata"]["generation"], 1);
    let invalid = diff(&json!({"sampling": {"topP": 7}}));
    invalid.refuses("spec.sampling.topP");
    assert_eq!(invalid.code, 2);

    chats(&space, &service.endpoint().to_string());
    a_rollback_serves_no_removed_tenant_unless_it_is_told_to(&space, &service);
}

fn a_rollback_serves_no_removed_tenant_unless_it_is_told_to(space: &Namespace, service: &Service) {
    let run = |args: &[&str]| plugin(space, args, "");
    let mut spec = with_tenants();
    spec["tenants"].as_array_mut().unwrap().remove(0);
    service.declare(&merged(spec, &json!({"server": {"args": ["--treads", "1"]}})));
    service.reaches("CheckFailed");
    run(&["status", "chat"]).shows(&["brief revoked", "Each pod: cpu 1, memory"]);
    assert!(run(&["rollback", "chat"]).remarks.contains("stay removed"));
    service.reaches("Serving");
    let is_served = || complete(service.endpoint().with_key("key-1"), &json!({})).is_ok();
    assert!(!is_served());
    run(&["rollback", "chat"]).refuses("would serve removed tenants again: brief");
    run(&["rollback", "chat", "--restore-tenants"]).shows(&["tenant brief: newly served"]);
    service.reaches("Serving");
    assert!(is_served());
}

fn chats(space: &Namespace, url: &str) {
    let chat = |more: &[&str], input| {
        plugin(space, &[&["chat", "chat", "--url", url, "--max-tokens=6"], more].concat(), input)
    };
    chat(&["-p", PROMPT], "").refuses("its tenants are brief, own, keyless");
    chat(&["-p", PROMPT, "--tenant=keyless"], "").refuses("has no key for keyless");
    let own = chat(&["-p", PROMPT, "--tenant=own"], "").out;
    let brief = chat(&["-p", PROMPT, "--tenant=brief"], "").out;
    assert!(brief.len() < own.len() && own.starts_with(brief.trim_end()), "{brief:?} {own:?}");
    let turns = format!("{PROMPT}\n\n six\n");
    let conversation = chat(&["--tenant=own"], &turns);
    assert!(conversation.code == 0 && conversation.out.len() > own.len());
    assert!(conversation.out.starts_with(&own), "{:?} {own:?}", conversation.out);

    // The local node cannot forward a port, so a script stands in for that one command.
    let real = space.cluster.command("kubectl");
    let script = format!(
        "#!/bin/sh\n\
         [ \"$1 $2 $3\" = 'port-forward service/chat :8080' ] || exec '{}' \"$@\"\n\
         echo 'Forwarding from {} -> 8080'\n\
         exec /bin/sleep 120\n",
        real.get_program().display(),
        url.trim_start_matches("http://"),
    );
    let folder = tempfile::tempdir().unwrap();
    let stand_in = folder.path().join("kubectl");
    std::fs::write(&stand_in, script).unwrap();
    std::fs::set_permissions(&stand_in, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new(built("kubectl-penstock"));
    command.env_clear().envs(real.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", folder.path()).env("PENSTOCK_API_KEY", "key-2");
    command.args(["chat", "chat", "-n", space.name, "--max-tokens=6", "-p", PROMPT]);
    let forwarded = finish(&mut command, "");
    assert_eq!(forwarded.out, own, "{}", forwarded.remarks);
}
