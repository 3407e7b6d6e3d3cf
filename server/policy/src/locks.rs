//! What a tenant's locks keep from a request.

use crate::Parameter;

/// Whether a request can change a setting.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lock {
    Open,
    /// The tenant's `locked` lists it.
    Locked,
    /// Changing it would undo the lock on this other setting.
    HeldBy(&'static Parameter),
}

/// A lock on a setting of any stage holds these, since another chain could drop, move or repeat
/// the stage, and mirostat replaces the chain.
const OF_CHAIN: &[&str] = &["samplers", "mirostat"];

impl Parameter {
    /// Whether a lock on this setting also keeps requests from `other`.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        self.held.contains(&other.field) || self.is_in_chain && OF_CHAIN.contains(&other.field)
    }
}

impl Lock {
    pub(crate) fn of(row: &Parameter, locked: &[&'static Parameter]) -> Self {
        if locked.contains(&row) {
            return Self::Locked;
        }
        locked.iter().find(|lock| lock.holds(row)).map_or(Self::Open, |lock| Self::HeldBy(lock))
    }

    pub fn is_open(self) -> bool {
        self == Self::Open
    }
}
