//! The Prometheus page. Every series exists from the first scrape.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use penstock_policy::OverQuota;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

use crate::access::Access;
use crate::caller::{Caller, Identity};
use crate::demand::Load;
use crate::error::Refusal;

const REQUESTS: &str = "concurrent_requests";
const TOKENS: &str = "tokens_per_minute";
const VALID: &str = "the names in this file are valid and distinct";

pub struct Metrics {
    registry: Registry,
    pub load: Load,
    pub ready: IntGauge,
    pub answers: IntCounterVec,
    pub warm_routes: IntCounter,
    pub retries: IntCounter,
    pub resumes: IntCounter,
    pub lost_streams: IntCounter,
    pub handoffs: IntCounter,
    pub recomputed: IntCounter,
    /// These two have the servers' names, since no server sees a request that is refused here.
    unauthorized: IntCounter,
    over_quota: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Self {
        fn listed<T: Collector + Clone + 'static>(registry: &Registry, series: T) -> T {
            registry.register(Box::new(series.clone())).expect(VALID);
            series
        }
        let registry = Registry::new();
        let named = |name: &str, help: &str| Opts::new(name, help).namespace("penstock_gateway");
        let gauge =
            |name, help| listed(&registry, IntGauge::with_opts(named(name, help)).expect(VALID));
        let counter =
            |name, help| listed(&registry, IntCounter::with_opts(named(name, help)).expect(VALID));
        let answers = named("responses_total", "Responses, by status.");
        let answers = listed(&registry, IntCounterVec::new(answers, &["code"]).expect(VALID));
        for code in ["200", "401", "429", "502", "503"] {
            answers.with_label_values(&[code]);
        }
        let unauthorized =
            IntCounter::new("penstock_unauthorized_requests_total", "Requests that got 401.");
        let over_quota = Opts::new("penstock_tenant_refusals_total", "Requests that got 429.");
        let over_quota = IntCounterVec::new(over_quota, &["tenant", "reason"]);
        let Load { requests, held } = Load::new();
        Self {
            unauthorized: listed(&registry, unauthorized.expect(VALID)),
            over_quota: listed(&registry, over_quota.expect(VALID)),
            load: Load { requests: listed(&registry, requests), held: listed(&registry, held) },
            ready: gauge("upstreams_ready", "Servers that can take a request."),
            answers,
            warm_routes: counter("warm_routes_total", "Requests sent where their prompt has been."),
            retries: counter("retries_total", "Requests sent again before any of their answer."),
            resumes: counter("resumes_total", "Streams that another connection took over."),
            lost_streams: counter("lost_streams_total", "Streams that could not be resumed."),
            handoffs: counter("handoffs_total", "Prompts that a prefill server handed over."),
            recomputed: counter("handoffs_failed_total", "Hand-offs that had to be recomputed."),
            registry,
        }
    }

    /// Gives each tenant with a quota its series, and drops those of any that has gone.
    pub fn follow_tenants(&self, before: &Access, now: &Access) {
        let has_gone = |name: &str| now.limited().all(|tenant| tenant.name != name);
        for reason in [REQUESTS, TOKENS] {
            for tenant in before.limited().filter(|tenant| has_gone(&tenant.name)) {
                let _ = self.over_quota.remove_label_values(&[&*tenant.name, reason]);
            }
            for tenant in now.limited() {
                self.over_quota.with_label_values(&[&*tenant.name, reason]);
            }
        }
    }

    pub fn count(&self, refusal: &Refusal) {
        match refusal {
            Refusal::Unauthorized => self.unauthorized.inc(),
            Refusal::OverQuota(tenant, over) => {
                let reason = match over {
                    OverQuota::Requests { .. } => REQUESTS,
                    OverQuota::Tokens { .. } => TOKENS,
                };
                self.over_quota.with_label_values(&[&**tenant, reason]).inc();
            }
            _ => {}
        }
    }

    pub fn page(&self, shows_tenants: bool) -> Response {
        let (mut series, by_tenant) = (self.registry.gather(), self.over_quota.collect());
        series.retain(|family| {
            shows_tenants || by_tenant.iter().all(|it| it.name() != family.name())
        });
        encode(&series)
    }

    /// The public port's page. It names no tenant but the caller, and counts for a tenant only its
    /// own requests.
    pub fn page_for(&self, caller: &Caller) -> Response {
        let Identity::Tenant(tenant) = &caller.identity else { return self.page(false) };
        let mut by_tenant = self.over_quota.collect();
        for family in &mut by_tenant {
            family.mut_metric().retain(|metric| {
                let mut labels = metric.get_label().iter();
                labels.any(|label| label.name() == "tenant" && label.value() == tenant.name)
            });
        }
        by_tenant.retain(|family| !family.get_metric().is_empty());
        let (load, mut series) = (&caller.account.load, self.ready.collect());
        series.extend([load.requests.collect(), load.held.collect(), by_tenant].concat());
        encode(&series)
    }
}

fn encode(series: &[MetricFamily]) -> Response {
    let page = TextEncoder::new().encode_to_string(series).expect(VALID);
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], page).into_response()
}
