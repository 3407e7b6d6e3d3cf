//! Which picture each tenant has decoded, and which of its tiles is in which lane.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_backend::Error;
use penstock_model::{Model, Vision};

use super::decoding::{Decoding, Fault};
use super::plan::LANES;
use super::tower::TimedTower;
use super::workspace::WorkspaceClaim;
use crate::cache::EmbeddingKey;
use crate::pool::Pool;
use crate::scheduler::{Encoding, Need};
use crate::state::State;
use crate::{EngineConfig, EngineError, Event, RequestError, TenantId};

const DECODING_THREADS: usize = 4;

/// The picture that a tenant has in hand.
struct Current {
    /// That of the tile which it was decoded for.
    key: EmbeddingKey,
    request: u64,
    decoding: Decoding,
    fault: Option<Fault>,
    has_run: bool,
}

impl Current {
    fn serves(&self, Need { key, asker, .. }: &Need) -> bool {
        let is_same = (key.salt, key.tile.picture) == (self.key.salt, self.key.tile.picture);
        is_same && asker.may_reuse(self.request)
    }
}

pub struct Encoder {
    tower: TimedTower,
    /// The most embeddings' worth of work in a step.
    most_rows: Option<NonZeroUsize>,
    patience: Duration,
    pool: Pool,
    current: BTreeMap<TenantId, Current>,
    /// The tile in each. It is of its tenant's current picture.
    lanes: [Option<EmbeddingKey>; LANES],
    /// The tenants that wait for a lane, in turn.
    line: Vec<TenantId>,
}

impl Encoder {
    pub fn load(
        model: &Model,
        vision: &Arc<Vision>,
        config: &EngineConfig,
    ) -> Result<Self, EngineError> {
        Ok(Self {
            tower: TimedTower::load(model, vision, config)?,
            most_rows: config.tower.batch_tokens,
            patience: config.memory_patience,
            pool: Pool::named("picture", DECODING_THREADS, 1).map_err(EngineError::Thread)?,
            current: BTreeMap::new(),
            lanes: [None; LANES],
            line: Vec::new(),
        })
    }

    pub fn numerics_id(&self) -> String {
        self.tower.numerics_id()
    }

    /// Starts what running sequences need and drops what none does. Each sequence that the tower can
    /// work for gets its lane.
    pub fn prepare(&mut self, state: &mut State) {
        let mut needs = BTreeMap::<_, Vec<Need>>::new();
        needs.extend(self.current.keys().map(|&tenant| (tenant, Vec::new())));
        for need in state.scheduler.needs() {
            needs.entry(need.key.tenant).or_default().push(need);
            if need.is_due {
                state.announce(need.sequence);
            }
        }
        state.scheduler.running().iter_mut().for_each(|sequence| sequence.lane = None);

        let (mut waiting, mut is_busy) = (BTreeMap::new(), [false; LANES]);
        for (tenant, mut needs) in needs {
            self.choose_picture(tenant, &needs, state);
            let Some(current) = self.current.get(&tenant) else { continue };
            needs.retain(|need| current.serves(need));
            let outcome = current.decoding.outcome();
            if let Some(fault) = current.fault.as_ref().or(outcome.and_then(|it| it.as_ref().err()))
            {
                for need in &needs {
                    fail(need, Some(fault.clone()), state);
                }
                self.drop_picture(tenant);
                continue;
            }
            needs.retain(|need| need.is_due && outcome.is_some());
            let in_lane = |need: &Need| self.lanes.iter().position(|it| *it == Some(need.key));
            if let Some((need, lane)) = needs.iter().find_map(|it| Some((it, in_lane(it)?))) {
                is_busy[lane] = true;
                take_lane(need, lane, state);
            } else {
                waiting.extend(needs.first().map(|&need| (tenant, need)));
            }
        }
        self.fill_lanes(&waiting, is_busy, state);
    }

    /// Keeps the tenant's picture for as long as it is needed, and then decodes the next.
    fn choose_picture(&mut self, tenant: TenantId, needs: &[Need], state: &mut State) {
        if let Some(current) = self.current.get(&tenant) {
            // A run waits for a request that has only been pre-empted.
            let is_awaited = self.lane_of(tenant).is_some() && state.jobs.has(current.request);
            if needs.iter().any(|need| current.serves(need)) || needs.is_empty() && is_awaited {
                return;
            }
            self.drop_picture(tenant);
        }
        for need in needs {
            let task = &mut state.scheduler.running()[need.sequence].owner;
            let placed = task.pictures.find(&need.key.tile).map(|(_, placed)| placed.clone());
            let request = need.asker.request;
            let Some((placed, notify)) = placed.zip(state.jobs.notifier(request)) else {
                fail(need, None, state);
                continue;
            };
            let Some(claim) = self.claim(need, placed.workspace_bytes(), state) else { continue };
            let vision = self.tower.vision.clone();
            let decoding = Decoding::start(placed, vision, claim, (&self.pool, tenant), notify);
            let current = Current { key: need.key, request, decoding, fault: None, has_run: false };
            self.current.insert(tenant, current);
            return;
        }
    }

    /// Only a request that has read its prompt once can be refused, as it has let go of its own claim.
    /// It may have the slot that those who hold the memory wait for, so it does not wait for ever.
    fn claim(&self, need: &Need, bytes: usize, state: &mut State) -> Option<WorkspaceClaim> {
        let task = &mut state.scheduler.running()[need.sequence].owner;
        let claim = state.workspaces.claim(need.key.tenant, bytes, task.empty_reservation()?);
        if let Err(refusal) = claim
            && need.is_due
            && task.pictures.refused.get_or_insert_with(Instant::now).elapsed() >= self.patience
        {
            task.send(Event::Failed(refusal.into()), &mut state.report);
        }
        claim.ok()
    }

