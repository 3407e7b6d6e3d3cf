//! `/metrics` and `/healthz`.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use penstock_api::conditions::{READY, RECONCILING, STALLED};
use penstock_api::{InferenceServiceStatus, Verdict};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TEXT_FORMAT, TextEncoder,
};

use crate::names::Owner;
use crate::plan::ROLLOUT_REASONS;
use crate::world::World;

const VALID: &str = "the names in this file are valid and distinct";
const LONG_BUCKETS: [f64; 10] = [2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
const CONDITIONS: [&str; 3] = [READY, RECONCILING, STALLED];
const VERDICTS: [(Verdict, &str); 3] = [
    (Verdict::Passed, "passed"),
    (Verdict::Failed, "failed"),
    (Verdict::Inconclusive, "inconclusive"),
];
const OUTCOMES: [(&str, &str); 2] = [(READY, "ready"), (STALLED, "stalled")];

type Reading = fn(&World, &InferenceServiceStatus) -> i64;

#[rustfmt::skip]
const SERVICE_GAUGES: [(&str, &str, Reading); 4] = [
    ("desired_replicas", "Pods that are asked for.",
        |world, _| world.replicas as i64),
    ("ready_replicas", "Pods that are ready and get traffic.",
        |_, status| status.ready_replicas.into()),
    ("promoted", "1 once a revision has been given traffic.",
        |_, status| status.active_revision.is_some().into()),
    ("gate_overridden", "1 while the active revision rests on an override.",
        |_, status| status.promotions.first().is_some_and(|it| it.override_reason.is_some()).into()),
];

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub reconcile_seconds: Histogram,
    pub errors: IntCounter,
    pub reads: IntCounter,
    pub writes: IntCounter,
    pub events: IntCounterVec,
    gate_seconds: HistogramVec,
    rollout_seconds: HistogramVec,
    conditions: IntGaugeVec,
    service_gauges: [(IntGaugeVec, Reading); SERVICE_GAUGES.len()],
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let named = |name: &str, help: &str| Opts::new(name, help).namespace("penstock_operator");
        let counter = |name, help| listed(&registry, IntCounter::with_opts(named(name, help)));
        let times = |name, help, label| {
            let options = HistogramOpts::from(named(name, help)).buckets(LONG_BUCKETS.into());
            listed(&registry, HistogramVec::new(options, &[label]))
        };
        let of_service = |name: &str, help: &str, more: &[&str]| {
            let options = Opts::new(name, help).namespace("penstock_service");
            listed(
                &registry,
                IntGaugeVec::new(options, &[&["namespace", "service"], more].concat()),
            )
        };
        let leader = named("leader", "1 while this replica reconciles, and 0 on standby.");
        let reconciles = named("reconcile_duration_seconds", "Reconciles, failed ones included.");
        let events = named("events_total", "Gate runs, verdicts, promotions and faults.");
        let metrics = Self {
            leader: listed(&registry, IntGauge::with_opts(leader)),
            reconcile_seconds: listed(&registry, Histogram::with_opts(reconciles.into())),
            errors: counter("reconcile_errors_total", "Reconciles that failed."),
            reads: counter(
                "reads_total",
                "Gets and lists sent to the API server, but for watches and the Lease's.",
            ),
            writes: counter("writes_total", "Writes sent to the API server, but for the Lease's."),
            events: listed(&registry, IntCounterVec::new(events, &["reason"])),
            gate_seconds: times(
                "gate_duration_seconds",
                "From a gate's Job to its verdict.",
                "verdict",
            ),
            rollout_seconds: times(
                "rollout_duration_seconds",
                "From a change to its end.",
                "outcome",
            ),
            conditions: of_service("condition", "1 for the condition that holds.", &["condition"]),
            service_gauges: SERVICE_GAUGES
                .map(|(name, help, read)| (of_service(name, help, &[]), read)),
            registry,
        };
        for reason in ROLLOUT_REASONS {
            metrics.events.with_label_values(&[reason]);
        }
        for (_, verdict) in VERDICTS {
            metrics.gate_seconds.with_label_values(&[verdict]);
        }
        for (_, outcome) in OUTCOMES {
            metrics.rollout_seconds.with_label_values(&[outcome]);
        }
        metrics
    }

    /// Takes in a status that has been stored. `world` has the one before.
    pub fn record(&self, world: &World, new: &InferenceServiceStatus) {
        let (old, namespace, service) =
            (&world.status, &*world.owner.namespace, world.owner.label());
        for condition in CONDITIONS {
            let gauge = self.conditions.with_label_values(&[namespace, &service, condition]);
            gauge.set(holds(new, condition).into());
        }
        for (gauge, read) in &self.service_gauges {
            gauge.with_label_values(&[namespace, &service]).set(read(world, new));
        }

        if let Some((before, run)) = old.gate.as_ref().zip(new.gate.as_ref())
            && before.verdict == Verdict::Pending
            && (&before.revision, before.attempt) == (&run.revision, run.attempt)
            && let Some((_, verdict)) = VERDICTS.iter().find(|it| it.0 == run.verdict)
            && let Some(job) = world.jobs.iter().find(|job| Some(job.name_any()) == before.job)
            && let Some(start) = &job.metadata.creation_timestamp
        {
            self.gate_seconds.with_label_values(&[verdict]).observe(seconds_since(start));
        }
        if holds(old, RECONCILING)
            && let Some((_, outcome)) = OUTCOMES.iter().find(|it| holds(new, it.0))
            && let Some(start) = old.rollout.as_ref().and_then(|it| it.started_at.as_ref())
        {
            self.rollout_seconds.with_label_values(&[outcome]).observe(seconds_since(start));
        }
    }

    /// Drops the series of a resource that is gone.
    pub fn forget(&self, namespace: &str, name: &str) {
        let service =
            Owner { name: name.into(), namespace: namespace.into(), uid: String::new() }.label();
        for condition in CONDITIONS {
            let _ = self.conditions.remove_label_values(&[namespace, &service, condition]);
        }
        for (gauge, _) in &self.service_gauges {
            let _ = gauge.remove_label_values(&[namespace, &service]);
        }
    }

    pub fn routes(&self) -> Router {
        let registry = self.registry.clone();
        let metrics = async move || {
            let text = TextEncoder::new().encode_to_string(&registry.gather());
            ([(CONTENT_TYPE, TEXT_FORMAT)], text.expect(VALID))
        };
        Router::new().route("/metrics", get(metrics)).route("/healthz", get(async || "ok\n"))
    }
}

fn listed<T: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<T>) -> T {
    let series = made.expect(VALID);
    registry.register(Box::new(series.clone())).expect(VALID);
    series
}

fn holds(status: &InferenceServiceStatus, condition: &str) -> bool {
    status.conditions.iter().any(|it| it.type_ == condition && it.status == "True")
}

fn seconds_since(start: &Time) -> f64 {
    Timestamp::now().duration_since(start.0).as_secs_f64().max(0.0)
}
