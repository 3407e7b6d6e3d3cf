//! A pod's status, as a function of the states of its containers.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateWaiting, ContainerStatus, PodSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::images::Images;

pub fn now() -> Time {
    Time(Timestamp::now())
}

pub fn waiting(reason: &str, message: Option<String>) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: Some(reason.into()), message };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone, PartialEq)]
pub struct Progress {
    init: Vec<ContainerStatus>,
    main: Vec<ContainerStatus>,
    /// Whether every readiness gate's condition is true.
    pub passes_gates: bool,
    /// Set once no container will run again.
    pub outcome: Option<Outcome>,
}

impl Progress {
    pub fn new(spec: &PodSpec, images: &Images) -> Self {
        let reason =
            if spec.init_containers.is_some() { "PodInitializing" } else { "ContainerCreating" };
        let initial = |container: &Container| ContainerStatus {
            name: container.name.clone(),
            image: container.image.clone().unwrap_or_default(),
            image_id: images.id(container.image.as_deref().unwrap_or_default()),
            state: Some(waiting(reason, None)),
            ..ContainerStatus::default()
        };
        Self {
            init: spec.init_containers.iter().flatten().map(initial).collect(),
            main: spec.containers.iter().map(initial).collect(),
            passes_gates: spec.readiness_gates.is_none(),
            outcome: None,
        }
    }

    pub fn container(&mut self, name: &str) -> &mut ContainerStatus {
        let mut all = self.init.iter_mut().chain(&mut self.main);
        all.find(|status| status.name == name).expect("the container is one of the pod's")
    }

    fn phase(&self) -> &'static str {
        let has_run = |status: &ContainerStatus| {
            status.last_state.is_some()
                || status.state.as_ref().is_some_and(|s| s.waiting.is_none())
        };
        match self.outcome {
            Some(Outcome::Succeeded) => "Succeeded",
            Some(Outcome::Failed) => "Failed",
            None if self.main.iter().all(has_run) => "Running",
            None => "Pending",
        }
    }

    fn conditions(&self) -> [(&'static str, bool); 3] {
        let exit_code =
            |status: &ContainerStatus| Some(status.state.as_ref()?.terminated.as_ref()?.exit_code);
        let initialized = self.init.iter().all(|status| exit_code(status) == Some(0));
        let ready = self.main.iter().all(|status| status.ready);
        [
            ("Initialized", initialized),
            ("ContainersReady", ready),
            ("Ready", ready && self.passes_gates),
        ]
    }
}

/// Remembers when each condition last changed.
#[derive(Default)]
pub struct Transitions(HashMap<&'static str, (bool, Time)>);

impl Transitions {
    /// The fields of a pod's status that follow from its progress.
    pub fn status(&mut self, progress: &Progress) -> Value {
        let conditions = progress.conditions().map(|(name, holds)| {
            let known = self.0.entry(name).or_insert_with(|| (holds, now()));
            if known.0 != holds {
                *known = (holds, now());
            }
            let status = if holds { "True" } else { "False" };
            json!({"type": name, "status": status, "lastTransitionTime": known.1})
        });
        json!({
            "phase": progress.phase(),
            "conditions": conditions,
            "initContainerStatuses": progress.init,
            "containerStatuses": progress.main,
        })
    }
}