    fn fill_lanes(
        &mut self,
        waiting: &BTreeMap<TenantId, Need>,
        mut is_busy: [bool; LANES],
        state: &mut State,
    ) {
        self.line.retain(|tenant| waiting.contains_key(tenant));
        let new: Vec<_> = waiting.keys().filter(|it| !self.line.contains(it)).collect();
        self.line.extend(new);
        while let Some(&tenant) = self.line.first()
            && let idle = (0..LANES).filter(|&lane| !is_busy[lane])
            && let Some(lane) = idle.min_by_key(|&lane| self.lanes[lane].is_some())
            && state.scheduler.has_room_for_embeddings()
        {
            self.line.remove(0);
            let lane = self.lane_of(tenant).unwrap_or(lane);
            is_busy[lane] = self.begin(&waiting[&tenant], lane, state);
        }
    }

    fn begin(&mut self, need: &Need, lane: usize, state: &mut State) -> bool {
        let Some(current) = self.current.get_mut(&need.key.tenant) else { return false };
        let tiles = current.decoding.outcome().and_then(|decoded| decoded.as_ref().ok());
        let patches = tiles.and_then(|tiles| tiles.get(need.key.tile.index)).cloned();
        let begun = patches.ok_or_else(|| Error::no_run(lane));
        if let Err(error) = begun.and_then(|patches| self.tower.begin(lane, patches)) {
            current.fault = Some(Fault::Server(error.to_string()));
            self.clear(lane);
            return false;
        }
        if !std::mem::replace(&mut current.has_run, true) {
            state.scheduler.running()[need.sequence].owner.pictures.count_encoded();
            state.report.stats.pictures_encoded += 1;
        }
        self.lanes[lane] = Some(need.key);
        take_lane(need, lane, state);
        true
    }

    /// Spends what a step has granted, a slice for each lane in turn. Each row is worth `row_seconds`.
    /// It stops early for a message, which may be a new request or the end of this one.
    pub fn run(
        &mut self,
        encodings: &[Encoding],
        row_seconds: f64,
        is_alone: bool,
        state: &mut State,
    ) -> Result<(), Error> {
        if is_alone {
            self.tower.forgive();
        }
        let mut turns = VecDeque::new();
        for &Encoding { lane, rows } in encodings {
            self.tower.allow(lane, rows as f64 * row_seconds);
            let share = self.most_rows.map(|most| most.get().div_ceil(encodings.len()));
            turns.push_back((lane, share.map_or(u64::MAX, |rows| self.tower.work_of(lane, rows))));
        }
        let mut slices = 0;
        while let Some((lane, left)) = turns.pop_front() {
            let Some(key) = self.lanes[lane].filter(|_| left > 0 && self.tower.has_time(lane))
            else {
                continue;
            };
            if slices >= encodings.len() && state.has_news() {
                break;
            }
            slices += 1;
            let (progress, time) = self.tower.slice(lane, left, &state.watchdog)?;
            state.report.stats.encoding_time += time;
            match progress.embeddings {
                Some(numbers) => {
                    self.lanes[lane] = None;
                    self.deliver(key, numbers, state);
                    // Its sequence has rows to compute now.
                    turns.truncate(encodings.len().saturating_sub(slices));
                }
                None => turns.push_back((lane, left.saturating_sub(progress.work))),
            }
        }
        Ok(())
    }

    fn deliver(&mut self, key: EmbeddingKey, numbers: Vec<f32>, state: &mut State) {
        let Some(current) = self.current.get_mut(&key.tenant) else { return };
        if numbers.iter().all(|number| number.is_finite()) {
            state.scheduler.deliver_embeddings(key, current.request, numbers.into());
        } else {
            current.fault =
                Some(Fault::Server("the tower gave numbers that are not finite".into()));
        }
    }

    fn lane_of(&self, tenant: TenantId) -> Option<usize> {
        self.lanes.iter().position(|tile| tile.is_some_and(|key| key.tenant == tenant))
    }

    fn drop_picture(&mut self, tenant: TenantId) {
        self.lane_of(tenant).into_iter().for_each(|lane| self.clear(lane));
        self.current.remove(&tenant);
    }

    fn clear(&mut self, lane: usize) {
        self.lanes[lane] = None;
        self.tower.cancel(lane);
    }
}

/// The tile's rows are charged now, so that leaving before they are read does not make the run free.
fn take_lane(need: &Need, lane: usize, state: &mut State) {
    let sequence = &mut state.scheduler.running()[need.sequence];
    (sequence.lane, sequence.owner.pictures.refused) = (Some(lane), None);
    sequence.owner.pay_up_to(need.end, &mut state.report);
}

/// With no `fault`, the sequence has no file for the tile.
fn fail(need: &Need, fault: Option<Fault>, state: &mut State) {
    let task = &state.scheduler.running()[need.sequence].owner;
    let error = match fault.zip(task.pictures.find(&need.key.tile)) {
        Some((fault, (number, _))) => fault.of_picture(number),
        None => RequestError::PictureGone { position: need.end - need.key.tile.rows },
    };
    task.send(Event::Failed(error), &mut state.report);
}
