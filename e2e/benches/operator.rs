//! The operator with many resources on a real API server: its peak memory, its writes at rest, and
//! how soon a policy change is live. `RESOURCES` and `SERVING` set the counts.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cluster/harness.rs"]
mod harness;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cluster/service.rs"]
mod service;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use penstock_e2e::Endpoint;
use penstock_e2e::demo::OPERATOR_NAMESPACE;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Namespace, eventually, merged, scratch_folder};
use crate::service::{Service, operated_namespace, resource, stock_models};

const MAX_MIB: f64 = 64.0;
const MAX_DELAY: Duration = Duration::from_secs(5);
const QUIET: Duration = Duration::from_secs(10);
/// Long enough for each resource to be looked at again.
const REST: Duration = Duration::from_mins(5);
/// Failed writes are repeated, so past this it would never settle.
const MAX_ERRORS: u64 = 200;
const CHANGES: u32 = 5;
const WRITES: &str = "penstock_operator_writes_total";
const READS: &str = "penstock_operator_reads_total";
const RECONCILES: &str = "penstock_operator_reconcile_duration_seconds_count";
const PER_NAMESPACE: u64 = 20;
const ERRORS: &str = "penstock_operator_reconcile_errors_total";
const CHILDREN: &str = "configmaps,deployments,jobs,poddisruptionbudgets,secrets,services";

struct Operator {
    endpoint: Endpoint,
    process: PathBuf,
}

impl Operator {
    fn find(home: &Namespace) -> Self {
        let endpoint = eventually("the operator answers", || {
            let endpoint = Endpoint::of_pod(&home.get("pods")["items"][0]).ok()?;
            endpoint.get("/healthz").ok().map(|_| endpoint)
        });
        let entries = fs::read_dir(scratch_folder("shared").join("processes")).unwrap().flatten();
        let mut processes =
            entries.filter_map(|it| Some(PathBuf::from("/proc").join(it.path().extension()?)));
        let is_operator = |it: &PathBuf| {
            fs::read_link(it.join("exe")).is_ok_and(|it| it.ends_with("penstock-operator"))
        };
        Self { endpoint, process: processes.find(is_operator).unwrap() }
    }

    fn metric(&self, name: &str) -> u64 {
        let page = self.endpoint.get("/metrics").unwrap();
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.process.join("status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Scraped as it goes, since a scrape takes memory too.
    fn settle(&self, reconciles: u64) {
        let (mut writes, mut since) = (0, Instant::now());
        while since.elapsed() < QUIET || self.metric(RECONCILES) < reconciles {
            sleep(Duration::from_secs(2));
            let logs = || CLUSTER.recent_logs(OPERATOR_NAMESPACE);
            assert!(self.metric(ERRORS) < MAX_ERRORS, "reconciles keep failing:\n{}", logs());
            if std::mem::replace(&mut writes, self.metric(WRITES)) != writes {
                since = Instant::now();
            }
        }
    }

    fn report_peak(&self, phase: &str) -> f64 {
        let (peak, code) = (self.mebibytes("VmHWM"), self.mebibytes("RssFile"));
        println!("peak memory {phase}: {peak:.1} MiB, of which the program's file is {code:.1}");
        let [reconciles, reads, writes] = [RECONCILES, READS, WRITES].map(|it| self.metric(it));
        println!("  {reconciles} reconciles, {reads} reads, {writes} writes");
        peak
    }
}

fn count(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a count is a whole number"))
}

fn declared(changes: &Value) -> Value {
    let tenant =
        |name| json!({"name": name, "sampling": {"temperature": 0.2}, "locked": ["temperature"]});
    let tenants = ["support", "search", "writers"].map(tenant);
    merged(json!({"apiKeysSecret": "keys", "tenants": tenants, "sampling": {"topK": 20}}), changes)
}

fn team(number: u64) -> String {
    format!("team-{number}")
}

/// Of those that do not serve, half are scaled to zero and half wait for a node.
fn create(space: &Namespace, resources: u64, serving: u64) {
    stock_models(space);
    let keys = ["support", "search", "writers"].map(|name| format!("--from-literal={name}={name}"));
    space.kubectl(&["create", "secret", "generic", "keys", &keys[0], &keys[1], &keys[2]]);
    let object = |index: u64| {
        let changes = match index {
            _ if index < serving => json!({}),
            _ if index.is_multiple_of(2) => json!({"replicas": 0}),
            _ => json!({"pod": {"nodeSelector": {"pool": "absent"}}}),
        };
        let mut object = resource(&format!("model-{index}"), &declared(&changes));
        let team = if index < serving { space.name.into() } else { team(index / PER_NAMESPACE) };
        object["metadata"]["namespace"] = team.into();
        object
    };
    let namespace = |number| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team(number)}});
    let namespaces = (0..resources.div_ceil(PER_NAMESPACE)).map(namespace);
    let items: Vec<_> = namespaces.chain((0..resources).map(object)).collect();
    let file = scratch_folder("shared").join("resources.json");
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
        .unwrap();
    CLUSTER.run("kubectl", &["apply", "--filename", file.to_str().unwrap()]).unwrap();
    for index in 0..serving {
        space.kubectl(&[
            "wait",
            "--for=condition=Ready",
            &format!("psvc/model-{index}"),
            "--timeout=30m",
        ]);
    }
}

