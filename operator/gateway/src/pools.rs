//! The servers that are assigned, which of them are ready, and how many requests each has.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock_traffic::{Canary, Pool, Prefix, Router};
use penstock_wire::status::CanaryCounts;
use prometheus::IntGauge;
use tokio::sync::watch;
use tracing::info;

use crate::server::Server;
use crate::sync::lock;
use crate::upstream::Upstream;

#[derive(Clone)]
pub struct Pools(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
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
    counts: CanaryCounts,
}

struct Member {
    server: Arc<Server>,
    pool: Pool,
    /// When its last health check began, if it is ready.
    checked: Option<Instant>,
    load: usize,
}

/// What a request asks of a server.
pub struct Selector<'a> {
    pub prefix: &'a Prefix,
    /// In order of preference.
    pub pools: &'a [Pool],
    pub revision: Option<&'a str>,
    pub except: &'a [u64],
    /// Whether a server that fits may have the request now, given when it was last checked.
    pub is_available: &'a dyn Fn(u64, Instant) -> bool,
}

/// Why no server was picked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    NoneReady,
    NoneFits,
    NotYet,
}

impl Pools {
    pub fn new(ready: IntGauge) -> Self {
        Self(Arc::new(Shared { state: Mutex::default(), changes: watch::Sender::new(()), ready }))
    }

    /// Replaces the members, and returns those that are new. Requests in flight are left alone.
    pub fn assign(&self, wanted: Vec<(Upstream, Pool)>, canary: Canary) -> Vec<Arc<Server>> {
        let mut state = lock(&self.0.state);
        let State { members, routers, .. } = &mut *state;
        let mut former = std::mem::take(members);
        let mut added = Vec::new();
        for (upstream, pool) in wanted {
            let id = upstream.id;
            let mut member = former.remove(&id).unwrap_or_else(|| {
                let server = Arc::new(Server::new(upstream));
                added.push(server.clone());
                Member { server, pool, checked: None, load: 0 }
            });
            if member.checked.is_some() && member.pool != pool {
                routers[member.pool as usize].remove(id);
                routers[pool as usize].add(id, member.load);
            }
            member.pool = pool;
            members.insert(id, member);
        }
        for (id, member) in former {
            routers[member.pool as usize].remove(id);
            lock(&member.server.state).is_unassigned = true;
        }
        if canary.step != state.counts.step {
            state.counts = CanaryCounts { step: canary.step.clone(), ..CanaryCounts::default() };
        }
        state.canary = canary;
        self.announce(&state);
        added
    }

    /// Adds a serving member, and returns it unless it was one.
    pub fn add(&self, upstream: Upstream) -> Option<Arc<Server>> {
        let mut state = lock(&self.0.state);
        let Entry::Vacant(place) = state.members.entry(upstream.id) else { return None };
        let server = Arc::new(Server::new(upstream));
        place.insert(Member { server: server.clone(), pool: Pool::Stable, checked: None, load: 0 });
        Some(server)
    }

    /// `None` for one that is no member.
    pub fn is_ready(&self, id: u64) -> Option<bool> {
        Some(lock(&self.0.state).members.get(&id)?.checked.is_some())
    }

    pub fn remove(&self, id: u64) {
        let mut state = lock(&self.0.state);
        let Some(member) = state.members.remove(&id) else { return };
        state.routers[member.pool as usize].remove(id);
        lock(&member.server.state).is_unassigned = true;
        self.announce(&state);
    }

    /// `checked` is when the health check that it passed began.
    pub fn set_ready(&self, server: &Arc<Server>, checked: Option<Instant>) {
        let mut state = lock(&self.0.state);
        let Some(member) = state.member(server) else { return };
        let is_ready = checked.is_some();
        if std::mem::replace(&mut member.checked, checked).is_some() == is_ready {
            return;
        }
        let (pool, load) = (member.pool, member.load);
        if is_ready {
            state.routers[pool as usize].add(server.id, load);
        } else {
            state.routers[pool as usize].remove(server.id);
        }
        self.announce(&state);
        drop(state);
        info!("{} is {}", server.url, if is_ready { "ready" } else { "not ready" });
    }

    fn announce(&self, state: &State) {
        self.0.ready.set(state.ready().count() as i64);
        self.0.changes.send_replace(());
    }

    /// Subscribe before a [`Self::pick`] that may find nobody.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// Whether the next request belongs to the canary's share.
    pub fn is_canary_turn(&self) -> bool {
        let mut state = lock(&self.0.state);
        let credit = state.canary_credit + state.canary.percent.min(100);
        state.canary_credit = credit % 100;
        credit >= 100
    }

    /// Counts a request for the server until it is released. Also says whether that server has read
    /// at least half of the prompt before.
    pub fn pick(&self, selector: &Selector) -> Result<(Arc<Server>, bool), Miss> {
        let mut state = lock(&self.0.state);
        let State { members, routers, .. } = &mut *state;
        let fits = |member: &Member| {
            !selector.except.contains(&member.server.id)
                && selector.revision.is_none_or(|revision| member.server.revision == revision)
        };
        let allowed = |id| {
            let member = &members[&id];
            fits(member) && member.checked.is_some_and(|at| (selector.is_available)(id, at))
        };
        let pick = |&pool: &Pool| routers[pool as usize].pick(selector.prefix, allowed);
        if let Some(pick) = selector.pools.iter().find_map(pick) {
            let member = members.get_mut(&pick.member).expect("routers have only members");
            member.load += 1;
            return Ok((member.server.clone(), pick.is_warm));
        }
        if state.ready().any(|member| selector.pools.contains(&member.pool) && fits(member)) {
            Err(Miss::NotYet)
        } else if state.routers[Pool::Stable as usize].is_empty() {
            Err(Miss::NoneReady)
        } else {
            Err(Miss::NoneFits)
        }
    }

    /// `wait` is how long the answer took to begin.
    pub fn release(&self, server: &Arc<Server>, has_failed: bool, wait: Duration) {
        let mut state = lock(&self.0.state);
        let Some(member) = state.member(server) else { return };
        member.load -= 1;
        let pool = member.pool;
        state.routers[pool as usize].release(server.id);
        if pool == Pool::Canary {
            let is_slow = state.canary.slow_after_ms.is_some_and(|it| wait.as_millis() > it.into());
            state.counts.requests += 1;
            state.counts.errors += u64::from(has_failed);
            state.counts.slow += u64::from(is_slow);
        }
    }

    /// The ready servers that answer clients.
    pub fn serving(&self) -> Vec<Arc<Server>> {
        let state = lock(&self.0.state);
        let members = state.ready().filter(|member| member.pool != Pool::Prefill);
        members.map(|member| member.server.clone()).collect()
    }

    pub fn canary_counts(&self) -> CanaryCounts {
        lock(&self.0.state).counts.clone()
    }
}

impl State {
    fn ready(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.checked.is_some())
    }

    /// A server that was removed and assigned again has the same id, and is another member.
    fn member(&mut self, server: &Arc<Server>) -> Option<&mut Member> {
        self.members.get_mut(&server.id).filter(|member| Arc::ptr_eq(&member.server, server))
    }
}
