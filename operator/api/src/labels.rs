//! Labels on the objects that the operator makes.

/// Names the resource that an object belongs to. A name over 63 characters is shortened.
pub const SERVICE: &str = "penstock.dev/service";
/// The first half of the revisions that a Deployment and its pods can run.
pub const POD_HASH: &str = "penstock.dev/pod-hash";
/// The revision that a Job gates.
pub const REVISION: &str = "penstock.dev/revision";
/// On the pods that must share a node, since their cache's claim attaches to only one.
pub const CACHE: &str = "penstock.dev/cache";
/// `true` on the pods that the Service selects. They get traffic while they are ready, which a pod is
/// only under a policy that has passed. Only the operator sets it.
pub const SERVING: &str = "penstock.dev/serving";
/// Tells the kinds of pod apart.
pub const COMPONENT: &str = "app.kubernetes.io/component";
/// The [`COMPONENT`] that runs the model.
pub const SERVER: &str = "server";
/// The [`COMPONENT`] that runs `penstock conform`.
pub const GATE: &str = "gate";
/// The [`COMPONENT`] that runs `penstock pull`.
pub const FETCH: &str = "fetch";
/// The [`COMPONENT`] that runs `penstock-gateway`.
pub const GATEWAY: &str = "gateway";
/// The [`COMPONENT`] that runs the model only to read prompts.
pub const PREFILL: &str = "prefill";
/// Always `penstock`.
pub const NAME: &str = "app.kubernetes.io/name";
/// Always `penstock-operator`.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
