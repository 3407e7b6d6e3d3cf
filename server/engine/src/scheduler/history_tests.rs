//! Random histories on a simulated device, with every kind of state and the tightest pools.

use std::collections::HashMap;

use fastrand::Rng;

use super::simulated::{Device, Ran, STATE_BYTES, after, digests, rows_of};
use super::*;
use crate::cache::{CachePlan, EmbeddingCache};
use crate::tiles::tests::tile;
use crate::{CacheSalt, Checkpointing};

const CONTEXT: usize = 256;
/// The rows of each picture.
const PICTURES: [usize; 4] = [1, 5, LONGEST_TILE, LONGEST_TILE];
const LONGEST_TILE: usize = 40;

/// The picture that has this row, and the row's number.
fn row_of(symbol: u32) -> Option<(usize, usize)> {
    Some(((symbol as usize / 1000).checked_sub(1)?, symbol as usize % 1000))
}

/// What a sequence's owner knows by itself.
struct Owner {
    request: u64,
    scope: u64,
    text: Vec<u32>,
    to_draw: usize,
    pending: Option<u32>,
    /// What its export has yet to give.
    export: Vec<u8>,
}

fn token_after(digest: u64) -> u32 {
    (digest % 3) as u32
}

impl Owner {
    fn digest(&self) -> u64 {
        self.text.iter().copied().fold(self.scope, after)
    }

    fn take(
        &mut self,
        token: u32,
        texts: &mut Vec<Vec<u32>>,
        open: &mut HashMap<u64, TenantId>,
    ) -> Verdict {
        self.text.push(token);
        self.to_draw -= 1;
        if self.to_draw == 0 {
            assert!(self.export.is_empty());
            texts.push(self.text.clone());
            open.remove(&self.request);
            Verdict::Stop
        } else if self.text.len() == CONTEXT {
            let outside =
                |at| (at..CONTEXT).find(|&at| row_of(self.text[at - 1]).is_none()).unwrap();
            let dropped = outside(40)..outside((outside(40) + 110).min(CONTEXT - 1));
            self.text.drain(dropped.clone());
            Verdict::Shift { token, dropped, limit: CONTEXT }
        } else {
            Verdict::Continue(token)
        }
    }
}

/// A step that the device has run, and the host has not read.
struct Flight {
    turns: Vec<Turn>,
    ran: Ran,
    chosen: Vec<u32>,
}

