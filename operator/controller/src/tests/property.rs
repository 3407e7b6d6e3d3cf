//! Random edits, faults and half-applied plans. Each write is checked as it is made.

use std::collections::BTreeSet;

use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use penstock_api::Verdict;
use penstock_traffic::Pool;
use serde_json::json;

use super::cluster::{BAD_FLAG, CUT_MODEL, GATED_MODEL, NO_SECRET, UNRUNNABLE, WRONG, set_status};
use super::gateways::selects_the_gateway;
use super::sim::{OLD_IMAGE, Sim};
use crate::names::pod_hash_in;
use crate::objects::is_admitted;
use crate::revision::read_spec;

const SEEDS: u64 = 60;
/// Later ones whose histories have found a fault, for as long as the generator stays as it is.
const TELLING_SEEDS: [u64; 5] = [376, 858, 930, 978, 2406];
const STEPS: usize = 160;

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn rollout(rng: &mut Rng) -> serde_json::Value {
    let replaces = rng.bool();
    let steps = json!([{"percent": 30, "seconds": 2}, {"percent": 100, "seconds": 0}]);
    json!({"rollout": {
        "canary": (!replaces && rng.bool()).then_some(json!({"steps": steps})),
        "strategy": if replaces { "Replace" } else { "Surge" },
        "allowDowntime": replaces && rng.bool(),
        "deadline": pick(rng, &[Some("15s"), Some("40s"), Some("9000h"), None]),
        "checks": [{"prompt": "p", "contains": pick(rng, &["a", "a", "a", "b", "b", WRONG])}],
    }})
}

/// Each of these brings a gateway.
fn traffic(rng: &mut Rng) -> serde_json::Value {
    let mut perhaps = |value| (rng.u8(..4) == 0).then_some(value);
    json!({
        "gateway": perhaps(json!({})),
        "autoscaling": perhaps(json!({"minReplicas": 0, "maxReplicas": 4})),
        "prefill": perhaps(json!({"replicas": 2})),
    })
}

/// With the usual slips: the tenant `A` has no key, and one Secret does not exist. A quota brings a
/// gateway. The API server's rules on `allowAnonymous` are left out, as for a resource that is made again.
fn access(rng: &mut Rng) -> serde_json::Value {
    let names =
        pick(rng, &["", "", "a", "a b", "a b", "a b", "b", "A", "A b", "a A", "a c", "b c"]);
    let limits = (rng.u8(..4) == 0).then_some(json!({"concurrentRequests": 1}));
    let tenants: Vec<_> =
        names.split_whitespace().map(|it| json!({"name": it, "limits": limits})).collect();
    let secret = pick(rng, &["keys", "keys", "keys", "keys", "others", NO_SECRET]);
    json!({
        "apiKeysSecret": (!tenants.is_empty()).then_some(secret),
        "tenants": (!tenants.is_empty()).then_some(tenants),
        "allowAnonymous": (rng.u8(..4) == 0).then_some(true),
        "service": (rng.u8(..4) == 0).then_some(json!({"type": "LoadBalancer"})),
    })
}

fn edit(sim: &mut Sim, rng: &mut Rng) {
    match rng.u8(..23) {
        0 | 1 => sim.edit(&json!({"replicas": rng.usize(..5)})),
        2..=5 => {
            let uri = pick(
                rng,
                &["hf://a/a", "hf://a/a", "hf://a/b", "hf://a/b", CUT_MODEL, GATED_MODEL],
            );
            let cache = (uri == "hf://a/b").then_some(json!({"size": "1Gi"}));
            sim.edit(&json!({"model": {"uri": uri, "cache": cache}}));
        }
        6..=8 => {
            let word = pick(rng, &["a", "a", "b", "b", WRONG, UNRUNNABLE]);
            sim.edit(&json!({"reversePrompts": [word]}));
        }
        9 => sim.edit(&rollout(rng)),
        10 | 15 => {
            let server =
                [json!({"unknown": 1}), json!({"args": [BAD_FLAG]}), json!(null), json!(null)];
            sim.edit(&json!({"server": server[rng.usize(..server.len())]}));
        }
        16..=21 => sim.edit(&access(rng)),
        11 => sim.rerun(),
        12 => sim.world.annotations.clear(),
        13 | 14 => sim.edit(&traffic(rng)),
        _ => {
            if let Some(revision) = sim.world.status.candidate_revision.clone() {
                sim.override_gate(&revision);
            }
        }
    }
}

