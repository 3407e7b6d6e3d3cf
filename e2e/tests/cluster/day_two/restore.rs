//! A resource that is made again over children that still run.

use serde_json::{Value, json};

use super::{furnish, tenants};
use crate::clients::streaming_throughout;
use crate::harness::{eventually, merged};
use crate::service::{Service, operated_namespace};

const CHILDREN: &str = "configmaps,deployments,pdb,pvc,services";

#[test]
fn a_restore_or_an_orphaned_re_creation_adopts_what_runs() {
    let space = operated_namespace("adoption");
    furnish(&space);
    let model = json!({"quantize": "Q8_0", "cache": {"size": "1Gi"}});
    let spec = merged(tenants("a"), &json!({"model": model, "gateway": {"replicas": 1}}));
    let chat = Service::create(&space, "chat", &spec);
    let older = chat.reaches("Serving")["status"].take();
    let spec = merged(spec, &json!({"sampling": {"topK": 7}}));
    chat.declare(&spec);
    let status = chat.reaches("Serving")["status"].take();
    let processes = chat.processes();

    streaming_throughout(chat.endpoint().with_key("key-a"), || {
        // Velero strips the owners too, and restores a status after its resource, if it is told to.
        for restored in [None, Some(&status), Some(&older)] {
            space.kubectl(&["delete", "psvc/chat", "--cascade=orphan"]);
            chat.declare(&spec);
            if let Some(status) = restored {
                let patch = json!([{"op": "add", "path": "/status", "value": status}]);
                space.kubectl(&[
                    "patch",
                    "psvc/chat",
                    "--subresource=status",
                    "--type=json",
                    &format!("--patch={patch}"),
                ]);
            }
            let adopted = eventually("it is adopted", || {
                Some(chat.comes_to("Serving"))
                    .filter(|it| it["status"]["activeRevision"] == status["activeRevision"])
            });
            eventually("it owns its children", || {
                let all =
                    space.kubectl(&["get", CHILDREN, "--selector=penstock.dev/service", "-o=json"]);
                let all: Value = serde_json::from_str(&all).unwrap();
                let is_owned = |it: &Value| {
                    it["metadata"]["ownerReferences"][0]["uid"] == adopted["metadata"]["uid"]
                };
                all["items"].as_array().unwrap().iter().all(is_owned).then_some(())
            });
            assert_eq!((chat.processes(), space.names("jobs")), (processes.clone(), vec![]));
        }
    });
    space.kubectl(&["delete", "psvc/chat"]);
}
