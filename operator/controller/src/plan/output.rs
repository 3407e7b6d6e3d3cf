//! What a plan consists of.

use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use penstock_api::{InferenceServiceStatus, labels};
use penstock_traffic::Assignment;

use crate::objects::label;
use crate::render::{Child, Kind, MANAGER};
use crate::revision::PolicyFile;

#[derive(Debug, Default)]
pub struct Plan {
    pub status: InferenceServiceStatus,
    pub actions: Vec<Action>,
    /// To publish once the status is written.
    pub events: Vec<Event>,
    /// The logs to copy into a new `status.last_failure`, before their pods go.
    pub evidence: Option<Evidence>,
    /// A record to keep, before the status is written.
    pub record: Option<RecordSource>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Apply(Child),
    Delete {
        kind: Kind,
        name: String,
    },
    /// Makes the resource the owner of a child that cannot be applied again.
    Adopt {
        kind: Kind,
        name: String,
    },
    /// Gives a gateway the label by which the Service selects servers, or takes it away.
    SelectGateway {
        pod: String,
        is_selected: bool,
    },
    /// Puts a pod that holds this policy behind the Service, or with `None` takes it out.
    Select {
        pod: String,
        policy: Option<String>,
    },
    /// Tells a server which policies to hold.
    Push {
        pod: String,
        ip: IpAddr,
        active: Option<PolicyFile>,
        candidate: Option<PolicyFile>,
        /// The revision to blame if the server refuses.
        revision: String,
    },
    /// Tells a gateway its servers.
    Assign {
        pod: String,
        ip: IpAddr,
        assignment: Assignment,
    },
    /// Makes the keys' Secret. The operator cannot see it, so it is told whether to trust one that
    /// is there.
    WriteKeys {
        replace: bool,
    },
}

/// The pods whose logs explain a failure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    pub gate_pod: Option<String>,
    pub server_pod: Option<String>,
    /// The server has restarted, so the log to keep is that of its previous run.
    pub restarted: bool,
}

/// The gate whose log has the record of a revision.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordSource {
    pub gate_pod: String,
    pub revision: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
}

impl Plan {
    pub(super) fn wake(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |other| other.min(at)));
    }

    pub(super) fn is_halted(&self) -> bool {
        self.status.rollout.as_ref().is_some_and(penstock_api::RolloutClock::is_halted)
    }
}

/// `None` for an object that is already on its way out, or that someone else gave our label.
pub fn delete(kind: Kind, object: &impl ResourceExt) -> Option<Action> {
    let lives = object.meta().deletion_timestamp.is_none();
    (lives && is_managed(object)).then(|| Action::Delete { kind, name: object.name_any() })
}

pub fn is_managed(object: &impl ResourceExt) -> bool {
    label(object, labels::MANAGED_BY) == Some(MANAGER)
}
