//! How a resource stands, with the reasons that more than one step of a plan gives.

pub const ANONYMOUS_NOT_ALLOWED: &str = "AnonymousNotAllowed";
pub const CHECK_FAILED: &str = "CheckFailed";
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
pub const FETCH_FAILED: &str = "FetchFailed";
pub const GATE_CRASHED: &str = "GateCrashed";
pub const GATE_FAILED: &str = "GateFailed";
pub const GATE_INCONCLUSIVE: &str = "GateInconclusive";
pub const POD_CRASHING: &str = "PodCrashing";
pub const POLICY_REFUSED: &str = "PolicyRefused";
pub const WOULD_LOCK_OUT: &str = "WouldLockOut";
/// Every reason for [`Health::Blocked`], which the conditions do not tell from progress.
pub const BLOCKED: [&str; 7] = [
    "FetchRetrying",
    GATE_INCONCLUSIVE,
    "PodCannotStart",
    "PodEvicted",
    "PodRefused",
    "PodUnreachable",
    "Unschedulable",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Ready,
    Progressing,
    /// Waiting on the cluster, for something that the owner should hear of.
    Blocked,
    Stalled,
}

#[derive(Debug)]
pub struct State {
    pub health: Health,
    pub reason: &'static str,
    pub message: String,
}

impl State {
    pub fn ready(reason: &'static str, message: String) -> Self {
        Self { health: Health::Ready, reason, message }
    }

    pub fn progressing(reason: &'static str, message: String) -> Self {
        Self { health: Health::Progressing, reason, message }
    }

    pub fn blocked(reason: &'static str, message: String) -> Self {
        debug_assert!(BLOCKED.contains(&reason));
        Self { health: Health::Blocked, reason, message }
    }

    pub fn stalled(reason: &'static str, message: String) -> Self {
        Self { health: Health::Stalled, reason, message }
    }
}
