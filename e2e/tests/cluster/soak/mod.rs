//! Mixed tenants, cancellations, bad requests and KV pressure, through kills and rollouts.
//! CI runs one round of disturbances. `make soak` repeats them for `SOAK_MINUTES`.

mod disturbances;
mod jobs;
mod load;
mod memory;

use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock_e2e::{Cluster, demo};
use penstock_testkit::{Encoding, TinyModel};
use serde_json::json;

use self::disturbances::{AWKWARD, Disturbance, Site};
use self::load::Load;
use self::memory::Watched;
use crate::harness::{Namespace, eventually, own_cluster};
use crate::service::{LONG_LEASE, Service, metric, pods, stock_models};

const CLIENTS: usize = 5;

/// Its API server is killed, so no other test may share it.
static OWN: LazyLock<Cluster> = LazyLock::new(|| own_cluster("soak", 1));

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(0, |text| text.parse().expect(name))
}

#[test]
fn every_accepted_request_gets_its_right_answer_and_all_blocks_return() {
    let (duration, seed) = (Duration::from_mins(setting("SOAK_MINUTES")), setting("SOAK_SEED"));
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    // The memory that is followed must be the leader's.
    demo::install(&OWN, &[LONG_LEASE, "--set=replicas=1"]).unwrap();
    let space = Namespace::within(&OWN, "soak");
    // Every weight of this model matters, so a wrong block changes the text.
    let model = stock_models(&space).join("tiny.gguf");
    TinyModel::random(1).gguf(Encoding::F32).write(&model).unwrap();
    space.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"},
        "stringData": jobs::keys(),
    }));
    let mut site = Site::create(&space);
    let load = Load::new(jobs::with_answers(&model, &mut random), site.settle());

    let gateway = pods(&space, "gateway").remove(0);
    let steady = site.steady.servers().remove(0);
    let mut watched = [
        Watched::pod("the server", &steady),
        Watched::pod("the gateway", &gateway),
        Watched::process("the operator", "/penstock-operator"),
    ];
    let began = Instant::now();
    thread::scope(|scope| {
        // Dropping a sender stops its thread, even in a panic.
        let mut stops = Vec::new();
        let mut pauses = || {
            let (stop, stopped) = mpsc::channel::<()>();
            stops.push(stop);
            move |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
        };
        for _ in 0..CLIENTS {
            let (goes_on, mut random, load) = (pauses(), random.fork(), &load);
            scope.spawn(move || {
                while goes_on(Duration::from_millis(random.u64(..800))) {
                    load.act(&mut random);
                }
            });
        }
        let (goes_on, watched) = (pauses(), &mut watched);
        scope.spawn(move || {
            while goes_on(Duration::from_secs(1)) {
                watched.iter_mut().for_each(Watched::sample);
            }
        });
        for round in 1.. {
            let mut disturbances = Disturbance::ALL;
            random.shuffle(&mut disturbances);
            for disturbance in disturbances {
                if round > 1 && began.elapsed() > duration {
                    return;
                }
                println!("{:4} s: {disturbance:?}; {load}", began.elapsed().as_secs());
                site.suffer(disturbance, &mut random);
                load.assert_faultless();
            }
        }
    });

    println!("{:4} s: the end; {load}", began.elapsed().as_secs());
    let leaks = watched.each_ref().map(Watched::report);
    load.assert_faultless();
    load.assert_varied();
    let asked = json!({"prompt": "a", "n_predict": 1});
    let answer = site.troubled.endpoint().with_key("idle").post("/completion", &asked).unwrap();
    assert_eq!(answer["generation_settings"]["stop"], json!(AWKWARD));
    [&site.steady, &site.troubled].into_iter().for_each(assert_idle);
    let preemptions = metric(&steady, "penstock_preemptions_total").unwrap();
    let resumes = metric(&gateway, "penstock_gateway_resumes_total").unwrap();
    println!("{preemptions} preemptions on the steady server, and {resumes} streams resumed");
    assert!(preemptions > 0.0, "the KV cache was never short");
    assert!(!leaks.contains(&true), "memory grows; see the series above");
}

fn assert_idle(service: &Service) {
    let gauges = [
        "penstock_kv_cache_usage_ratio",
        "llamacpp:requests_processing",
        "llamacpp:requests_deferred",
    ];
    eventually("every block and slot is free", || {
        let is_idle = |pod| gauges.iter().all(|name| metric(pod, name) == Some(0.0));
        let servers = service.servers();
        (!servers.is_empty() && servers.iter().all(is_idle)).then_some(())
    });
}
