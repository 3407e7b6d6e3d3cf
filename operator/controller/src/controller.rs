//! The loop: watches say when, and one reconcile observes, plans and applies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use penstock_api::{InferenceService, labels};

use crate::apply::{Outcome, Writer, describe};
use crate::autoscaler::Autoscalers;
use crate::defaults::Defaults;
use crate::gpus::GpuHolders;
use crate::metrics::Metrics;
use crate::names::Owner;
use crate::observe::{ask_gateways, ask_pods, explain_waits, find_gpu_holders, observe, resources};
use crate::plan::{self, Plan, plan};
use crate::pod_watch::PodWatch;
use crate::render::Kind;
use crate::root_key::RootKeySource;
use crate::world::{Refusal, World};
use crate::{evidence, records, render};

/// Every watch is of metadata alone, so no spec, however odd, can break one.
type Watched = PartialObjectMeta<InferenceService>;

/// Catches a deletion that happened while a watch was down.
const RESYNC: Duration = Duration::from_mins(5);
const DEBOUNCE: Duration = Duration::from_millis(50);
const CONCURRENCY: u16 = 8;
/// A reconcile that hangs on a dead connection would hold its resource for ever.
const TIMEOUT: Duration = Duration::from_mins(1);
/// Logs come from a node, which may be down.
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

struct Context {
    client: Client,
    defaults: Defaults,
    root_key: RootKeySource,
    gpus: GpuHolders,
    autoscalers: Autoscalers,
    pod_watch: PodWatch,
    metrics: Metrics,
    retries: Mutex<HashMap<ObjectRef<Watched>, Retry>>,
}

/// The pause after any watch fails, which holds up all of them. The default doubles to 30 s, and
/// each watch fails in turn when the API server restarts, so it would take minutes to see again.
struct WatchPause;

impl Iterator for WatchPause {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }
}

impl Backoff for WatchPause {
    fn reset(&mut self) {}
}

/// What is remembered of a resource whose last reconcile failed.
#[derive(Default)]
struct Retry {
    failures: u32,
    /// The generation, and what was refused of it.
    refusal: Option<(i64, Refusal)>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("{}", refusal.message)]
    Refused { generation: i64, refusal: Refusal },
    #[error("{0:#}")]
    RootKey(anyhow::Error),
    #[error("the API server did not answer in {TIMEOUT:?}")]
    TimedOut,
}

pub async fn require_crd(client: &Client, namespace: Option<&str>) -> anyhow::Result<()> {
    match scoped::<Watched>(client, namespace).list(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => bail!(
            "the cluster has no InferenceService definition; install the Helm chart, or run \
             `penstock-operator crd | kubectl apply --server-side -f -`"
        ),
        Err(kube::Error::Api(status)) => bail!("cannot list InferenceServices: {}", status.message),
        listed => listed.map(drop).context("cannot reach the API server"),
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(
    client: Client,
    namespace: Option<&str>,
    defaults: Defaults,
    root_key: RootKeySource,
    metrics: Metrics,
) {
    let ours = || watcher::Config::default().labels(labels::SERVICE);
    let (scaled, to_reconcile) = futures::channel::mpsc::unbounded::<Owner>();
    let controller =
        Controller::new(scoped::<Watched>(&client, namespace), watcher::Config::default())
            .watches(scoped(&client, namespace), ours(), owner_of::<ConfigMap>)
            .watches(scoped(&client, namespace), ours(), owner_of::<Deployment>)
            .watches(scoped(&client, namespace), ours(), owner_of::<Job>)
            .watches(scoped(&client, namespace), ours(), owner_of::<PersistentVolumeClaim>)
            .watches(scoped(&client, namespace), ours(), owner_of::<Pod>)
            .watches(scoped(&client, namespace), ours(), owner_of::<PodDisruptionBudget>)
            .watches(scoped(&client, namespace), ours(), owner_of::<Service>)
            .reconcile_on(to_reconcile.map(|it| ObjectRef::new(&it.name).within(&it.namespace)))
            .with_config(controller::Config::default().debounce(DEBOUNCE).concurrency(CONCURRENCY))
            .trigger_backoff(WatchPause)
            .shutdown_on_signal();
    let pod_watch = PodWatch::start(scaled.clone());
    let (autoscalers, (gpus, retries)) = (Autoscalers::new(scaled), Default::default());
    let context = Arc::new(Context {
        client,
        defaults,
        root_key,
        gpus,
        autoscalers,
        pod_watch,
        metrics,
        retries,
    });
    let mut outcomes = std::pin::pin!(controller.run(reconcile, back_off, context.clone()));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(controller::Error::QueueError(error)) => tracing::warn!(%error, "a watch failed"),
            Err(controller::Error::ObjectNotFound(gone)) => {
                let namespace = gone.namespace.as_deref().unwrap_or_default();
                context.metrics.forget(namespace, &gone.name);
                context.autoscalers.forget(namespace, &gone.name);
                context.pod_watch.forget(namespace, &gone.name);
                context.retries().retain(|kept, _| {
                    (&kept.namespace, &kept.name) != (&gone.namespace, &gone.name)
                });
            }
            _ => {}
        }
    }
}

fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name))
}

#[expect(clippy::needless_pass_by_value, reason = "the signature is kube's")]
fn owner_of<K>(child: PartialObjectMeta<K>) -> Option<ObjectRef<Watched>> {
    let name = child.metadata.annotations.as_ref()?.get(render::OWNER)?;
    Some(ObjectRef::new(name).within(child.metadata.namespace.as_ref()?))
}

async fn reconcile(watched: Arc<Watched>, context: Arc<Context>) -> Result<Action, Error> {
    let key = ObjectRef::from_obj(&*watched);
    let timer = context.metrics.reconcile_seconds.start_timer();
    let outcome = tokio::time::timeout(TIMEOUT, Box::pin(context.step(&key))).await;
    timer.observe_duration();
    let wait = outcome.map_err(|_| Error::TimedOut)??;
    // A refusal that has lifted is still in the status, and takes one more plan to leave it.
    let was_refused = context.retries().remove(&key).is_some_and(|it| it.refusal.is_some());
    Ok(Action::requeue(if was_refused { Duration::ZERO } else { wait }))
}

#[expect(clippy::needless_pass_by_value, reason = "the signature is kube's")]
fn back_off(watched: Arc<Watched>, error: &Error, context: Arc<Context>) -> Action {
    context.metrics.errors.inc();
    tracing::warn!(namespace = watched.namespace(), name = watched.name_any(), "{error}");
    let mut retries = context.retries();
    let retry = retries.entry(ObjectRef::from_obj(&*watched)).or_default();
    if let Error::Refused { generation, refusal } = error {
        retry.refusal = Some((*generation, refusal.clone()));
    }
    let wait = Duration::from_millis(250) * (1 << retry.failures.min(16));
    retry.failures = retry.failures.saturating_add(1);
    Action::requeue(wait.min(RESYNC))
}

impl Context {
    fn retries(&self) -> MutexGuard<'_, HashMap<ObjectRef<Watched>, Retry>> {
        self.retries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One reconcile. It returns how long the next may wait.
    async fn step(&self, key: &ObjectRef<Watched>) -> Result<Duration, Error> {
        let namespace = key.namespace.as_deref().unwrap_or_default();
        let resource = resources(&self.client, namespace).get_opt(&key.name).await?;
        // Owner references remove the children of a resource that is being deleted.
        let Some(resource) = resource.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            self.autoscalers.forget(namespace, &key.name);
            self.pod_watch.forget(namespace, &key.name);
            return Ok(RESYNC);
        };
        let root_key = self.root_key.read().map_err(Error::RootKey)?;
        let mut world = observe(&self.client, &resource).await?;
        ask_pods(&mut world, &root_key).await;
        ask_gateways(&mut world, &root_key).await;
        self.pod_watch.follow(&world, &root_key);
        self.autoscalers.set_replicas(&mut world, &root_key);
        world.replicas = world.held_replicas().unwrap_or(world.replicas);
        explain_waits(&mut world, &self.client).await;
        find_gpu_holders(&mut world, &self.client, &self.gpus).await;
        world.refusal = (self.retries().get(key).and_then(|it| it.refusal.clone()))
            .and_then(|(generation, refusal)| (generation == world.generation).then_some(refusal));
        let mut plan = plan(&world, &self.defaults);

