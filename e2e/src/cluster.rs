//! Starting, using and removing a cluster.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Pid;
use serde_json::Value;

use crate::api::Reader;
use crate::images::Images;
use crate::state::StateFolder;
use crate::text::tail;
use crate::tools;

const START_PATIENCE: Duration = Duration::from_mins(3);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The folder that holds the cluster's state
    #[arg(from_global)]
    pub dir: PathBuf,
    /// How many nodes there are; the first is process-node, and the next process-node-2
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=16))]
    pub nodes: u32,
    /// How many nvidia.com/gpu the first node offers to the scheduler; no device is behind them
    #[arg(long, default_value_t = 0)]
    pub gpus: u32,
    /// Let pods download into your Hugging Face cache, so that a model is fetched once
    #[arg(long)]
    pub share_hf_cache: bool,
    /// Remove the cluster when the process that started it ends
    #[arg(long, hide = true)]
    pub tied: bool,
}

impl Options {
    fn to_args(&self) -> Vec<String> {
        let mut args =
            vec![format!("--dir={}", self.dir.display()), format!("--gpus={}", self.gpus)];
        args.push(format!("--nodes={}", self.nodes));
        args.extend(self.share_hf_cache.then(|| "--share-hf-cache".into()));
        args.extend(self.tied.then(|| "--tied".into()));
        args
    }
}

/// A running cluster. One that is tied goes when this is dropped, or when the process ends.
pub struct Cluster {
    state: StateFolder,
    supervisor: Child,
    reader: OnceLock<Reader>,
}

impl Cluster {
    /// Starts a cluster in the background, and waits until it can run pods. `program` is the
    /// `penstock-e2e` binary; pods run the binaries that lie beside it.
    pub fn up(program: &Path, options: &Options) -> Result<Self> {
        let state = StateFolder::at(&options.dir)?;
        ensure!(
            !state.ledger().has_live_supervisor(),
            "a cluster is already running in {}; take it down first, or choose another --dir",
            state.path().display()
        );
        // Here, where the user can see it happen.
        tools::install()?;
        state.destroy()?;
        state.create()?;

        let log = File::create(state.log("node"))?;
        let supervisor = Command::new(program)
            .arg("supervise")
            .args(options.to_args())
            .stdin(if options.tied { Stdio::piped() } else { Stdio::null() })
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("could not start {}", program.display()))?;
        state.ledger().record_supervisor(Pid::from_child(&supervisor))?;
        let mut cluster = Self { state, supervisor, reader: OnceLock::new() };
        if let Err(error) = cluster.wait_until_ready() {
            cluster.state.ledger().end_all()?;
            return Err(error);
        }
        Ok(cluster)
    }

    /// Ends the processes of the cluster in `dir`, even after a crash, and deletes the folder.
    /// Returns whether there was one.
    pub fn down(dir: &Path) -> Result<bool> {
        let state = StateFolder::at(dir)?;
        let existed = state.exists()?;
        state.destroy()?;
        Ok(existed)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        while !self.state.ready_file().exists() {
            if self.supervisor.try_wait()?.is_some() {
                bail!("the cluster did not start:\n{}", tail(&self.state.log("node"), 20));
            }
            ensure!(
                Instant::now() < deadline,
                "the cluster was not ready in {} s; its logs are in {}",
                START_PATIENCE.as_secs(),
                self.state.join("logs").display()
            );
            sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The pinned `kubectl` or `helm`, aimed at this cluster alone and run from the repository.
    pub fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(self.state.tool(tool));
        command
            .current_dir(tools::repository())
            .env_clear()
            .env("HOME", self.state.join("home"))
            .env("KUBECONFIG", self.state.kubeconfig());
        command
    }

    /// Runs [`Self::command`], and returns what it printed.
    pub fn run(&self, tool: &str, args: &[&str]) -> Result<String> {
        let output = self.command(tool).args(args).output();
        let output = output.with_context(|| format!("could not run {tool}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{tool} {}: {}", args.join(" "), complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// What the API server has at a path, such as `/api/v1/nodes`.
    pub fn get(&self, path: &str) -> Result<Value> {
        let connect = || Reader::new(&self.state.kubeconfig()).expect("the cluster is up");
        self.reader.get_or_init(connect).get(path).with_context(|| format!("GET {path}"))
    }

    /// A line for a shell, after which its `kubectl` and `helm` talk to this cluster.
    pub fn shell_setup(&self) -> String {
        let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
        let (kubeconfig, tools) = (self.state.kubeconfig(), self.state.join("bin"));
        format!("export KUBECONFIG={} PATH={}:\"$PATH\"", quoted(&kubeconfig), quoted(&tools))
    }

    /// One of this cluster's processes, by the end of an argument: a pod's address, or a
    /// component's name.
    pub fn process(&self, ending: &str) -> Result<Pid> {
        let found = self.state.ledger().find(ending);
        found.with_context(|| format!("no process of the cluster was given {ending}"))
    }

    /// The folder behind a `PersistentVolumeClaim`.
    pub fn claim_folder(&self, namespace: &str, claim: &str) -> PathBuf {
        self.state.claim(namespace, claim)
    }

    /// From now on, a container with this image runs the programs in `folder`. The image gets a new
    /// digest, and its earlier ones keep their programs.
    pub fn push_image(&self, image: &str, folder: &Path) -> Result<()> {
        Images::of(&self.state).push(image, folder)
    }

    /// The pod behind each connection that a Service has forwarded, oldest first.
    pub fn connections(&self, namespace: &str, service: &str) -> Vec<String> {
        let log = fs::read_to_string(self.state.service_log(namespace, service));
        log.unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The ends of the logs of the node, and of every pod that has run in a namespace.
    pub fn recent_logs(&self, namespace: &str) -> String {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let pods = list(self.state.pod_logs(namespace)).flat_map(|pod| list(pod.path()));
        let logs = pods.map(|log| log.path()).chain([self.state.log("node")]);
        logs.map(|log| format!("--- {}\n{}", log.display(), tail(&log, 25)))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
