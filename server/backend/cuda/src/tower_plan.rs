//! How a tower's run is cut up, and where its numbers lie. It needs no driver.
//!
//! Only attention looks at other rows, so a tower is cut into phases that each start with one. A band
//! of rows goes through a whole phase, and leaves what the next attention needs in a store. A lane has
//! two stores, one to read and one to fill, and whole runs of only the values that outlive a phase.
//!
//! The tables are the numbers from 0, a zero for each row of a band, and for each lane its
//! `TextTile`s and each rotation's `[row][pair][cosine, sine]`.

use std::ops::Range;

use penstock_backend::graph::Op;
use penstock_backend::{KV_BLOCK_TOKENS, Rope, Tower, TowerLimits, Value};

use crate::instruction::Instruction;
use crate::needs::distinct;
use crate::program::Program;
use crate::texts::{ENCODER_QUERIES, TILE_WORDS};
use crate::workspace::{Sizes, grow};

/// With 16 heads, these give each multiprocessor two blocks of attention.
const ROWS_EACH_MULTIPROCESSOR: usize = 8;
/// A band of more than so many times the smallest would take memory and gain little.
const LARGEST_BAND: usize = 4;
const ALIGNMENT: usize = 128;

pub struct Plan {
    pub limits: TowerLimits,
    /// The operations of each. The one after them is the attention that it stores for.
    pub phases: Vec<Range<usize>>,
    /// The first of the program's buffers that hold each lane's whole run. The others hold a band.
    pub first_whole: usize,
    pub ropes: Vec<Rope>,
    /// In rows. Every band but a run's last is a multiple of the unit.
    unit: usize,
    smallest_band: usize,
    largest_band: usize,
    store_bytes: usize,
}

/// The bytes of a store's arrays for so many rows: the queries in 16 bits and a paged cache, or else
/// the queries, the keys and the values in floats.
pub fn store_arrays(instruction: &Instruction, rows: usize) -> [usize; 3] {
    let Op::AttendBothWays { inputs, shape, out } = &instruction.op else { return [0; 3] };
    let bytes = match (&instruction.flash, instruction.layer) {
        (Some(_), Some(layer)) => {
            let block_bytes = shape.kv_heads * layer.head_bytes();
            [2 * rows * out.width(), rows.div_ceil(KV_BLOCK_TOKENS) * block_bytes, 0]
        }
        _ => inputs.map(|input| 4 * rows * input.width()),
    };
    bytes.map(|bytes| bytes.next_multiple_of(ALIGNMENT))
}

impl Plan {
    /// It gives the values that outlive a phase their own buffers in `program`.
    pub fn new(tower: &Tower, program: &mut Program, limits: TowerLimits) -> Self {
        let (ops, merged) = (tower.graph().ops(), tower.merged());
        let attentions = (0..ops.len()).filter(|&at| matches!(ops[at], Op::AttendBothWays { .. }));
        let cuts: Vec<_> = [0].into_iter().chain(attentions).chain([ops.len()]).collect();
        let unit =
            merged * (ENCODER_QUERIES >> merged.trailing_zeros().min(ENCODER_QUERIES.ilog2()));
        let busy = ROWS_EACH_MULTIPROCESSOR * program.tuning.traits.multiprocessors;
        let smallest_band = busy.next_multiple_of(unit);
        let stores =
            program.instructions.iter().map(|it| store_arrays(it, limits.rows).iter().sum());
        let plan = Self {
            limits,
            phases: cuts.windows(2).map(|pair| pair[0]..pair[1]).collect(),
            first_whole: program.buffers,
            ropes: distinct(tower.graph().two_way_layers().map(|shape| shape.rope.clone())),
            unit,
            smallest_band,
            largest_band: (LARGEST_BAND * smallest_band).min(limits.rows),
            store_bytes: stores.max().unwrap_or(0),
        };
        assign_whole_buffers(tower, program);
        plan
    }

