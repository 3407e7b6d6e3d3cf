//! Annotations by which an owner steers a rollout, and those by which the operator reports.

/// `<revision>: <reason>` on a resource promotes that one revision, whatever its gate says.
pub const OVERRIDE_GATE: &str = "penstock.dev/override-gate";
/// Each new value on a resource tries the current spec again: its download, gate and deadline.
pub const RERUN_GATE: &str = "penstock.dev/rerun-gate";
/// On a serving pod, the hash of the policy that it was last seen to hold.
pub const POLICY: &str = "penstock.dev/policy";
/// On a server or a gateway, the key with which Prometheus reads its tenants' series.
pub const METRICS_KEY: &str = "penstock.dev/metrics-key";

/// The revision and the reason in a value of [`OVERRIDE_GATE`]. `None` if either is missing.
pub fn read_override(value: &str) -> Option<(&str, &str)> {
    let (revision, reason) = value.split_once(':')?;
    let (revision, reason) = (revision.trim(), reason.trim());
    (!revision.is_empty() && !reason.is_empty()).then_some((revision, reason))
}
