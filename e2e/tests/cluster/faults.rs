//! A service that cannot start says why in its status.

use std::fs;

use serde_json::json;

use crate::harness::eventually;
use crate::service::{Service, message, operated_namespace, stock_models, tiny_model};

#[test]
fn a_missing_cut_or_foreign_model_is_explained_in_the_status() {
    let space = operated_namespace("bad-models");
    let models = stock_models(&space);
    let mut model = tiny_model();
    let whole = model.to_bytes();
    fs::write(models.join("cut.gguf"), &whole[..whole.len() / 2]).unwrap();
    model.set("general.architecture", "mamba");
    model.write(models.join("foreign.gguf")).unwrap();

    let cases = [
        ("missing", "FetchFailed", "No such file"),
        ("cut", "CheckFailed", "cut short"),
        ("foreign", "CheckFailed", r#"unknown architecture "mamba""#),
    ];
    let services = cases.map(|(name, ..)| {
        Service::create(
            &space,
            name,
            &json!({"model": {"uri": format!("pvc://models/{name}.gguf")}}),
        )
    });
    for (service, (name, reason, cause)) in services.iter().zip(cases) {
        let resource = service.reaches(reason);
        let said = message(&resource, "Stalled");
        assert!(said.contains(&format!("{name}.gguf")) && said.contains(cause), "{said}");
    }
    assert!(space.names("jobs").iter().all(|job| !job.contains("-gate-")));
    assert_eq!(space.names("deployments"), [""; 0]);

    // Only a server opens its log.
    let crashing = Service::create(
        &space,
        "crashing",
        &json!({"server": {"args": ["--log-file", "/no/such/log"]}}),
    );
    let given_up = space
        .wait_for("psvc/crashing", "is given up", |it| it["status"]["lastFailure"].is_object());
    let log = given_up["status"]["lastFailure"]["serverLog"].as_str().unwrap();
    assert!(log.contains("/no/such/log"), "{log}");
    eventually("its pod is gone", || crashing.servers().is_empty().then_some(()));
    space.kubectl(&["delete", "psvc", "--all"]);
}

#[test]
fn an_accelerator_is_a_gpu_request_that_waits_for_the_scheduler() {
    let space = operated_namespace("gpus");
    stock_models(&space);
    let service =
        Service::create(&space, "gpu", &json!({"accelerator": {"type": "cuda", "count": 2}}));

    let waiting = service.reaches("Unschedulable");
    let said = message(&waiting, "Ready");
    assert!(said.contains("Insufficient nvidia.com/gpu"), "{said}");
    let pod = &service.servers()[0];
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "2");
    assert!(said.contains(pod["metadata"]["name"].as_str().unwrap()), "{said}");

    // Once it is placed, the server finds no device behind the count, and must not fall back.
    let second_gpu = r#"--patch={"status": {"allocatable": {"nvidia.com/gpu": "2"}}}"#;
    space.kubectl(&["patch", "node/process-node", "--subresource=status", second_gpu]);
    let placed = service.reaches("PodCrashing");
    let said = message(&placed, "Stalled");
    assert!(said.contains("cuda"), "{said}");
    space.kubectl(&["delete", "psvc", "--all"]);
}
