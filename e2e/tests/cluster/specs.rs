//! What the API server makes of a spec, before the operator sees it.

use std::fs;
use std::process::Command;

use penstock_e2e::repository;
use serde_json::{Value, json};

use crate::harness::built;
use crate::service::{operated_namespace, resource};

/// Each spec must be refused by the name of its field.
fn assert_refused(namespace: &'static str, cases: &[(Value, &str)]) {
    let space = operated_namespace(namespace);
    for (spec, field) in cases {
        let answer = space.try_apply(&resource("bad", spec));
        assert!(answer.as_ref().is_err_and(|error| error.contains(field)), "{spec}: {answer:?}");
    }
    assert_eq!(space.names("psvc"), [""; 0]);
}

#[test]
fn a_bad_spec_is_refused_at_apply_by_the_name_of_its_field() {
    let tenants = |list: Value| json!({"apiKeysSecret": "keys", "tenants": list});
    let cases = [
        (json!({"model": {"uri": null}}), "spec.model.uri"),
        (json!({"model": {"uri": "gs://bucket/model"}}), "spec.model.uri"),
        (json!({"model": {"uri": "pvc://models/../secret"}}), "spec.model.uri"),
        (json!({"model": {"uri": "hf://a/b:Q8_0/c.gguf"}}), "spec.model.uri"),
        (json!({"replicas": -1}), "spec.replicas"),
        (json!({"accelerator": {"type": "tpu"}}), "spec.accelerator.type"),
        (json!({"sampling": {"topP": 1.5}}), "spec.sampling.topP"),
        (json!({"sampling": {"repeatLastN": -2}}), "spec.sampling.repeatLastN"),
        (json!({"sampling": {"temperature": "hot"}}), "spec.sampling.temperature"),
        (json!({"sampling": {"chain": ["top_q"]}}), "spec.sampling.chain[0]"),
        (json!({"sampling": {"temprature": 0.5}}), "spec.sampling.temprature"),
        (json!({"reversePrompts": [""]}), "spec.reversePrompts[0]"),
        (json!({"server": {"args": ["--temp", "2"]}}), "spec.server.args[0]"),
        (
            json!({"pod": {"env": [{"name": "LLAMA_ARG_TOP_K", "value": "1"}]}}),
            "spec.pod.env[0].name",
        ),
        (json!({"server": {"args": ["-np", "4", "--no_kv_unified"]}}), "spec.server.args[2]"),
        (json!({"server": {"args": ["--api-prefix", "/a"]}}), "spec.server.args[0]"),
        (json!({"server": {"args": ["--check-record", "a"]}}), "spec.server.args[0]"),
        (json!({"rollout": {"checks": [{"contains": "a"}]}}), "spec.rollout.checks[0]"),
        (json!({"rollout": {"compare": {"expect": "similar"}}}), "spec.rollout.compare.expect"),
        (
            json!({"rollout": {"compare": {"expect": "Any", "maxDivergence": 1}}}),
            "spec.rollout.compare.maxDivergence",
        ),
        (json!({"server": {"args": ["--version"]}}), "spec.server.args[0]"),
        (json!({"server": {"args": ["--list-devices"]}}), "spec.server.args[0]"),
        (json!({"rollout": {"checks": [{"prompt": "Hi"}]}}), "spec.rollout.checks[0].contains"),
        (json!({"tenants": [{"name": "support"}]}), "spec.apiKeysSecret"),
        (json!({"apiKeysSecret": "keys"}), "spec.tenants"),
        (tenants(json!([{"name": "a"}, {"name": "a"}])), "spec.tenants[1]"),
        (tenants(json!([{"name": "a", "locked": ["heat"]}])), "spec.tenants[0].locked[0]"),
        (
            tenants(json!([{"name": "a", "reversePrompts": [""]}])),
            "spec.tenants[0].reversePrompts[0]",
        ),
        (
            tenants(json!([{"name": "a", "limits": {"maxTokens": 0}}])),
            "spec.tenants[0].limits.maxTokens",
        ),
        (tenants(json!([{"name": "../a"}])), "spec.tenants[0].name"),
        (json!({"server": {"args": ["--admin-port", "1"]}}), "spec.server.args[0]"),
        (json!({"model": {"uri": "https://me:secret@host/m.gguf"}}), "spec.model.uri"),
        (json!({"model": {"uri": "s3://bucket"}}), "spec.model.uri"),
        (json!({"model": {"uri": "oci://registry"}}), "spec.model.uri"),
        (json!({"model": {"cache": {"size": "1Gi"}}}), "spec.model.cache"),
        (
            json!({"model": {"uri": "hf://a/b", "cache": {"claimName": "a", "size": "1Gi"}}}),
            "spec.model.cache",
        ),
        (
            json!({"model": {"uri": "hf://a/b", "cache": {"storageClassName": "a"}}}),
            "spec.model.cache",
        ),
        (json!({"model": {"uri": "hf://a/b", "region": "a"}}), "spec.model.region"),
        (
            json!({"model": {"uri": "s3://a/b", "tokenSecret": {"name": "a"}}}),
            "spec.model.tokenSecret",
        ),
        (json!({"model": {"quantize": "Q3_K"}}), "spec.model.quantize"),
        (json!({"server": {"args": ["--quantize", "Q8_0"]}}), "spec.server.args[0]"),
        (
            json!({"model": {"uri": "s3://a/b", "region": "a"}, "pod": {"env": [{"name": "AWS_REGION"}]}}),
            "spec.pod.env",
        ),
    ];
    assert_refused("bad-specs", &cases);
}

