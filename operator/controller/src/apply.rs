//! Writes a plan to the API server and to the servers.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::events::v1::Event as ApiEvent;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use penstock_api::{InferenceService, InferenceServiceStatus, annotations, labels};
use serde_json::json;

use crate::keys::RootKey;
use crate::names::Owner;
use crate::observe::resources;
use crate::plan::{Action, Event};
use crate::pod_client::{self, Pushed};
use crate::render::{self, Kind, MANAGER};
use crate::world::Refusal;

const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const NOTE_BYTES: usize = 1024;
/// Makes a Deployment that shrinks stop the pods that are out of the Service first.
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Writes on behalf of one resource, as it was read.
pub struct Writer<'a> {
    pub client: &'a Client,
    pub resource: &'a DynamicObject,
    pub owner: &'a Owner,
    pub root_key: &'a RootKey,
}

pub enum Outcome {
    Done,
    /// A server is not ready for it. The plan has asked to be woken.
    Deferred,
    /// It will not pass by itself, and so belongs in the status.
    Refused(Refusal),
}

impl Writer<'_> {
    /// Fails with a conflict if the resource has changed since it was read. Server-side apply would
    /// leave the fields that another has written, as a restore from backup does.
    pub async fn status(&self, status: &InferenceServiceStatus) -> kube::Result<()> {
        let version = self.resource.resource_version();
        let steps = serde_json::from_value(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = Patch::<()>::Json(steps.map_err(kube::Error::SerdeError)?);
        let (api, params) = (resources(self.client, self.namespace()), managed());
        api.patch_status(&self.resource.name_any(), &params, &patch).await.map(drop)
    }

    pub async fn perform(&self, action: &Action) -> kube::Result<Outcome> {
        let written = match action {
            Action::Apply(child) => {
                let params = PatchParams::apply(MANAGER).force();
                let patch = Patch::Apply(&child.object);
                self.api(child.kind).patch(&child.name, &params, &patch).await.map(drop)
            }
            Action::Delete { kind, name } => self.delete(*kind, name).await,
            Action::Adopt { kind, name } => {
                let owners = json!({"metadata": {"ownerReferences": render::owned_by(self.owner)}});
                let (api, params) = (self.api(*kind), managed());
                ignoring(NOT_FOUND, api.patch_metadata(name, &params, &Patch::Merge(owners)).await)
            }
            Action::SelectGateway { pod, is_selected } => {
                let labels = json!({labels::SERVING: is_selected.then_some("true")});
                let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
                ignoring(NOT_FOUND, self.pods().patch_metadata(pod, &managed(), &patch).await)
            }
            Action::Select { pod, policy } => self.select(pod, policy.as_deref()).await,
            Action::WriteKeys { replace } => self.write_keys(*replace).await,
            Action::Assign { pod, ip, assignment } => {
                let key = self.root_key.derive(self.owner, render::GATEWAY_ADMIN_KEY);
                return Ok(match pod_client::assign(*ip, &key, assignment).await {
                    Pushed::Held => Outcome::Done,
                    Pushed::NotYet => Outcome::Deferred,
                    Pushed::Refused(cause) => Outcome::Refused(Refusal {
                        message: format!("Gateway {pod} refuses its assignment: {cause}"),
                        revision: None,
                    }),
                });
            }
            Action::Push { ip, active, candidate, revision, .. } => {
                let key = self.root_key.derive(self.owner, render::ADMIN_KEY);
                let pushed = pod_client::push(*ip, &key, active.as_ref(), candidate.as_ref());
                return Ok(match pushed.await {
                    Pushed::Held => Outcome::Done,
                    Pushed::NotYet => Outcome::Deferred,
                    Pushed::Refused(cause) => Outcome::Refused(Refusal {
                        message: format!("The server cannot run the policy: {cause}"),
                        revision: Some(revision.clone()),
                    }),
                });
            }
        };
        match written {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 413 | 422) => {
                let message = format!("Cannot {}: {}", describe(action), status.message);
                Ok(Outcome::Refused(Refusal { message, revision: None }))
            }
            written => written.map(|()| Outcome::Done),
        }
    }

    async fn delete(&self, kind: Kind, name: &str) -> kube::Result<()> {
        ignoring(NOT_FOUND, self.api(kind).delete(name, &DeleteParams::background()).await)
    }

    async fn select(&self, pod: &str, policy: Option<&str>) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {
            "labels": {labels::SERVING: policy.map(|_| "true")},
            "annotations": {DELETION_COST: policy.map(|_| "1"), annotations::POLICY: policy},
        }}));
        ignoring(NOT_FOUND, self.pods().patch_metadata(pod, &managed(), &patch).await)
    }

    /// By create and delete alone: the right to patch a Secret is the right to read it.
    async fn write_keys(&self, replace: bool) -> kube::Result<()> {
        let secret = render::keys(self.owner, |purpose| self.root_key.derive(self.owner, purpose));
        if replace {
            self.delete(Kind::Secret, &secret.name).await?;
        }
        let object = serde_json::from_value(secret.object).map_err(kube::Error::SerdeError)?;
        ignoring(CONFLICT, self.api(Kind::Secret).create(&PostParams::default(), &object).await)
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), self.namespace())
    }

    /// Not through kube's recorder, which folds events of one reason into the first one's note, and
    /// would show an old failure's summary for a new one.
    pub async fn publish(&self, event: &Event) -> kube::Result<()> {
        let now = Timestamp::now();
        let mut record = ApiEvent {
            action: Some("Reconcile".into()),
            event_time: Some(MicroTime(now)),
            note: Some(event.note[..event.note.floor_char_boundary(NOTE_BYTES)].into()),
            reason: Some(event.reason.into()),
            regarding: Some(self.resource.object_ref(&ApiResource::erase::<InferenceService>(&()))),
            reporting_controller: Some(MANAGER.into()),
            reporting_instance: Some(MANAGER.into()),
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            ..Default::default()
        };
        // `kubectl describe` lists these by name.
        record.metadata.name = Some(format!("penstock.{:x}", now.as_nanosecond()));
        let events = Api::namespaced(self.client.clone(), self.namespace());
        events.create(&PostParams::default(), &record).await.map(drop)
    }

    fn namespace(&self) -> &str {
        &self.owner.namespace
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), self.namespace(), &kind.resource())
    }
}

fn managed() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

fn ignoring<T>(code: u16, answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        answer => answer.map(drop),
    }
}

/// An action in a few words, for the log and for a refusal.
pub fn describe(action: &Action) -> String {
    match action {
        Action::Apply(child) => format!("apply {:?} {}", child.kind, child.name),
        Action::Delete { kind, name } => format!("delete {kind:?} {name}"),
        Action::Adopt { kind, name } => format!("adopt {kind:?} {name}"),
        Action::SelectGateway { pod, is_selected } => {
            format!(
                "{} gateway {pod} beside the servers",
                if *is_selected { "put" } else { "no longer put" }
            )
        }
        Action::Select { pod, policy: Some(id) } => {
            format!("send traffic to pod {pod}, policy {id}")
        }
        Action::Select { pod, policy: None } => format!("take traffic from pod {pod}"),
        Action::Push { pod, revision, .. } => format!("give pod {pod} the policy of {revision}"),
        Action::Assign { pod, assignment, .. } => {
            format!("give gateway {pod} its {} servers", assignment.upstreams.len())
        }
        Action::WriteKeys { .. } => "write the Secret with the operator's keys".into(),
    }
}