struct World {
    rng: Rng,
    device: Device,
    scheduler: Scheduler<Owner>,
    longest_draft: usize,
    ahead: Option<Flight>,
    /// Those that have ended, of which new prompts take a beginning.
    texts: Vec<Vec<u32>>,
    open: HashMap<u64, TenantId>,
    /// Void turns, returns to an earlier state, states that were imported and exported, tiles that
    /// were encoded, and chunks that began within one.
    seen: [usize; 6],
    has_pictures: bool,
    /// The need that each lane works on.
    lanes: Vec<Need>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (has_pictures, has_whole_tiles) = (seed >= 16, seed >= 16 && seed % 8 >= 4);
        let overrun = if has_whole_tiles { LONGEST_TILE } else { 0 };
        let plan = CachePlan {
            window: (seed % 4 >= 2).then(|| rng.choice([1, 7, 32, 33, 70]).unwrap()),
            state_bytes: STATE_BYTES * (seed % 2) as usize,
            slots: rng.usize(1..5),
            batch_tokens: rng.choice([5, 33, 100]).unwrap() + overrun,
            longest_draft: rng.choice([0, 0, 3, 40]).unwrap(),
            options: Checkpointing {
                per_slot: rng.choice([Some(0), Some(1), None]).unwrap(),
                ..Checkpointing::default()
            },
        };
        let blocks = CONTEXT / 32 * rng.choice([1, 2, 8]).unwrap();
        let (mut device, mut scheduler) =
            Device::new(plan, blocks, seed.is_multiple_of(4) || rng.u8(..4) > 0);
        scheduler.transfer_units = rng.choice([2, 50]).unwrap();
        (scheduler.budget, device.info.sees_whole_pictures) =
            (plan.batch_tokens - overrun, has_whole_tiles);
        if has_pictures {
            scheduler.cache.embeddings = EmbeddingCache::new(rng.choice([0, 50, 500]).unwrap());
            scheduler.pacer =
                rng.bool().then(|| Pacer::new(RowCost { positions_per_row: 99.0 }, 4.0));
        }
        let (longest_draft, texts) = (plan.longest_draft, vec![Vec::new()]);
        Self {
            rng,
            device,
            scheduler,
            longest_draft,
            ahead: None,
            texts,
            open: HashMap::new(),
            seen: [0; 6],
            has_pictures,
            lanes: Vec::new(),
        }
    }

    fn add(&mut self, request: u64) {
        let rng = &mut self.rng;
        let mut text = rng.choice(&self.texts).unwrap().clone();
        text.truncate(if rng.bool() { rng.usize(..=text.len()) } else { CONTEXT });
        let end_in_a_token = |text: &mut Vec<u32>| {
            while text.pop_if(|symbol| row_of(*symbol).is_some()).is_some() {}
        };
        end_in_a_token(&mut text);
        while self.has_pictures && !text.is_empty() && rng.u8(..3) > 0 {
            let picture = rng.usize(..PICTURES.len());
            text.extend(rows_of(&tile(picture as u8, 0, PICTURES[picture]).id));
            text.extend(rng.bool().then_some(1));
        }
        text.extend((0..rng.usize(1..70)).map(|_| rng.u32(..3)));
        text.truncate(CONTEXT - 1);
        end_in_a_token(&mut text);
        let (to_draw, export) = (rng.usize(1..70), Vec::new());
        let owner = Owner { request, scope: 0, text: text.clone(), to_draw, pending: None, export };
        let mut sequence = Sequence::new(owner, text, BEST, CONTEXT);
        (sequence.request, sequence.tenant.id) = (request, TenantId((rng.u8(..4) == 0).into()));
        sequence.cache_salt = (rng.u8(..8) == 0).then_some(CacheSalt([0; 32]));
        // Every row has a token that texts have too.
        for (position, symbol) in sequence.tokens.iter_mut().enumerate() {
            let Some((picture, row)) = row_of(*symbol) else { continue };
            *symbol = 0;
            sequence
                .tiles
                .extend((row == 0).then(|| tile(picture as u8, position, PICTURES[picture])));
        }
        sequence.has_whole_tiles = self.device.info.sees_whole_pictures;
        let digests = digests(&sequence, &sequence.tokens);
        sequence.owner.scope = digests[0];
        match rng.u8(..10) {
            0 if sequence.tokens.len() > 1 => sequence.import(self.device.export_of(&digests)),
            1 => {
                (sequence.export, sequence.limit) =
                    (Some(Export::default()), sequence.tokens.len());
                (sequence.owner.to_draw, sequence.owner.export) =
                    (1, self.device.export_of(&digests));
            }
            2 => sequence.reuses_cache = false,
            _ => {}
        }
        self.open.insert(request, sequence.tenant.id);
        self.scheduler.add(sequence);
    }

    fn disturb(&mut self) {
        let request = self.rng.u64(..30);
        let Some(&tenant) = self.open.get(&request) else { return };
        match self.rng.u8(..12) {
            0 => {
                self.scheduler.remove_request(tenant, request, |_| {});
                self.open.remove(&request);
            }
            1 => drop(self.scheduler.erase(self.rng.usize(..4), tenant)),
            2 | 3 => {
                self.scheduler.pause(tenant, request);
                self.scheduler.park(request);
                self.scheduler.unpause(request);
            }
            _ => {}
        }
    }

    fn propose(&mut self) {
        for sequence in self.scheduler.running().iter_mut().filter(|it| it.is_decoding()) {
            let room = sequence.limit.saturating_sub(sequence.tokens.len() + 1);
            let mut digest = sequence.owner.digest();
            let guess = |_| {
                let token = token_after(digest) + u32::from(self.rng.u8(..8) == 0);
                digest = after(digest, token);
                token
            };
            sequence.draft = (0..self.longest_draft.min(room)).map(guess).collect();
        }
    }

    fn give_lanes(&mut self) {
        self.lanes =
            self.scheduler.needs().into_iter().filter(|need| need.is_due).take(2).collect();
        for (index, sequence) in self.scheduler.running().iter_mut().enumerate() {
            sequence.lane = self.lanes.iter().position(|need| need.sequence == index);
        }
    }

    fn encode(&mut self, step: &Step) {
        for encoding in &step.encodings {
            let Need { key, asker, .. } = self.lanes[encoding.lane];
            if self.rng.bool() {
                let numbers = rows_of(&key.tile).map(|row| row as f32).collect();
                self.scheduler.deliver_embeddings(key, asker.request, numbers);
                self.seen[4] += 1;
            }
        }
    }

    fn submit(&mut self, step: Step) -> Flight {
        let overrun = if self.device.info.sees_whole_pictures { LONGEST_TILE } else { 0 };
        assert!(step.batch.rows().count() <= self.scheduler.budget + overrun);
        let tiles = step.batch.chunks.iter().flat_map(|chunk| &chunk.embeddings);
        self.seen[5] += tiles.filter(|tile| tile.first > 0).count();
        self.encode(&step);
        let ran = self.device.run(&step, &mut self.scheduler);
        let choose = |&digest: &u64| token_after(digest) + u32::from(self.rng.u8(..10) == 0);
        self.device.chosen = ran.outputs.iter().map(choose).collect();
        self.seen[2] += step.batch.state_imports.len();
        self.seen[3] += step.batch.state_exports.len();
        Flight { turns: step.turns, ran, chosen: self.device.chosen.clone() }
    }

    /// As the stepper does it.
    fn step(&mut self) {
        self.give_lanes();
        let Flight { turns, ran, chosen } = self.ahead.take().unwrap_or_else(|| {
            self.propose();
            let step = self.scheduler.schedule();
            self.submit(step)
        });
        if self.longest_draft == 0 {
            self.ahead = self.scheduler.schedule_ahead(&turns).map(|step| self.submit(step));
        }
        let Self { rng, scheduler, texts, open, ahead, seen, .. } = self;
        scheduler.deliver_exports(ran.exports.into_iter(), |owner, kv| {
            assert!(owner.export.starts_with(&kv), "a wrong export");
            owner.export.drain(..kv.len());
        });
        for turn in &turns {
            scheduler.record(turn, |owner, output| {
                assert_eq!(ran.outputs[output], owner.digest(), "the logits of another text");
                let token = token_after(ran.outputs[output]);
                owner.pending = (rng.u8(..20) == 0 && owner.to_draw > 1).then_some(token);
                if owner.pending.is_some() {
                    Verdict::Pending
                } else {
                    owner.take(token, texts, open)
                }
            });
            seen[0] += usize::from(turn.is_void);
            let is_behind = scheduler.sequence_of(turn).is_some_and(|it| it.uncomputed() > 1);
            seen[1] += usize::from(is_behind && !turn.draft.is_empty());
            if !turn.outputs.is_empty() {
                let ahead = ahead.as_mut().map_or(&mut [][..], |it| &mut it.turns);
                scheduler.confirm(turn, chosen[turn.outputs.start], ahead);
            }
        }
        scheduler.resume(|owner| match owner.pending.take_if(|_| rng.bool()) {
            Some(token) => owner.take(token, texts, open),
            None => Verdict::Pending,
        });
    }
}

#[test]
fn every_row_reads_its_own_text_and_every_request_ends_whatever_happens() {
    let (mut seen, mut preemptions) = ([0; 6], 0);
    for seed in 0..24 {
        let (mut world, mut requests) = (World::new(seed), 0..30);
        for step in 0.. {
            assert!(step < 20_000, "seed {seed} makes no progress");
            if world.rng.usize(..=8 * world.open.len()) == 0 {
                match requests.next() {
                    Some(request) => world.add(request),
                    None if world.open.is_empty() => break,
                    None => {}
                }
            }
            world.disturb();
            world.step();
        }
        let (load, usage) = (world.scheduler.load(), world.scheduler.cache_use());
        assert_eq!([load.held_blocks, usage.window_blocks_held, usage.states_held], [0; 3]);
        seen.iter_mut().zip(world.seen).for_each(|(sum, count)| *sum += count);
        preemptions += load.preemptions;
    }
    assert!(preemptions > 0 && seen.iter().all(|&count| count > 0), "{seen:?}");
}