#[test]
fn bad_sizes_pods_and_rollouts_are_refused_at_apply() {
    let canary = json!({"steps": [{"percent": 10, "seconds": 1}]});
    let cases = [
        (json!({"server": {"slots": 8, "args": ["-np", "2"]}}), "spec.server.slots"),
        (
            json!({"server": {"slots": 8}, "pod": {"env": [{"name": "LLAMA_ARG_N_PARALLEL"}]}}),
            "spec.server.slots",
        ),
        (
            json!({"server": {"kvTokens": 512}, "model": {"contextSize": 1024}}),
            "spec.server.kvTokens",
        ),
        (json!({"pod": {"fsGroup": 1, "securityContext": {"fsGroup": 2}}}), "spec.pod.fsGroup"),
        (json!({"gateway": {"labels": {"penstock.dev/serving": "true"}}}), "spec.gateway.labels"),
        (
            json!({"accelerator": {"type": "cuda", "count": 2, "resourceClaimTemplateName": "a"}}),
            "spec.accelerator.resourceClaimTemplateName",
        ),
        (json!({"rollout": {"allowDowntime": true}}), "spec.rollout.allowDowntime"),
        (
            json!({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}),
            "spec.autoscaling.minReplicas",
        ),
        (json!({"gateway": {"replicas": 0}}), "spec.gateway.replicas"),
        (json!({"prefill": {"replicas": 0}}), "spec.prefill.replicas"),
        (json!({"rollout": {"canary": {"steps": []}}}), "spec.rollout.canary.steps"),
        (json!({"rollout": {"strategy": "Replace", "canary": canary}}), "spec.rollout.canary"),
        (json!({"rollout": {"strategy": "Recreate"}}), "spec.rollout.strategy"),
        (json!({"rollout": {"deadline": "0m"}}), "spec.rollout.deadline"),
        (json!({"rollout": {"deadline": "soon"}}), "spec.rollout.deadline"),
    ];
    assert_refused("bad-pods", &cases);
}

#[test]
fn settings_for_pictures_that_contradict_each_other_are_refused_at_apply() {
    let projector = json!({"projector": "hf://a/b"});
    let cases = [
        (json!({"model": {"projector": "pvc://models/../a"}}), "spec.model.projector"),
        (json!({"model": projector, "pictures": {"enabled": false}}), "spec.model.projector"),
        (json!({"model": projector, "server": {"args": ["--no_mmproj"]}}), "spec.model.projector"),
        (json!({"pictures": {"enabled": false, "maxTokens": 1}}), "spec.pictures.enabled"),
        (json!({"pictures": {"minTokens": 2, "maxTokens": 1}}), "spec.pictures.minTokens"),
        (json!({"pictures": {"maxTokens": 0}}), "spec.pictures.maxTokens"),
        (json!({"pictures": {"hosts": ["a.example", "https://b"]}}), "spec.pictures.hosts[1]"),
        (
            json!({"pictures": {"hosts": ["a"]}, "pod": {"env": [{"name": "PENSTOCK_MEDIA_HOSTS"}]}}),
            "spec.pictures.hosts",
        ),
    ];
    assert_refused("bad-pictures", &cases);
}

#[test]
fn every_form_of_uri_that_the_server_takes_is_accepted() {
    let space = operated_namespace("uris");
    let digest = "0".repeat(64);
    let hub = ["", "@v1", "/c/d.gguf", "@refs%2Fpr%2F1/d.gguf", ":Q8_0", "@v1:q4_0"];
    let others = [
        format!("https://host:8443/a.gguf?b=c#sha256={digest}"),
        "s3://my.bucket/a b/c.gguf".into(),
        format!("oci://registry:5000/a/b:v1@sha256:{digest}"),
        format!("pvc://claim#sha256={digest}"),
    ];
    for uri in hub.map(|rest| format!("hf://a/b{rest}")).into_iter().chain(others) {
        let object = resource("a", &json!({"model": {"uri": uri}}));
        let dry_run = ["apply", "--dry-run=server", "--filename=-"];
        space.try_kubectl(&dry_run, &object.to_string()).unwrap();
    }
}

#[test]
fn a_setting_that_the_definition_refuses_is_refused_in_every_spelling_that_the_server_takes() {
    let definition = fs::read_to_string(repository().join("crds/inferenceservices.yaml")).unwrap();
    let is_refused = |name: &&str| definition.contains(&format!("''{name}''"));
    let help = Command::new(built("penstock")).args(["serve", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap().replace("\n  -", "\0-");
    let mut refused = 0;
    for entry in help.split('\0').skip(1) {
        let heading = entry.split("  ").next().unwrap().split_whitespace();
        let flags = heading.filter(|word| word.starts_with('-')).map(|it| it.trim_end_matches(','));
        let variables = (entry.split_whitespace())
            .filter_map(|word| word.strip_prefix('[')?.strip_suffix(']'))
            .filter(|word| word.starts_with("LLAMA_") || word.starts_with("PENSTOCK_"));
        let names: Vec<_> = flags.chain(variables).collect();
        if names.iter().any(is_refused) {
            assert!(names.iter().all(is_refused), "only some of {names:?} are refused");
            refused += 1;
        }
    }
    assert!(refused > 40, "only {refused} of the help's entries were matched");
}
