//! The life of one pod: volumes, init containers, containers, status and deletion.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::container::{self, Restart};
use super::sandbox::{Deadline, Sandbox};
use super::status::{Outcome, Progress, Transitions, now};
use super::{Node, attachment, seconds, volumes};
use crate::images::Images;

pub struct PodHandle {
    deadline: watch::Sender<Deadline>,
    progress: watch::Sender<Progress>,
}

impl PodHandle {
    pub fn start(node: Arc<Node>, pod: Arc<Pod>) -> Self {
        let (sender, deadline) = watch::channel(None);
        let spec = pod.spec.clone().unwrap_or_default();
        let progress = watch::Sender::new(Progress::new(&spec, &Images::of(&node.site.state)));
        let sandbox = Sandbox {
            name: pod.name_any(),
            namespace: pod.namespace().unwrap_or_default(),
            ip: node.site.addresses.next_pod(),
            folder: node.site.state.join("pods").join(pod.uid().unwrap_or_default()),
            progress: progress.clone(),
            deadline,
            spec,
            pod,
            node,
        };
        tokio::spawn(async move { Box::pin(sandbox.run()).await });
        Self { deadline: sender, progress }
    }

    /// Takes in what others have written to the pod.
    pub fn update(&self, pod: &Pod) {
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            self.stop_within(seconds(grace));
        }
        let conditions = || pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        let mut gates = pod.spec.iter().flat_map(|it| it.readiness_gates.iter().flatten());
        let passes = gates.all(|gate| {
            conditions().any(|it| it.type_ == gate.condition_type && it.status == "True")
        });
        self.progress
            .send_if_modified(|it| std::mem::replace(&mut it.passes_gates, passes) != passes);
    }

    /// A later call can bring the deadline forward, but not put it off.
    fn stop_within(&self, grace: Duration) {
        let wanted = Instant::now() + grace;
        if self.deadline.borrow().is_none_or(|deadline| wanted < deadline) {
            self.deadline.send_replace(Some(wanted));
        }
    }
}

impl Drop for PodHandle {
    fn drop(&mut self) {
        self.stop_within(Duration::ZERO);
    }
}

impl Sandbox {
    async fn run(&self) {
        let work = async {
            let outcome = tokio::select! {
                outcome = self.run_containers() => outcome,
                never = self.keep_volumes_fresh() => never,
            };
            self.progress.send_modify(|progress| progress.outcome = Some(outcome));
        };
        tokio::join!(work, self.report());
        self.told_to_stop().await;
        let _ = fs::remove_dir_all(&self.folder);
        self.confirm_deletion().await;
    }

    async fn run_containers(&self) -> Outcome {
        if !attachment::wait_for_volumes(self).await {
            return Outcome::Failed;
        }
        let (init_restart, restart) = match self.spec.restart_policy.as_deref() {
            Some("Never") => (Restart::Never, Restart::Never),
            Some("OnFailure") => (Restart::OnFailure, Restart::OnFailure),
            _ => (Restart::OnFailure, Restart::Always),
        };
        for init in self.spec.init_containers.iter().flatten() {
            if container::run(self, init, init_restart).await == Outcome::Failed {
                return Outcome::Failed;
            }
        }
        let runs = self.spec.containers.iter().map(|main| container::run(self, main, restart));
        if join_all(runs).await.contains(&Outcome::Failed) {
            Outcome::Failed
        } else {
            Outcome::Succeeded
        }
    }

    async fn keep_volumes_fresh(&self) -> ! {
        loop {
            sleep(seconds(2)).await;
            // A volume whose source has gone keeps what it has, as under a kubelet.
            let _ = volumes::sync(self).await;
        }
    }

    /// Tells the API server of each change, up to and including the outcome.
    async fn report(&self) {
        let (mut changes, mut transitions) = (self.progress.subscribe(), Transitions::default());
        let started = now();
        loop {
            let progress = changes.borrow_and_update().clone();
            let mut status = transitions.status(&progress);
            status["startTime"] = json!(started);
            status["hostIP"] = json!(self.node.site.addresses.host());
            status["podIP"] = json!(self.ip);
            status["podIPs"] = json!([{"ip": self.ip}]);
            let patch =
                Patch::Strategic(json!({"metadata": {"uid": self.pod.uid()}, "status": status}));
            match self.api::<Pod>().patch_status(&self.name, &PatchParams::default(), &patch).await
            {
                Ok(_) if progress.outcome.is_some() => return,
                // Repeating it now and then undoes what a controller wrote while the machine slept.
                Ok(_) => drop(timeout(seconds(30), changes.changed()).await),
                Err(_) if self.is_gone() => return,
                Err(error) => self.pause_after("reporting", &error).await,
            }
        }
    }

    async fn confirm_deletion(&self) {
        let same_pod = Preconditions { uid: self.pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        while !self.is_gone()
            && let Err(error) = self.api::<Pod>().delete(&self.name, &at_once).await
        {
            self.pause_after("deleting", &error).await;
        }
    }

    /// Whether the pod has left the API server, which is when its handle is dropped.
    fn is_gone(&self) -> bool {
        self.deadline.has_changed().is_err()
    }

    async fn pause_after(&self, doing: &str, error: &kube::Error) {
        sleep(seconds(1)).await;
        if !self.is_gone() {
            eprintln!("{doing} the pod {}/{}: {error}", self.namespace, self.name);
        }
    }
}