fn fault(sim: &mut Sim, rng: &mut Rng) {
    fn lose<T>(objects: &mut Vec<T>, rng: &mut Rng) {
        if let Some(index) = rng.choice(0..objects.len()) {
            objects.remove(index);
        }
    }
    match rng.u8(..18) {
        0 => lose(&mut sim.world.pods, rng),
        1 => lose(&mut sim.world.jobs, rng),
        2 => lose(&mut sim.world.deployments, rng),
        3 => lose(&mut sim.world.config_maps, rng),
        4 => lose(&mut sim.world.claims, rng),
        5 => (sim.world.service, sim.world.budgets) = Default::default(),
        6 => sim.gate_exits.push_back(pick(rng, &[2, 137])),
        7 => sim.fetch_exits.push_back(pick(rng, &[2, 137])),
        8 => sim.room = rng.usize(1..6),
        // An upgrade, and a restart, which forgets all that is not in the cluster.
        9 => {
            (sim.defaults.image, sim.world.refusal) =
                (pick(rng, &["penstock:1", "penstock:2", OLD_IMAGE]).into(), None);
        }
        10 => sim.upstream += 1,
        11 => sim.keys_match = pick(rng, &[None, Some(false)]),
        14 => lose(&mut sim.world.auxiliary_deployments, rng),
        // A backup has what the operator has written, so it is taken when a plan is through.
        15 | 16 => {
            sim.reconcile();
            sim.restore_from_backup(rng.bool().then(|| sim.world.status.clone()));
        }
        12 | 13 => {
            if let Some(pod) = rng.choice(sim.pod_names()) {
                sim.servers.entry(pod).or_default().is_cut_off ^= true;
            }
        }
        _ => {
            let index = rng.usize(..4);
            if let Some(pod) = sim.world.pods.iter_mut().filter(|pod| is_admitted(pod)).nth(index) {
                set_status(pod, json!({}));
            }
        }
    }
}

fn run(seed: u64) -> Sim {
    let mut rng = Rng::with_seed(seed);
    let mut sim = Sim::new(&json!({"replicas": rng.usize(1..4)}));
    sim.edit(&traffic(&mut rng));
    sim.edit(&access(&mut rng));
    sim.defaults.image = pick(&mut rng, &["penstock:1", "penstock:1", OLD_IMAGE]).into();
    // Most histories begin with something to lose.
    if rng.u8(..4) > 0 {
        sim.settle();
    }
    sim.edit(&rollout(&mut rng));
    for _ in 0..STEPS {
        match rng.u8(..24) {
            0 | 16 => edit(&mut sim, &mut rng),
            1 | 2 => fault(&mut sim, &mut rng),
            3..=11 => _ = sim.run_cluster(),
            12 | 13 => _ = sim.reconcile_partly(|| rng.bool()),
            14 if sim.world.is_autoscaled => sim.world.replicas = rng.usize(..5),
            15 => sim.try_canary(pick(&mut rng, &[0, 0, 9])),
            _ => _ = sim.reconcile(),
        }
        sim.world.now += SignedDuration::from_secs(1);
        sim.assert_only_admitted_revisions_serve();
    }

    // The faults end, with no more room than the strategy needs. The first reconcile after a
    // restore finds the count of replicas that is held.
    for _ in 0..2 {
        sim.reconcile();
    }
    let rollout = &sim.world.spec["rollout"];
    let is_frugal = rollout["strategy"] == "Replace"
        && (sim.world.replicas > 1 || rollout["allowDowntime"] == true)
        && read_spec(&sim.world.spec).is_ok();
    sim.room = (sim.world.replicas + usize::from(!is_frugal)).max(1);
    sim.servers.values_mut().for_each(|server| server.is_cut_off = false);
    sim.settle();
    // Missing keys are looked for again and again, so rest is a few waits with nothing left to reconcile.
    let mut at_rest = 0;
    for _ in 0..STEPS {
        sim.try_canary(0);
        if at_rest == 3 || sim.wait().is_none() {
            break;
        }
        sim.settle();
        let goes_on = sim.state().0 == "Reconciling" || sim.world.status.canary.is_some();
        at_rest = if goes_on { 0 } else { at_rest + 1 };
    }
    sim
}

