//! From an earlier release, with its own chart and programs, to this one. `make test-upgrade` builds it.

use std::path::PathBuf;
use std::sync::LazyLock;

use penstock_e2e::Cluster;
use penstock_e2e::demo::{OPERATOR_NAMESPACE, condition};
use serde_json::{Value, json};

use super::{furnish, is_refused};
use crate::clients::streaming_throughout;
use crate::harness::{Namespace, eventually, merged, own_cluster};
use crate::service::{LONG_LEASE, Service, complete, pods};

fn helm(cluster: &Cluster, verb: &str, chart: &str, tag: &str) {
    let (home, tags) = (
        format!("--namespace={OPERATOR_NAMESPACE}"),
        format!("--set=image.tag={tag},serverImage.tag={tag}"),
    );
    cluster
        .run("helm", &[verb, "penstock", chart, &home, &tags, LONG_LEASE, "--wait", "--timeout=3m"])
        .unwrap();
}

fn images(space: &Namespace, component: &str) -> Vec<String> {
    let image = |pod: &Value| pod["spec"]["containers"][0]["image"].as_str().unwrap().to_owned();
    pods(space, component).iter().map(image).collect()
}

#[test]
#[ignore = "it needs an earlier release; run `make test-upgrade`"]
fn an_upgrade_loses_no_request_and_restarts_no_model_pod() {
    static OWN: LazyLock<Cluster> = LazyLock::new(|| own_cluster("upgrade", 1));
    let release = PathBuf::from(
        std::env::var_os("PENSTOCK_RELEASE").expect("PENSTOCK_RELEASE names its folder"),
    );
    for image in ["localhost/penstock:earlier", "localhost/penstock-operator:earlier"] {
        OWN.push_image(image, &release.join("target/debug")).unwrap();
    }
    let [home, space] = [OPERATOR_NAMESPACE, "upgraded"].map(|name| Namespace::within(&OWN, name));
    helm(&OWN, "install", release.join("charts/penstock").to_str().unwrap(), "earlier");
    furnish(&space);
    let limited = json!({"name": "a", "limits": {"concurrentRequests": 16}});
    let spec = json!({"replicas": 2, "sampling": {"temperature": 0}, "apiKeysSecret": "keys", "tenants": [limited, {"name": "b"}]});
    let chat = Service::create(&space, "chat", &spec);
    // A release that knows the field needs it.
    let exposed = json!({"service": {"type": "NodePort"}});
    let knows_consent = space.try_kubectl(&["explain", "psvc.spec.allowAnonymous"], "").is_ok();
    let open = Service::create(
        &space,
        "open",
        &if knows_consent { merged(exposed, &json!({"allowAnonymous": true})) } else { exposed },
    );
    let before = [&chat, &open].map(|it| it.reaches("Serving")["status"]["activeRevision"].take());
    let processes = || [chat.processes(), open.processes()];
    let root_key = || home.get("secrets/penstock-operator-root-key")["data"].take();
    let templates = || {
        space.kubectl(&[
            "get",
            "deployments",
            "-l=app.kubernetes.io/component=server",
            "-o=jsonpath={.items[*].spec.template}",
        ])
    };
    let unchanged = (processes(), templates(), root_key());
    let endpoint = chat.endpoint();

    streaming_throughout(open.endpoint(), || {
        streaming_throughout(endpoint.with_key("key-a"), || {
            helm(&OWN, "upgrade", "charts/penstock", "next");
            eventually("the gateways are new", || {
                (images(&space, "gateway") == ["localhost/penstock:next"; 2]).then_some(())
            });
            let after = [&chat, &open].map(|it| it.comes_to("Serving"));
            assert_eq!(
                after.each_ref().map(|it| &it["status"]["activeRevision"]),
                before.each_ref()
            );
            assert_eq!(condition(&after[1], "OpenToAnyone")["status"] == "True", !knows_consent);
            assert_eq!(space.get("service/open")["spec"]["type"], "NodePort");

            let spec =
                merged(spec.clone(), &json!({"reversePrompts": [" five"], "tenants": [limited]}));
            chat.declare(&spec);
            assert_eq!(chat.reaches("Serving")["status"]["gate"]["verdict"], "Passed");
            assert_eq!(
                complete(endpoint.with_key("key-a"), &json!({})).unwrap(),
                " two three four"
            );
            assert!(is_refused(endpoint.with_key("key-b")));
            assert_eq!((processes(), templates(), root_key()), unchanged);

            space.kubectl(&[
                "delete",
                "pod",
                chat.servers()[0]["metadata"]["name"].as_str().unwrap(),
            ]);
            eventually("a pod of the old image has replaced it", || {
                let all = chat.servers();
                let serves =
                    |pod: &Value| pod["metadata"]["labels"]["penstock.dev/serving"] == "true";
                (all.len() == 2 && all.iter().all(serves)).then_some(())
            });

            chat.declare(&merged(spec, &json!({"server": {"slots": 2}})));
            let status = chat.reaches("Serving")["status"].take();
            assert!(
                status["activeImage"].as_str().unwrap().starts_with("localhost/penstock:next@"),
                "{status}"
            );
            assert_eq!(status["estimate"]["slots"], 2);
            eventually("the old pods have drained", || (chat.servers().len() == 2).then_some(()));
        });
    });
}
