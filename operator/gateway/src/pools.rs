//! The servers that are assigned, which of them are ready, and who has which request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use penstock_traffic::{Canary, Pool, Prefix, Router};
use penstock_wire::status::CanaryCounts;
use prometheus::IntGauge;
use tokio::sync::watch;
use tracing::info;

use crate::upstream::Upstream;

#[derive(Clone)]
pub struct Pools {
    state: Arc<Mutex<State>>,
    changes: watch::Sender<()>,
    ready: IntGauge,
}

#[derive(Default)]
struct State {
    members: HashMap<u64, Member>,
    /// Of the ready members, by [`Pool`].
    routers: [Router; 3],
    canary: Canary,
    /// Percentage points that the canary is owed.
    canary_credit: u32,
    tally: CanaryCounts,
}

struct Member {
    upstream: Arc<Upstream>,
    pool: Pool,
    is_ready: bool,
    load: usize,
}

/// What a request asks of a server.
pub struct Wish<'a> {
    pub prefix: &'a Prefix,
    /// In order of preference.
    pub pools: &'a [Pool],
    pub revision: Option<&'a str>,
    pub except: &'a [u64],
}

/// A request's place on a server, until it is dropped.
pub struct Lease {
    pub upstream: Arc<Upstream>,
    pub is_warm: bool,
    pub has_failed: bool,
    state: Arc<Mutex<State>>,
    taken: Instant,
    wait: Option<Duration>,
}

impl Pools {
    pub fn new(ready: IntGauge) -> Self {
        Self { state: Arc::default(), changes: watch::Sender::new(()), ready }
    }

    /// Replaces the members, and returns those that are new. Requests in flight are left alone.
    pub fn assign(&self, wanted: Vec<(Upstream, Pool)>, canary: Canary) -> Vec<Arc<Upstream>> {
        let mut state = lock(&self.state);
        let State { members, routers, .. } = &mut *state;
        let mut former = std::mem::take(members);
        let mut added = Vec::new();
        for (upstream, pool) in wanted {
            let id = upstream.id;
            let mut member = former.remove(&id).unwrap_or_else(|| {
                let upstream = Arc::new(upstream);
                added.push(upstream.clone());
                Member { upstream, pool, is_ready: false, load: 0 }
            });
            if member.is_ready && member.pool != pool {
                routers[member.pool as usize].remove(id);
                routers[pool as usize].add(id, member.load);
            }
            member.pool = pool;
            members.insert(id, member);
        }
        for (id, member) in former {
            routers[member.pool as usize].remove(id);
        }
        if canary.step != state.tally.step {
            state.tally = CanaryCounts { step: canary.step.clone(), ..CanaryCounts::default() };
        }
        state.canary = canary;
        self.announce(&state);
        added
    }

    pub fn set_ready(&self, upstream: &Arc<Upstream>, is_ready: bool) {
        let mut state = lock(&self.state);
        let Some(member) = state.member(upstream).filter(|m| m.is_ready != is_ready) else {
            return;
        };
        member.is_ready = is_ready;
        let (pool, load) = (member.pool, member.load);
        if is_ready {
            state.routers[pool as usize].add(upstream.id, load);
        } else {
            state.routers[pool as usize].remove(upstream.id);
        }
        self.announce(&state);
        drop(state);
        info!("{} is {}", upstream.url, if is_ready { "ready" } else { "not ready" });
    }

    fn announce(&self, state: &State) {
        self.ready.set(state.members.values().filter(|member| member.is_ready).count() as i64);
        self.changes.send_replace(());
    }

    /// Subscribe before a [`Self::lease`] that may find nobody.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Whether the next request belongs to the canary's share.
    pub fn is_canary_turn(&self) -> bool {
        let mut state = lock(&self.state);
        let credit = state.canary_credit + state.canary.percent.min(100);
        state.canary_credit = credit % 100;
        credit >= 100
    }

    pub fn lease(&self, wish: &Wish) -> Option<Lease> {
        let mut state = lock(&self.state);
        let State { members, routers, .. } = &mut *state;
        let allowed = |id| {
            !wish.except.contains(&id)
                && wish.revision.is_none_or(|revision| members[&id].upstream.revision == revision)
        };
        let pick = wish
            .pools
            .iter()
            .find_map(|&pool| routers[pool as usize].pick(wish.prefix, allowed))?;
        let member = members.get_mut(&pick.member)?;
        member.load += 1;
        Some(Lease {
            upstream: member.upstream.clone(),
            is_warm: pick.is_warm,
            has_failed: false,
            state: self.state.clone(),
            taken: Instant::now(),
            wait: None,
        })
    }

    pub fn can_serve(&self) -> bool {
        !lock(&self.state).routers[Pool::Stable as usize].is_empty()
    }

    /// The ready servers that answer clients.
    pub fn serving(&self) -> Vec<Arc<Upstream>> {
        let state = lock(&self.state);
        let members = state.members.values().filter(|m| m.is_ready && m.pool != Pool::Prefill);
        members.map(|member| member.upstream.clone()).collect()
    }

    pub fn tally(&self) -> CanaryCounts {
        lock(&self.state).tally.clone()
    }
}

impl State {
    /// A server that was removed and assigned again has the same id, and is another member.
    fn member(&mut self, upstream: &Arc<Upstream>) -> Option<&mut Member> {
        self.members.get_mut(&upstream.id).filter(|member| Arc::ptr_eq(&member.upstream, upstream))
    }
}

impl Lease {
    pub fn answer_began(&mut self) {
        self.wait.get_or_insert_with(|| self.taken.elapsed());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        let Some(member) = state.member(&self.upstream) else { return };
        member.load -= 1;
        let pool = member.pool;
        state.routers[pool as usize].release(self.upstream.id);
        if pool == Pool::Canary {
            let wait = self.wait.unwrap_or_else(|| self.taken.elapsed()).as_millis() as u64;
            let is_slow = state.canary.slow_after_ms.is_some_and(|limit| wait > limit);
            state.tally.requests += 1;
            state.tally.errors += u64::from(self.has_failed);
            state.tally.slow += u64::from(is_slow);
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
