//! The revisions that have a part in a plan.

use crate::revision::Revision;

pub struct Revisions {
    /// Those that may serve, but for any whose record this version cannot read.
    pub promoted: Vec<Revision>,
    /// The one that the spec asks for, once its model is pinned.
    pub wanted: Option<Revision>,
    /// The wanted one has neither failed nor been given up.
    pub is_viable: bool,
}

impl Revisions {
    pub fn viable(&self) -> Option<&Revision> {
        self.wanted.as_ref().filter(|_| self.is_viable)
    }

    pub fn all(&self) -> impl Iterator<Item = &Revision> {
        self.promoted.iter().chain(&self.wanted)
    }
}