        let (client, owner) = (&self.client, &world.owner);
        let writer = Writer { client, resource: &resource, owner, root_key: &root_key };
        if let Some((sources, failure)) =
            plan.evidence.as_ref().zip(plan.status.last_failure.as_mut())
        {
            let collected = evidence::collect(writer.pods(), sources, failure);
            let _ = tokio::time::timeout(LOG_TIMEOUT, collected).await;
        }
        // Before the promotion, so that every new replica finds it. A missing one blocks nothing.
        if let Some(source) = &plan.record {
            let stored = tokio::time::timeout(LOG_TIMEOUT, records::store(&writer, source)).await;
            if let Err(error) = stored.map_err(anyhow::Error::from).flatten() {
                let note = format!("The gate's record could not be kept: {error:#}");
                plan.events.push(plan::Event { warning: true, reason: "RecordLost", note });
            }
        }
        if plan.status != world.status {
            self.metrics.writes.inc();
            match writer.status(&plan.status).await {
                // The plan is stale, and the change that made it so brings another.
                Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(DEBOUNCE),
                written => written?,
            }
        }
        self.metrics.record(&world, &plan.status);
        self.announce(&writer, &plan.events).await;
        // No watch sees a server take a policy.
        if self.act(&writer, &world, &plan).await? {
            return Ok(Duration::ZERO);
        }
        let wait = plan.wake_at.map(|time| world.now.duration_until(time).unsigned_abs());
        Ok(wait.map_or(RESYNC, |wait| wait.min(RESYNC)))
    }

    async fn announce(&self, writer: &Writer<'_>, events: &[plan::Event]) {
        let (namespace, name) = (&writer.owner.namespace, &writer.owner.name);
        for event in events {
            tracing::info!(namespace, name, note = event.note, "{}", event.reason);
            self.metrics.events.with_label_values(&[event.reason]).inc();
            self.metrics.writes.inc();
            if let Err(error) = writer.publish(event).await {
                tracing::warn!(namespace, name, %error, "cannot publish an event");
            }
        }
    }

    /// Tries every action, so that a refused candidate cannot keep traffic from a replacement pod.
    /// It returns whether a server took a policy.
    async fn act(&self, writer: &Writer<'_>, world: &World, plan: &Plan) -> Result<bool, Error> {
        let (namespace, name) = (&world.owner.namespace, &world.owner.name);
        let (mut first_error, mut pushed) = (None, false);
        for action in &plan.actions {
            let is_push = matches!(action, plan::Action::Push { .. } | plan::Action::Assign { .. });
            self.metrics.writes.inc_by((!is_push).into());
            match writer.perform(action).await {
                Ok(Outcome::Done) => {
                    tracing::info!(namespace, name, "{}", describe(action));
                    pushed |= is_push;
                    if let plan::Action::Delete { kind: Kind::PersistentVolumeClaim, name } = action
                    {
                        let note = format!("No revision or rollback needs the claim {name}.");
                        self.announce(
                            writer,
                            &[plan::Event { warning: false, reason: "CacheDeleted", note }],
                        )
                        .await;
                    }
                }
                Ok(Outcome::Deferred) => {}
                Ok(Outcome::Refused(refusal)) => {
                    first_error
                        .get_or_insert(Error::Refused { generation: world.generation, refusal });
                }
                Err(error) => _ = first_error.get_or_insert(error.into()),
            }
        }
        first_error.map_or(Ok(pushed), Err)
    }
}
