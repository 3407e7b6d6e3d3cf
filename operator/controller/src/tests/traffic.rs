//! Autoscaling, gateways and canaries.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use penstock_traffic::{Pool, Reading};
use penstock_wire::status::{CanaryCounts, PodStatus};
use serde_json::json;

use super::cluster::{WRONG, set_status};
use super::gateways::selects_the_gateway;
use super::sim::Sim;
use crate::autoscaler::{present_replicas, reading};
use crate::objects::{is_selected, named};
use crate::world::ProbeError;

impl Sim {
    /// Lets the canary serve, and time pass.
    fn serve_canary(&mut self, seconds: i64, [requests, errors, slow]: [u64; 3]) {
        let step = self.assignment().canary.clone().unwrap().step;
        self.world.gateway_reports.values_mut().flatten().next().unwrap().canary =
            CanaryCounts { step, requests, errors, slow };
        self.world.now += SignedDuration::from_secs(seconds);
        self.settle();
    }

    fn canary_percent(&self) -> Option<u32> {
        self.assignment().canary.as_ref().map(|it| it.percent)
    }
}

#[test]
fn the_service_moves_to_a_gateway_only_once_one_is_ready_and_back_before_it_goes() {
    let (mut sim, _) = Sim::serving(2);
    let pods = sim.pod_names();
    sim.edit(&json!({"gateway": {}}));
    sim.reconcile();
    assert!(!selects_the_gateway(&sim.world));
    assert_eq!(sim.state(), ("Reconciling", "UpdatingGateway"));
    sim.settle();
    assert!(selects_the_gateway(&sim.world) && !sim.assignment().upstreams.is_empty());
    assert_eq!((sim.state(), sim.pod_names()), (("Ready", "Serving"), pods));

    sim.edit(&json!({"gateway": null}));
    sim.reconcile();
    assert!(sim.world.gateways().all(is_selected), "it will drain as a terminating endpoint");
    sim.reconcile();
    assert_eq!(
        (selects_the_gateway(&sim.world), sim.world.auxiliary_deployments.len()),
        (false, 1)
    );
    sim.settle();
    assert_eq!(sim.world.auxiliary_deployments.len(), 1, "the servers are being registered");
    sim.wait();
    sim.settle();
    assert_eq!(sim.world.auxiliary_deployments.len(), 0);
}

#[test]
fn a_quota_brings_a_gateway_which_is_given_the_policy_and_not_the_admin_key() {
    let tenants = json!([{"name": "a", "limits": {"tokensPerMinute": 9}}]);
    let (sim, _) = Sim::settled(&json!({"tenants": tenants, "apiKeysSecret": "keys"}));
    assert!(sim.assignment().policy.as_ref().unwrap().contains("tokensPerMinute: 9"));
    let volumes = &json!(sim.world.gateways().next())["spec"]["volumes"];
    let items = volumes[1]["secret"]["items"].as_array().unwrap().iter().map(|it| &it["key"]);
    assert_eq!(items.collect::<Vec<_>>(), ["gateway", "gateway-admin"]);
}

#[test]
fn quotas_keep_their_gateway_until_a_spec_without_them_has_passed() {
    let tenants = json!([{"name": "a", "limits": {"tokensPerMinute": 9}}]);
    let (mut sim, _) = Sim::settled(&json!({"tenants": tenants, "apiKeysSecret": "keys"}));
    sim.edit(&json!({"tenants": [{"name": "a"}], "reversePrompts": [WRONG]}));
    sim.settle();
    assert_eq!((sim.state().1, selects_the_gateway(&sim.world)), ("GateFailed", true));
    assert!(sim.assignment().policy.as_ref().unwrap().contains("tokensPerMinute: 9"));
    sim.edit(&json!({"reversePrompts": null}));
    sim.settle();
    sim.wait();
    sim.settle();
    assert_eq!((sim.state().1, sim.world.auxiliary_deployments.len()), ("Serving", 0));
}

