//! Consistent hashing with bounded loads, and a memory of where each prompt went.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use crate::hash::{chain, stable_hash};
use crate::prefix::Prefix;

const POINTS_PER_MEMBER: u8 = 64;
/// A member takes a request while it has less than this many times the mean load.
const LOAD_FACTOR: f64 = 1.25;
/// A load that is never too much. Without it, a quiet pool would give up a cache for nothing.
const LIGHT_LOAD: usize = 2;
/// Between one and two times this many prompts are remembered.
const REMEMBERED: usize = 1 << 15;

/// Members are named by a hash of their address, so every gateway builds the same ring.
#[derive(Debug, Default)]
pub struct Router {
    ring: BTreeMap<u64, u64>,
    loads: HashMap<u64, usize>,
    total: usize,
    /// From the last block of a prompt to the member that got it.
    newer: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pick {
    pub member: u64,
    /// Whether it has read at least half of this prompt before.
    pub is_warm: bool,
}

impl Router {
    /// `load` is the requests that it still has from an earlier membership.
    pub fn add(&mut self, member: u64, load: usize) {
        self.remove(member);
        self.loads.insert(member, load);
        self.total += load;
        self.ring.extend(points(member).map(|point| (point, member)));
    }

    pub fn remove(&mut self, member: u64) {
        if let Some(load) = self.loads.remove(&member) {
            self.total -= load;
            for point in points(member) {
                self.ring.remove(&point);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.loads.is_empty()
    }

    /// Chooses among the `allowed` members, and counts the request until it is released.
    pub fn pick(&mut self, prefix: &Prefix, allowed: impl Fn(u64) -> bool) -> Option<Pick> {
        let mean = (self.total + 1) as f64 / self.loads.len().max(1) as f64;
        let bound = ((mean * LOAD_FACTOR).ceil() as usize).max(LIGHT_LOAD);
        let has_room =
            |member| self.loads.get(&member).is_some_and(|&load| load < bound) && allowed(member);
        let remembered = prefix.blocks.iter().enumerate().rev().find_map(|(index, block)| {
            let member = *self.newer.get(block).or_else(|| self.older.get(block))?;
            let is_warm = 2 * (prefix.skipped + index + 1) >= prefix.skipped + prefix.blocks.len();
            has_room(member).then_some(Pick { member, is_warm })
        });
        let pick = remembered.or_else(|| {
            let round = self.ring.range(prefix.opening..).chain(self.ring.range(..prefix.opening));
            let member = round.map(|(_, &member)| member).find(|&member| has_room(member));
            let member = member.or_else(|| {
                let members = self.loads.iter().filter(|(member, _)| allowed(**member));
                members.min_by_key(|&(member, load)| (load, member)).map(|(&member, _)| member)
            });
            member.map(|member| Pick { member, is_warm: false })
        })?;
        *self.loads.entry(pick.member).or_default() += 1;
        self.total += 1;
        self.remember(prefix, pick.member);
        Some(pick)
    }

    pub fn release(&mut self, member: u64) {
        if let Some(load) = self.loads.get_mut(&member).filter(|load| **load > 0) {
            *load -= 1;
            self.total -= 1;
        }
    }

    /// Only the end is kept, so the next turn matches, and a shared system prompt alone does not.
    fn remember(&mut self, prefix: &Prefix, member: u64) {
        if self.newer.len() >= REMEMBERED {
            self.older = take(&mut self.newer);
        }
        self.newer.extend(prefix.blocks.last().map(|&block| (block, member)));
    }
}

fn points(member: u64) -> impl Iterator<Item = u64> {
    let seed = stable_hash(&member.to_le_bytes());
    (0..POINTS_PER_MEMBER).map(move |point| chain(seed, &[point]))
}