    /// The rows of the next band, where `wanted` would be best and so many are `left`.
    pub fn band(&self, wanted: usize, left: usize) -> usize {
        let rows = if wanted >= left { left } else { wanted - wanted % self.unit };
        rows.max(self.smallest_band).min(self.largest_band).min(left)
    }

    /// Where the store that `phase` fills starts, in bytes.
    pub fn store(&self, lane: usize, phase: usize) -> usize {
        (2 * lane + phase % 2) * self.store_bytes
    }

    /// The size of all stores.
    pub fn stores(&self) -> usize {
        self.store(self.limits.lanes, 0)
    }

    /// The words that the tables start with, which never change.
    pub fn fixed_tables(&self) -> Vec<u32> {
        (0..self.limits.rows as u32).chain(std::iter::repeat_n(0, self.largest_band)).collect()
    }

    /// Where a table starts, in bytes.
    pub fn zeros(&self) -> u64 {
        4 * self.limits.rows as u64
    }

    pub fn tiles(&self, lane: usize) -> u64 {
        self.zeros() + 4 * (self.largest_band + lane * self.lane_words(&self.ropes)) as u64
    }

    pub fn turns(&self, lane: usize, rope: &Rope, row: usize) -> u64 {
        let index =
            self.ropes.iter().position(|it| it == rope).expect("the tower has this rotation");
        let words = self.lane_words(&self.ropes[..index]) + row * 2 * rope.frequencies.len();
        self.tiles(lane) + 4 * words as u64
    }

    /// Those of a lane's tiles, and of its turns for `ropes`.
    fn lane_words(&self, ropes: &[Rope]) -> usize {
        let (rows, pairs) = (self.limits.rows, ropes.iter().map(|it| it.frequencies.len()));
        rows.div_ceil(ENCODER_QUERIES) * TILE_WORDS + rows * 2 * pairs.sum::<usize>()
    }

    pub fn sizes(&self, program: &Program) -> Sizes {
        let tables = self.tiles(self.limits.lanes) as usize;
        let mut sizes = Sizes { tables, values: vec![0; program.buffers], ..Sizes::default() };
        let mut band = self.largest_band;
        for instruction in &program.instructions {
            if let Op::Merge { rows, .. } = instruction.op {
                band /= rows.get();
            }
            for value in instruction.op.values() {
                let buffer = program.buffer_of[value.id()];
                let is_whole = buffer >= self.first_whole;
                let rows = if is_whole { self.limits.lanes * self.limits.rows } else { band };
                grow(&mut sizes.values[buffer], 4 * rows * value.width());
            }
            sizes.fit(program, instruction, band);
        }
        sizes
    }
}

/// A later value of the same width takes such a buffer over, from the phase after its last use.
fn assign_whole_buffers(tower: &Tower, program: &mut Program) {
    // Each value, with the first and the last phase that use it.
    let (mut lives, mut phase) = (Vec::<(Value, usize, usize)>::new(), 0);
    let mut used = |value: Value, phase| match lives.iter_mut().rfind(|life| life.0 == value) {
        Some(life) => life.2 = phase,
        None => lives.push((value, phase, phase)),
    };
    for op in tower.graph().ops() {
        if let Op::AttendBothWays { inputs, out, .. } = *op {
            for input in inputs {
                used(input, phase);
            }
            phase += 1;
            used(out, phase);
        } else {
            op.values().into_iter().for_each(|value| used(value, phase));
        }
    }
    used(tower.graph().logits(), phase);

    let mut tenants: Vec<(usize, usize)> = Vec::new();
    for (value, first, last) in lives.into_iter().filter(|(_, first, last)| first < last) {
        let is_free = |&(width, end): &(usize, usize)| width == value.width() && end < first;
        let buffer = tenants.iter().position(is_free).unwrap_or(tenants.len());
        tenants.resize(tenants.len().max(buffer + 1), (0, 0));
        tenants[buffer] = (value.width(), last);
        program.buffer_of[value.id()] = program.buffers + buffer;
    }
    program.buffers += tenants.len();
}
