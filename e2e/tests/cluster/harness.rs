//! The shared cluster, and a test's namespace in it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::LazyLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use penstock_e2e::{Cluster, Options, demo};
use serde_json::{Value, json};

/// Far beyond what any step needs, so that only a fault reaches it.
const PATIENCE: Duration = Duration::from_mins(4);

/// Tied to this process, so it goes however the tests end.
pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let options = Options {
        dir: scratch_folder("shared"),
        nodes: 1,
        gpus: 1,
        share_hf_cache: true,
        tied: true,
    };
    Cluster::up(&program(), &options).unwrap()
});

/// For a test that would disturb the shared one.
pub fn own_cluster(name: &str, nodes: u32) -> Cluster {
    let options =
        Options { dir: scratch_folder(name), nodes, gpus: 0, share_hf_cache: false, tied: true };
    Cluster::up(&program(), &options).unwrap()
}

/// One of this build's binaries, or of those in `PENSTOCK_BIN`.
pub fn built(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_BIN_EXE_penstock-e2e")).with_file_name(name);
    let path = std::env::var_os("PENSTOCK_BIN").map_or(own, |folder| Path::new(&folder).join(name));
    assert!(path.exists(), "{} is missing; run `make build` first", path.display());
    path
}

/// A cluster's pods run the binaries that lie beside this one.
pub fn program() -> PathBuf {
    built("penstock-e2e")
}

pub fn scratch_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cluster-{name}-{}", process::id()))
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(200));
    }
}

/// Enforces the restricted Pod Security level. If the test fails, it prints what it holds.
pub struct Namespace {
    pub cluster: &'static Cluster,
    pub name: &'static str,
}

impl Namespace {
    pub fn new(name: &'static str) -> Self {
        Self::within(&CLUSTER, name)
    }

    pub fn within(cluster: &'static Cluster, name: &'static str) -> Self {
        let this = Self { cluster, name };
        this.kubectl(&["create", "namespace", name]);
        demo::restrict(cluster, name).unwrap();
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually("the namespace is furnished", || cluster.get(&account).ok());
        this
    }

    /// Standard output on success, and standard error on failure.
    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        let mut command = self.cluster.command("kubectl");
        command.args(["--namespace", self.name]).args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| error.to_string())?;
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        match self.try_kubectl(args, "") {
            Ok(output) => output,
            Err(error) => panic!("kubectl {}: {error}", args.join(" ")),
        }
    }

    pub fn try_apply(&self, object: &Value) -> Result<String, String> {
        self.try_kubectl(&["apply", "--filename=-"], &object.to_string())
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_apply(object).unwrap();
    }

    /// One object, such as `pod/a`, or a list, such as `pods`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        let (kind, name) = what.split_at(what.find(['/', '?']).unwrap_or(what.len()));
        let (group, plural) = match kind {
            "deployments" => ("apis/apps/v1", kind),
            "endpointslices" => ("apis/discovery.k8s.io/v1", kind),
            "hpa" => ("apis/autoscaling/v2", "horizontalpodautoscalers"),
            "jobs" => ("apis/batch/v1", kind),
            "lease" => ("apis/coordination.k8s.io/v1", "leases"),
            "pdb" => ("apis/policy/v1", "poddisruptionbudgets"),
            "pod" => ("api/v1", "pods"),
            "psvc" => ("apis/penstock.dev/v1alpha1", "inferenceservices"),
            "pvc" => ("api/v1", "persistentvolumeclaims"),
            "service" => ("api/v1", "services"),
            _ => ("api/v1", kind),
        };
        self.cluster.get(&format!("/{group}/namespaces/{}/{plural}{name}", self.name)).unwrap()
    }

    /// The pods with these labels, those that are stopping included.
    #[track_caller]
    pub fn pods(&self, labels: &str) -> Vec<Value> {
        let list = self.get(&format!("pods?labelSelector={labels}"));
        list["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn names(&self, kinds: &str) -> Vec<String> {
        self.kubectl(&["get", kinds, "--output=name"]).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, object: &str, state: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{object} {state}"), || Some(self.get(object)).filter(&holds))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            let views: [&[&str]; 3] = [
                &["get", "deployments,jobs,pods,services", "--show-labels"],
                &["get", "psvc", "--output=yaml"],
                &["events"],
            ];
            for view in views {
                eprintln!("{}", self.try_kubectl(view, "").unwrap_or_else(|error| error));
            }
            eprintln!("{}", self.cluster.recent_logs(self.name));
        }
    }
}

/// Sets each field of `changes` in `object`, as a JSON merge patch does.
pub fn merged(mut object: Value, changes: &Value) -> Value {
    let Some(fields) = changes.as_object() else { return changes.clone() };
    if !object.is_object() {
        object = json!({});
    }
    for (name, change) in fields {
        object[name] = merged(object[name].take(), change);
    }
    object
}

/// A pod that the restricted level admits, whose one container runs a shell script.
pub fn shell_pod(name: &str, script: &str, container: &Value, spec: &Value) -> Value {
    let spec = merged(json!({"containers": [shell_container("main", script, container)]}), spec);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

pub fn shell_container(name: &str, script: &str, fields: &Value) -> Value {
    let container = json!({
        "name": name,
        "image": "unused",
        "command": ["sh", "-c", script, "sh"],
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    merged(container, fields)
}
