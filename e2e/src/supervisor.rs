//! The background process that is a running cluster: it starts the control plane, and is the node.

use std::future::pending;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node, ServiceAccount};
use kube::api::ListParams;
use kube::{Api, Client};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::control_plane::{ControlPlane, Site};
use crate::state::StateFolder;
use crate::{Options, api, node, tools};

/// Runs the cluster until SIGTERM, a failure or, if it is tied to its caller, the end of standard
/// input. No process of the cluster outlives the call.
pub fn supervise(options: &Options) -> Result<()> {
    // A session of its own keeps the cluster up when the terminal that started it closes.
    rustix::process::setsid()?;
    // Each Service takes two descriptors, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let state = StateFolder::at(&options.dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ending = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = run(&state, options) => result.map(|()| Ending::Stopped),
            _ = terminate.recv() => Ok(Ending::Stopped),
            () = caller_gone(options.tied) => Ok(Ending::Abandoned),
        }
    });
    runtime.shutdown_background();
    state.ledger().end_all()?;
    match ending? {
        Ending::Stopped => Ok(()),
        Ending::Abandoned => state.destroy(),
    }
}

enum Ending {
    Stopped,
    /// Nobody is left to delete the folder.
    Abandoned,
}

async fn run(state: &StateFolder, options: &Options) -> Result<()> {
    let tools = tools::install()?;
    for name in ["helm", "kubectl"] {
        symlink(tools.join(name), state.tool(name))?;
    }
    let site = Arc::new(Site::create(state.clone())?);
    let client = api::client(&state.kubeconfig()).await?;
    let mut control_plane = ControlPlane::start(&site, tools, &client).await?;
    let announce = async {
        while !can_run_pods(&client, options.nodes).await {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(fs::write(state.ready_file(), "")?)
    };
    let node = node::run(site.clone(), client.clone(), options);
    tokio::select! {
        error = control_plane.failure() => Err(error),
        result = async { tokio::try_join!(node, announce) } => result.map(drop),
    }
}

/// Whether the controllers have furnished the default namespace and lifted the new nodes' taints.
async fn can_run_pods(client: &Client, nodes: u32) -> bool {
    let all = Api::<Node>::all(client.clone()).list(&ListParams::default()).await;
    let is_free = |node: &&Node| node.spec.as_ref().is_none_or(|spec| spec.taints.is_none());
    all.is_ok_and(|all| all.iter().filter(is_free).count() == nodes as usize)
        && Api::<ServiceAccount>::default_namespaced(client.clone()).get("default").await.is_ok()
        && Api::<ConfigMap>::default_namespaced(client.clone())
            .get("kube-root-ca.crt")
            .await
            .is_ok()
}

/// The caller holds the other end of standard input, which the kernel closes however it ends.
async fn caller_gone(tied: bool) {
    if !tied {
        return pending().await;
    }
    let (closed, on_close) = oneshot::channel::<()>();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(closed);
    });
    let _ = on_close.await;
}
