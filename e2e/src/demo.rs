//! From an empty cluster to a model's answer, with the commands that a user would type.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::{Cluster, Endpoint, Options};

pub const OPERATOR_NAMESPACE: &str = "penstock-system";

const SAMPLE: &str = "config/samples/cpu.yaml";
const QUESTION: &str = "What is the capital of France? Answer in one sentence.";
/// Enough to download the sample's model on a slow line.
const PATIENCE: Duration = Duration::from_mins(15);

/// Replaces any cluster in `dir`, so that the demo always shows the current build and sample.
pub fn run(program: &Path, dir: &Path) -> Result<()> {
    if Cluster::down(dir)? {
        println!("Removed the earlier cluster.");
    }
    println!("Starting etcd, the API server, the controllers, the scheduler and a process node.");
    let options = Options { dir: dir.into(), nodes: 1, gpus: 0, share_hf_cache: true, tied: false };
    let cluster = Cluster::up(program, &options)?;
    let setup = cluster.shell_setup();
    let walk = || {
        install(&cluster, &[])?;
        restrict(&cluster, "default")?;
        let service = deploy_sample(&cluster, "default")?;
        println!("\nQ: {QUESTION}\nA: {}", ask(service)?);
        anyhow::Ok(service)
    };
    match walk() {
        Ok(service) => println!("{}", next_steps(&setup, service)),
        Err(error) => bail!(
            "{error:#}\n\nThe cluster is still up; `make demo-down` removes it. To look inside:\n  \
             {setup}\n  kubectl describe psvc\n  kubectl get pods --all-namespaces"
        ),
    }
    Ok(())
}

/// Installs the chart, and waits for the operator.
pub fn install(cluster: &Cluster, flags: &[&str]) -> Result<()> {
    cluster.run("kubectl", &["create", "namespace", OPERATOR_NAMESPACE])?;
    restrict(cluster, OPERATOR_NAMESPACE)?;
    let namespace = format!("--namespace={OPERATOR_NAMESPACE}");
    let args = ["install", "penstock", "charts/penstock", &namespace, "--wait", "--timeout=2m"];
    let args = [&args, flags].concat();
    announce("helm", &args);
    if let Err(error) = cluster.run("helm", &args) {
        bail!("{error:#}\n{}", cluster.recent_logs(OPERATOR_NAMESPACE));
    }
    println!("The operator is ready.");
    Ok(())
}

/// Makes a namespace refuse pods that break the restricted Pod Security level.
pub fn restrict(cluster: &Cluster, namespace: &str) -> Result<()> {
    let label = "pod-security.kubernetes.io/enforce=restricted";
    cluster.run("kubectl", &["label", "namespace", namespace, label]).map(drop)
}

/// Applies the sample, and follows it through the gate to its Service.
pub fn deploy_sample(cluster: &Cluster, namespace: &str) -> Result<Endpoint> {
    let kubectl =
        |args: &[&str]| cluster.run("kubectl", &[&["--namespace", namespace], args].concat());
    let show = |args: &[&str]| {
        announce("kubectl", args);
        kubectl(args).map(|output| print!("{output}"))
    };
    let get = |name| anyhow::Ok(serde_json::from_str(&kubectl(&["get", name, "--output=json"])?)?);

    show(&["apply", "-f", SAMPLE])?;
    println!("The first run downloads the model, about 270 MB, into your Hugging Face cache.");
    let resource = follow(|| get("psvc/chat"))?;
    println!("\nThe gate's verdict:\n{}", text(&condition(&resource, "GatePassed")["message"]));
    show(&["get", "psvc"])?;
    Endpoint::of_service(&get("service/chat")?)
}

pub fn ask(service: Endpoint) -> Result<String> {
    let messages = json!([{"role": "user", "content": QUESTION}]);
    let request = json!({"messages": messages, "temperature": 0, "max_tokens": 32});
    let reply = service.post("/v1/chat/completions", &request)?;
    let answer = reply["choices"][0]["message"]["content"].as_str();
    Ok(answer.with_context(|| format!("the reply holds no answer: {reply}"))?.trim().to_owned())
}

/// The condition of that type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Prints each step of a rollout until it is ready, or until waiting longer cannot help.
fn follow(get: impl Fn() -> Result<Value>) -> Result<Value> {
    let started = Instant::now();
    let mut last = String::from("the operator has not reported");
    loop {
        let resource = get()?;
        let ready = condition(&resource, "Ready");
        let reason = text(&ready["reason"]);
        let step = format!("{reason}: {}", text(&ready["message"]));
        // On a real cluster these may pass. Here nothing will come to put them right.
        let is_stuck = matches!(reason, "PodCannotStart" | "PodRefused" | "Unschedulable")
            || (reason == "GateInconclusive" && resource["status"]["gate"]["attempt"] == 3);
        ensure!(!is_stuck && condition(&resource, "Stalled")["status"] != "True", "{step}");
        if !ready.is_null() && step != last {
            println!("{:>4} s  {step}", started.elapsed().as_secs());
            last = step;
        }
        if ready["status"] == "True" {
            return Ok(resource);
        }
        ensure!(started.elapsed() < PATIENCE, "not ready after {} s; {last}", PATIENCE.as_secs());
        sleep(Duration::from_millis(500));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn announce(tool: &str, args: &[&str]) {
    println!("\n$ {tool} {}", args.join(" "));
}

fn next_steps(setup: &str, service: Endpoint) -> String {
    format!(
        r#"
The cluster is still up. Things to try:

  {setup}

  # Ask something else, in the playground at {service}/ or with curl.
  curl {service}/v1/chat/completions --noproxy '*' -H 'Content-Type: application/json' \
    -d '{{"messages": [{{"role": "user", "content": "Name three rivers."}}], "max_tokens": 64}}'

  # Change a sampler setting. The new revision gets traffic once the gate has proved it.
  kubectl patch psvc chat --type=merge -p '{{"spec": {{"sampling": {{"repeatLastN": 16}}}}}}'
  kubectl get psvc chat --watch

  # Make a change that cuts the answer short. The gate refuses it, and the old revision serves on.
  kubectl patch psvc chat --type=merge -p '{{"spec": {{"reversePrompts": ["Paris"]}}}}'
  kubectl wait psvc chat --for=condition=Stalled --timeout=5m && kubectl describe psvc chat

  # Remove the cluster.
  make demo-down"#
    )
}
