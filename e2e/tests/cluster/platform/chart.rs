use penstock_e2e::demo::OPERATOR_NAMESPACE;
use serde_json::json;

use super::{rendered, text};
use crate::harness::{Namespace, eventually};
use crate::service::operated_namespace;

#[test]
fn a_bad_value_is_refused_by_its_name() {
    let scraper = json!([{"namespace": "monitoring"}]);
    for (values, name) in [
        (json!({"replica": 2}), "replica"),
        (json!({"replicas": -1}), "/replicas"),
        (json!({"watchNamespace": "a,b"}), "/watchNamespace"),
        (json!({"image": {"tag": "a b"}}), "/image/tag"),
        (json!({"monitoring": {"alerts": "yes"}}), "/monitoring/alerts"),
        (json!({"networkPolicy": {"scrapers": scraper}}), "/networkPolicy/scrapers/0"),
        (json!({"networkPolicy": {"enabled": true}}), "networkPolicy.namespaces"),
    ] {
        let error = rendered(&values).unwrap_err().to_string();
        let (_, complaint) = error.split_once("Error").unwrap();
        assert!(complaint.contains(name), "{error}");
    }
}

#[test]
fn one_namespace_and_no_definition_take_no_cluster_wide_object() {
    // YAML would read this name as a number.
    let objects = rendered(&json!({"watchNamespace": "123", "crd": {"install": false}})).unwrap();
    for object in &objects {
        let namespace = text(&object["metadata"]["namespace"]);
        assert!(["123", "penstock-system"].contains(&namespace), "{object}");
    }
    assert!(objects.iter().any(|object| object["metadata"]["namespace"] == "123"));
}

#[test]
fn the_built_in_roles_cover_the_resource_but_not_its_status() {
    let space = operated_namespace("roles");
    for role in ["view", "edit"] {
        let (cluster_role, user) = (format!("--clusterrole={role}"), format!("--user={role}"));
        space.kubectl(&["create", "rolebinding", role, &cluster_role, &user]);
    }
    let may = |user, args: &[&str]| {
        space.try_kubectl(&[&["auth", "can-i", "--as", user], args].concat(), "").is_ok()
    };
    eventually("the roles are aggregated", || {
        (may("view", &["list", "psvc"]) && may("edit", &["create", "psvc"])).then_some(())
    });
    assert!(
        !may("view", &["patch", "psvc"])
            && !may("edit", &["patch", "psvc", "--subresource=status"])
    );
}

#[test]
fn it_renders_alike_each_time_with_two_replicas_and_a_sync_keeps_the_root_key() {
    let objects = rendered(&json!({})).unwrap();
    assert_eq!(objects, rendered(&json!({})).unwrap());
    let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("Deployment")["spec"]["replicas"], 2);

    // As Argo CD syncs: it applies what the chart gives with no cluster to look at.
    let home =
        Namespace { cluster: operated_namespace("synced").cluster, name: OPERATOR_NAMESPACE };
    let key = || home.get("secrets/penstock-operator-root-key")["data"]["key"].take();
    let before = key();
    home.apply(of_kind("Secret"));
    assert!(before.is_string() && key() == before);
}
