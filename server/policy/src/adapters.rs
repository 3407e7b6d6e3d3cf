//! Which `LoRA` adapters a tenant may use.

use crate::kinds::AdapterUse;

/// The ids of the adapters that a caller may turn on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AllowedAdapters {
    All,
    Only(Vec<usize>),
}

impl AllowedAdapters {
    /// A scale of 0 is how a policy says "no adapter", so it allows none.
    pub(crate) fn applied_by(uses: &[AdapterUse]) -> Self {
        Self::Only(applied(uses).collect())
    }

    pub fn contains(&self, id: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.contains(&id),
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        match other {
            Self::All => *self == Self::All,
            Self::Only(ids) => ids.iter().all(|&id| self.contains(id)),
        }
    }

    /// The first adapter that `uses` turns on and must not. Clients list every adapter, with a scale
    /// of 0 for those that they do not want.
    pub(crate) fn first_forbidden(&self, uses: &[AdapterUse]) -> Option<usize> {
        applied(uses).find(|&id| !self.contains(id))
    }

    /// `uses` with the forbidden adapters off, if it has any.
    pub(crate) fn restrict(&self, uses: &[AdapterUse]) -> Option<Vec<AdapterUse>> {
        let restrict = |&used: &AdapterUse| AdapterUse {
            scale: if self.contains(used.id) { used.scale } else { 0.0 },
            ..used
        };
        self.first_forbidden(uses).map(|_| uses.iter().map(restrict).collect())
    }
}

fn applied(uses: &[AdapterUse]) -> impl Iterator<Item = usize> {
    uses.iter().filter(|used| used.scale != 0.0).map(|used| used.id)
}