#[test]
fn a_gateway_is_given_the_servers_origins() {
    let variable = json!([{"name": "LLAMA_ARG_CORS_ORIGINS", "value": "https://a.test"}]);
    for (args, env) in [
        (json!(["--cors-origins", "*", "--cors-origins", "https://a.test"]), json!([])),
        (json!(["--cors-origins=https://a.test"]), json!([])),
        (json!([]), variable),
    ] {
        let (sim, _) =
            Sim::settled(&json!({"gateway": {}, "server": {"args": args}, "pod": {"env": env}}));
        let given = json!(sim.world.gateways().next())["spec"]["containers"][0]["args"].to_string();
        assert!(given.contains(r#""--cors-origins","https://a.test""#), "{given}");
    }
}

#[test]
fn a_drain_takes_one_gateway_at_a_time_or_none() {
    for (declared, expected) in [(3, 1), (0, 0)] {
        let budget = json!({"maxUnavailable": declared});
        let (sim, _) = Sim::settled(&json!({"gateway": {}, "disruptionBudget": budget}));
        let (budget, service) = (
            json!(named(&sim.world.budgets, "chat-penstock-gateway").unwrap().spec),
            json!(sim.world.service),
        );
        assert_eq!(budget["selector"]["matchLabels"], service["spec"]["selector"]);
        assert_eq!(budget["maxUnavailable"], expected);
    }
}

#[test]
fn an_evicted_prefill_pod_is_no_longer_sent_prompts() {
    let (mut sim, _) = Sim::settled(&json!({"prefill": {}}));
    assert_eq!(sim.assigned_to(Pool::Prefill), 1);
    let evicted = sim.world.prefill_pods().next().cloned().unwrap();
    let pod = sim.world.pods.iter_mut().find(|pod| **pod == evicted).unwrap();
    set_status(pod, json!({"phase": "Failed", "podIP": "10.0.0.1"}));
    sim.reconcile();
    assert_eq!((sim.assigned_to(Pool::Prefill), sim.state().1), (0, "UpdatingGateway"));
}

#[test]
fn a_service_at_zero_wakes_one_pod_for_each_gate() {
    let mut sim = Sim::new(&json!({"gateway": {}, "replicas": 0}));
    let changes = [
        json!({}),
        json!({"model": {"uri": "hf://owner/other"}}),
        json!({"sampling": {"temperature": 0.5}}),
    ];
    for (gates, change) in (1..).zip(changes) {
        sim.edit(&change);
        sim.run_until(|sim| {
            assert!(sim.pod_names().len() <= 1);
            false
        });
        assert_eq!((sim.state(), sim.gates_run), (("Ready", "ScaledToZero"), gates));
        assert_eq!(sim.world.status.active_revision, Some(sim.wanted()));
        assert!(!sim.has_a_server());
    }
    sim.edit(&json!({"replicas": 3}));
    sim.settle();
    assert_eq!((sim.traffic().len(), sim.gates_run, present_replicas(&sim.world)), (3, 3, 3));
}

fn canary() -> (Sim, String) {
    let steps = json!([{"percent": 10, "seconds": 60}, {"percent": 50, "seconds": 60}]);
    let rollout = json!({"canary": {"steps": steps, "maxLatencyMilliseconds": 900}});
    let (mut sim, old) = Sim::settled(&json!({"replicas": 4, "rollout": rollout}));
    sim.use_model("hf://owner/other");
    sim.settle();
    assert_eq!((sim.state(), sim.canary_percent()), (("Reconciling", "CanaryStep"), Some(10)));
    assert!(sim.assignment().upstreams.iter().any(|it| it.pool == Pool::Canary));
    (sim, old)
}

#[test]
fn a_canary_step_ends_only_with_its_time_its_requests_and_every_gateways_word() {
    let (mut sim, old) = canary();
    sim.serve_canary(59, [100, 5, 5]);
    sim.serve_canary(1, [9, 0, 0]);
    sim.world.gateway_reports.insert("other".into(), Err(ProbeError::Unreachable(String::new())));
    sim.serve_canary(1, [100, 0, 0]);
    assert_eq!(sim.canary_percent(), Some(10));
    sim.world.gateway_reports.remove("other");
    sim.settle();
    assert_eq!((sim.canary_percent(), sim.replicas_of(&sim.wanted())), (Some(50), Some(2)));
    assert_eq!(sim.traffic(), [&old; 4], "no Service or pool selects a canary");

    sim.serve_canary(60, [100, 0, 0]);
    assert_eq!((sim.state(), sim.canary_percent()), (("Ready", "Serving"), None));
    assert_eq!(sim.traffic(), [&sim.wanted(); 4]);
    sim.use_model("hf://owner/repo");
    sim.settle();
    assert_eq!(sim.traffic(), [&old; 4], "a return is not held up");
}

#[test]
fn a_canary_that_fails_or_is_slow_is_rolled_back_until_it_is_run_again() {
    for (tally, words) in [([100, 6, 0], "6 of 100 requests failed"), ([100, 0, 6], "over 900 ms")]
    {
        let (mut sim, old) = canary();
        sim.serve_canary(1, tally);
        assert_eq!((sim.state(), sim.canary_percent()), (("Stalled", "CanaryFailed"), None));
        sim.assert_says(words);
        assert_eq!((sim.traffic(), sim.replicas_of(&sim.wanted())), (vec![&*old; 4], Some(0)));
        sim.rerun();
        sim.settle();
        assert_eq!(sim.canary_percent(), Some(10));
    }
}

#[test]
fn the_load_is_the_greater_sum_and_is_unknown_if_anyone_is_silent() {
    let gateway = |requests, idle_ms| Some(PodStatus { requests, idle_ms, ..<_>::default() });
    let server = || Some(PodStatus { running: 4, waiting: 3, ..<_>::default() });
    let read = |gateways: &[_], servers: &[_]| {
        let Reading { requests, is_complete } = reading(gateways, servers, Duration::from_secs(1));
        (requests, is_complete)
    };
    assert_eq!(read(&[gateway(5, None), gateway(4, None)], &[server()]), (9, true));
    assert_eq!(read(&[gateway(0, None)], &[server(), None]), (7, false));
    assert_eq!(read(&[gateway(0, Some(999))], &[]), (1, true));
    assert_eq!(read(&[gateway(0, Some(1000))], &[]), (0, true));
    assert_eq!([read(&[], &[]), read(&[gateway(0, None), None], &[])], [(0, false); 2]);
}
