//! Serving with no operator.

use serde_json::json;

use super::{furnish, is_refused, tenants};
use crate::clients::streaming_throughout;
use crate::harness::{eventually, merged};
use crate::platform::Release;
use crate::service::{Service, complete, metric, pods};

#[test]
fn replaced_servers_and_gateways_serve_after_the_operator_is_uninstalled() {
    let release = Release::beside("abandoned", "abandoned-system", &json!({}));
    let space = &release.watched;
    furnish(space);
    let spec =
        merged(tenants("a"), &json!({"sampling": {"temperature": 0}, "reversePrompts": [" five"]}));
    let direct = Service::create(space, "direct", &spec);
    let behind =
        Service::create(space, "behind", &merged(spec, &json!({"gateway": {"replicas": 1}})));
    let endpoints = [&direct, &behind].map(|service| {
        service.reaches("Serving");
        service.endpoint()
    });
    let home = format!("--namespace={}", release.home.name);
    space.cluster.run("helm", &["uninstall", "penstock", &home, "--wait"]).unwrap();
    eventually("no operator runs", || release.home.names("pods").is_empty().then_some(()));

    // The gateway holds requests until it has found the new server.
    let texts = streaming_throughout(endpoints[1].with_key("key-a"), || {
        space.kubectl(&["delete", "pods", "--selector=app.kubernetes.io/component=server"]);
        eventually("the gateway has a server again", || {
            (metric(&pods(space, "gateway")[0], "penstock_gateway_upstreams_ready") == Some(1.0))
                .then_some(())
        });
    });
    assert!(texts.iter().all(|text| text == " two three four"), "{texts:?}");

    space.kubectl(&["delete", "pods", "--selector=app.kubernetes.io/component=gateway"]);
    for endpoint in endpoints {
        let text =
            eventually("it answers", || complete(endpoint.with_key("key-a"), &json!({})).ok());
        assert!(text == " two three four" && is_refused(endpoint.with_key("key-b")), "{text}");
    }
    space.kubectl(&["delete", "psvc", "--all"]);
}