/// From `kubectl apply` to the Service's first answer under the new policy, and the gate's share.
fn change_policy(space: &Namespace, top_k: u32) -> (Duration, Duration) {
    let endpoint = Endpoint::of_service(&space.get("service/model-0")).unwrap().with_key("support");
    let start = Instant::now();
    let service =
        Service::create(space, "model-0", &declared(&json!({"sampling": {"topK": top_k}})));
    let request = json!({"prompt": "a", "n_predict": 1});
    while endpoint.post("/completion", &request).unwrap()["generation_settings"]["top_k"] != top_k {
        assert!(start.elapsed() < Duration::from_mins(5), "the policy never went live");
        sleep(Duration::from_millis(25));
    }
    let whole = start.elapsed();
    let job = service.reaches("Serving")["status"]["gate"]["job"].take();
    // A pod's status counts whole seconds. Its log begins and ends with its process.
    let list = |folder| fs::read_dir(folder).unwrap().flatten();
    let mut pods = list(scratch_folder("shared").join("logs/pods").join(space.name));
    let pod = pods.find(|pod| pod.file_name().to_string_lossy().starts_with(job.as_str().unwrap()));
    let log = list(pod.unwrap().path()).next().unwrap().metadata().unwrap();
    (whole, log.modified().unwrap().duration_since(log.created().unwrap()).unwrap_or_default())
}

fn main() -> ExitCode {
    let (resources, serving) = (count("RESOURCES", 1000), count("SERVING", 10).max(1));
    let space = operated_namespace("bench");
    let home = Namespace { cluster: &CLUSTER, name: OPERATOR_NAMESPACE };
    // A standby does nothing, and must not be measured in the leader's place.
    home.kubectl(&["scale", "deployment/penstock-operator", "--replicas=1"]);
    eventually("one operator is left", || (home.names("pods").len() == 1).then_some(()));
    let first = Operator::find(&home);
    println!("\n{resources} resources, of which {serving} serve");
    create(&space, resources, serving);
    first.settle(resources);
    let peak_while_creating = first.report_peak("while they are created");

    // A new operator reconciles everything, so its first minutes are the hardest kind of rest.
    let columns = "--output=custom-columns=NAME:.metadata.name,VERSION:.metadata.resourceVersion";
    let list =
        |what: &[&str]| space.kubectl(&[&["get", "-A", "--no-headers", columns], what].concat());
    let versions = || list(&["psvc"]) + &list(&[CHILDREN, "--selector=penstock.dev/service"]);
    let before = versions();
    home.kubectl(&["delete", "pods", "--all"]);
    let second = Operator::find(&home);
    second.settle(resources);
    let (caught_up, read_so_far) = (second.metric(RECONCILES), second.metric(READS));
    sleep(REST);
    let (writes, is_unchanged) = (second.metric(WRITES), versions() == before);
    let (objects, later) = (before.lines().count(), second.metric(RECONCILES) - caught_up);
    println!("after a restart: {caught_up} reconciles, {later} more in {REST:?}, {writes} writes");
    let rate = (second.metric(READS) - read_so_far) as f64 / REST.as_secs_f64();
    println!("reads at rest: {rate:.1} a second");
    println!("all {objects} objects kept their versions: {is_unchanged}");

    let mut slowest = Duration::ZERO;
    for change in 0..CHANGES {
        let (whole, gate) = change_policy(&space, 30 + change);
        let delay = whole.saturating_sub(gate);
        println!(
            "a policy change: live in {whole:.2?}, less the gate's {gate:.2?}, is {delay:.2?}"
        );
        slowest = slowest.max(delay);
    }
    let peak = second.report_peak("after the restart").max(peak_while_creating);

    let is_met = peak < MAX_MIB && writes == 0 && is_unchanged && slowest < MAX_DELAY;
    println!("under {MAX_MIB} MiB, no writes at rest, and live within {MAX_DELAY:?}: {is_met}");
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