/// Where a resource must come to rest. The spec decides, but for an override, and for a rollout
/// that the faults have already ended.
fn expected(sim: &Sim) -> (&'static str, &'static str) {
    let (spec, status) = (&sim.world.spec, &sim.world.status);
    let verdict = status.gate.as_ref().map(|run| run.verdict);
    let has = |word| spec.to_string().contains(word);
    let is_wrong = has(WRONG) || has(UNRUNNABLE);
    let clock = status.rollout.clone().unwrap_or_default();
    let fetch = status.fetch.clone().unwrap_or_default();
    let (secret, tenants) = (spec["apiKeysSecret"].as_str(), spec["tenants"].as_array());
    let has_key =
        |tenant: &serde_json::Value| sim.has_key(secret, tenant["name"].as_str().unwrap());
    let [some_lack_keys, all_lack_keys] = [
        tenants.is_some_and(|it| !it.iter().all(has_key)),
        tenants.is_some_and(|it| !it.iter().any(has_key)),
    ];
    let is_unguarded = secret.is_none() && spec["allowAnonymous"] != true;
    let is_active = verdict.is_some() && status.candidate_revision.is_none();
    let (is_dormant, actual) = (sim.world.is_dormant(), sim.state().1);
    let is_withheld =
        has("LoadBalancer") && json!(sim.world.service)["spec"]["type"] != "LoadBalancer";
    let reason = match () {
        () if read_spec(spec).is_err() => "InvalidSpec",
        () if is_unguarded
            && status.promotions.first().is_some_and(|it| it.spec.get("tenants").is_some()) =>
        {
            "AnonymousNotAllowed"
        }
        () if clock.expired.is_some() && (has("15s") || has("40s")) => "DeadlineExceeded",
        () if clock.canary_failed.is_some() => "CanaryFailed",
        // Which of several mistakes shows first depends on their order, and on the image.
        () if actual == "WouldLockOut" && some_lack_keys && !is_active => "WouldLockOut",
        () if actual == "PolicyRefused" && some_lack_keys && has(UNRUNNABLE) => "PolicyRefused",
        () if fetch.rejected && (has(BAD_FLAG) || has(UNRUNNABLE)) => "CheckFailed",
        () if (is_wrong || some_lack_keys) && verdict == Some(Verdict::Failed) => "GateFailed",
        () if has(GATED_MODEL) && (!is_dormant || fetch.error.is_some()) => "FetchFailed",
        () if (has(CUT_MODEL) || has(BAD_FLAG)) && (!is_dormant || clock.crashed.is_some()) => {
            "PodCrashing"
        }
        () if !is_dormant && verdict != Some(Verdict::Overridden) && is_wrong => "GateFailed",
        () if !is_dormant && has(UNRUNNABLE) => "PolicyRefused",
        () if is_unguarded && is_withheld => "AnonymousNotAllowed",
        () if !is_dormant && all_lack_keys => "KeysMissing",
        () if sim.world.replicas == 0 => return ("Ready", "ScaledToZero"),
        () => return ("Ready", "Serving"),
    };
    ("Stalled", reason)
}

/// A tenant that the spec lacks is served only while its new name lacks a key, or anyone may call.
fn assert_removed_tenants_are_not_served(sim: &Sim) {
    let (spec, status) = (&sim.world.spec, &sim.world.status);
    let is_declared = |name: &String| {
        spec["tenants"].as_array().into_iter().flatten().any(|it| it["name"] == **name)
    };
    let awaits_a_key = status
        .rename
        .iter()
        .flat_map(|it| &it.to)
        .any(|it| is_declared(it) && !sim.has_key(spec["apiKeysSecret"].as_str(), it));
    let is_opening = spec["allowAnonymous"] == true && spec["tenants"].is_null();
    assert!(sim.served().iter().all(is_declared) || awaits_a_key || is_opening, "{status:#?}");
}

/// A gateway runs only if it is needed, and knows exactly the pods that serve.
fn assert_the_front_is_as_declared(sim: &Sim) {
    let world = &sim.world;
    let Ok(spec) = read_spec(&world.spec) else { return };
    let active = world.status.promotions.first().map(|it| read_spec(&it.spec).unwrap());
    let is_needed = active.iter().chain([&spec]).any(|it| it.needed_gateway().is_some());
    let has_pod = world.gateways().next().is_some();
    assert_eq!([selects_the_gateway(world), has_pod, world.budgets.len() == 2], [is_needed; 3]);
    let prefills = spec.prefill.is_some() && !sim.traffic().is_empty();
    let prefill_pods = if prefills { 2 } else { 0 };
    assert_eq!(world.prefill_pods().count(), prefill_pods);
    if is_needed {
        let pools = [Pool::Stable, Pool::Canary, Pool::Prefill].map(|pool| sim.assigned_to(pool));
        assert_eq!(pools, [sim.traffic().len(), 0, prefill_pods]);
        let serves = |upstream| sim.revision_at(upstream) == world.status.active_revision.as_ref();
        assert!(sim.assignment().upstreams.iter().all(serves));
    }
}

#[test]
fn any_history_settles_with_traffic_only_on_what_was_admitted() {
    let seeds = std::env::var("PLANNER_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let first = std::env::var("PLANNER_FROM").map_or(0, |seed| seed.parse().unwrap());
    let mut endings = BTreeSet::new();
    for seed in (first..first + seeds).chain(TELLING_SEEDS) {
        println!("seed {seed}");
        let mut sim = run(seed);
        assert_eq!(sim.state(), expected(&sim), "{:#?}", sim.world.status);
        endings.insert(expected(&sim).1);

        // A policy that is overridden and yet refused is offered again and again.
        if sim.state().1 == "PolicyRefused" {
            continue;
        }
        assert_removed_tenants_are_not_served(&sim);
        let status = &sim.world.status;
        let active = status.active_revision.as_deref();
        // Pods that were adopted with no record serve until a revision passes.
        if active.is_none() && !status.retiring_revisions.is_empty() {
            assert_eq!(sim.state().0, "Stalled");
            assert!(!sim.traffic().is_empty() && !sim.reconcile());
            continue;
        }
        assert_eq!(sim.traffic(), active.map_or(vec![], |it| vec![it; sim.world.replicas]));
        assert_eq!(sim.pod_names().len(), sim.traffic().len(), "a pod holds a GPU for nothing");
        if sim.state().1 == "Serving" {
            assert_eq!(active, Some(sim.wanted().as_str()));
        }
        let revisions = status.active_revision.iter().chain(&status.candidate_revision);
        let pod_hashes: BTreeSet<_> = revisions.map(|it| pod_hash_in(it)).collect();
        assert_eq!(sim.world.deployments.len(), pod_hashes.len());
        assert_the_front_is_as_declared(&sim);
        let files = sim.world.config_maps.iter().filter(|it| it.immutable == Some(true));
        assert!(sim.world.jobs.len() <= 2 && files.count() <= 1);

        let looks_again = status.fetch.as_ref().is_some_and(|it| it.keyless.is_some());
        sim.world.now += SignedDuration::from_hours(if looks_again { 0 } else { 10_000 });
        assert!(!sim.reconcile(), "a settled state wrote");
    }
    assert!(endings.len() >= 9, "the histories no longer reach most endings: {endings:?}");
}
