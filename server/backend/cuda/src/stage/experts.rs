//! The launches for a mixture of experts. It routes on the device, so the host never learns which
//! experts a row picked.

use penstock_backend::Error;
use penstock_backend::graph::{ExpertGroups, Op, Scoring};

use super::Stage;
use super::functions::{ExpertBiases, Gate};
use super::operands::Source;
use super::products::{Routing, Task};
use crate::driver::Address;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::parameters::{Experts, Finish, GROUP_BYTES, MOST_LISTERS, THREADS, WARP};
use crate::tiles::Tile;
use crate::vectors::FIRST_EXPERT_BIAS;
use crate::workspace::expert_groups;

/// As in `kernels/routers.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct AnyExperts {
    shape: Experts,
    rank_biases: Address,
    scales: Address,
    down_biases: Address,
    bias_stride: i32,
    groups: i32,
    used_groups: i32,
}

impl Stage {
    pub(super) fn mix(&mut self, instruction: &Instruction) -> Result<(), Error> {
        let Op::MixOnto { input, scores, ref mixture, residual } = instruction.op else {
            unreachable!()
        };
        let [gates, downs] = &instruction.products[..] else { unreachable!() };
        let (rows, count, width) = (self.rows, mixture.experts.len(), residual.width());
        let (items, columns) = (rows * mixture.used, downs.columns);
        let tile = self.program.tuning.expert_tile([rows, mixture.used, count]);
        let groups = expert_groups(items, count, tile.items());
        let experts = Experts {
            scores: self.address(scores),
            outputs: self.scratch[2].holding(4 * items * width),
            weights: self.scratch[4].holding(4 * items),
            residual: self.address(residual),
            renormalize: mixture.router.renormalize.into(),
            width: width as i32,
            ..self.lists([mixture.used, count], tile, groups)
        };
        let [(gate_biases, stride), (up_biases, _), (down_biases, bias_stride)] =
            [0, 1, 2].map(|matrix| self.biases(instruction, matrix, count));
        let (rank_biases, scales) = (self.vector(instruction, 0), self.vector(instruction, 1));
        let any = AnyExperts {
            shape: experts,
            rank_biases,
            scales,
            down_biases,
            bias_stride,
            groups: 1,
            used_groups: 1,
        };
        self.route(&mixture.router.scoring, any)?;

        let routing = Some(Routing { experts, tile, groups });
        let address = self.scratch[0].holding(4 * items * columns);
        let hidden = Source { value: None, address, rows: items, columns };
        let feeds = downs.operands().next().filter(|&operand| gates.narrows(operand));
        let outs = [if downs.takes_only(feeds) { 0 } else { address }];
        let task =
            Task { items, routing, feeds, ..Task::new(self.source(input), &outs, Finish::Store) };
        let biases =
            ExpertBiases { starts: [gate_biases, up_biases], stride, picks: experts.picks };
        let gate =
            Gate { activation: mixture.activation, biases: (gate_biases != 0).then_some(biases) };
        if mixture.experts[0].gate.is_some() {
            self.multiply_gated(gates, task, gate, hidden, 1)?;
        } else {
            self.multiply(gates, task)?;
            self.activate(hidden, gate, 0)?;
        }
        self.multiply(
            downs,
            Task { routing, ..Task::new(hidden, &[experts.outputs], Finish::Store) },
        )?;
        if [scales, down_biases] == [0; 2] {
            self.launch_rows(Kernel::Mix, [rows, width], experts)
        } else {
            self.launch_rows(Kernel::MixAny, [rows, width], any)
        }
    }

    /// Each head is an expert that every row picks, with that head of the row for its input.
    pub(super) fn project_heads(&mut self, instruction: &Instruction) -> Result<(), Error> {
        let Op::ProjectHeads { input, ref weights, out } = instruction.op else { unreachable!() };
        let (rows, heads, product) = (self.rows, weights.len(), &instruction.products[0]);
        let tile = self.program.tuning.expert_tile([rows, heads, heads]);
        let groups = heads * rows.div_ceil(tile.items());
        let experts = self.lists([heads; 2], tile, groups);
        self.launch_rows(Kernel::ListHeads, [heads, rows], experts)?;
        let (address, columns) = (self.address(input), product.columns);
        let source = Source { value: None, address, rows: rows * heads, columns };
        let (routing, outs) = (Some(Routing { experts, tile, groups }), [self.output(out)]);
        self.multiply(product, Task { routing, ..Task::new(source, &outs, Finish::Store) })
    }

    /// Room to list the items, where each row picks `used` of `count` experts.
    fn lists(&self, [used, count]: [usize; 2], tile: Tile, groups: usize) -> Experts {
        Experts {
            picks: self.scratch[3].holding(4 * self.rows * used),
            members: self.scratch[5].holding(4 * count * self.rows),
            counts: self.scratch[6].holding(4 * count),
            groups: self.scratch[7].holding(GROUP_BYTES * groups),
            rows: self.rows as i32,
            count: count as i32,
            used: used as i32,
            group_items: tile.items() as i32,
            ..Experts::default()
        }
    }

    fn route(&self, scoring: &Scoring, mut any: AnyExperts) -> Result<(), Error> {
        let (experts, grid) = (any.shape, [self.rows, 1, 1]);
        if let Scoring::Sigmoid { groups, .. } = scoring {
            if let Some(ExpertGroups { count, used }) = *groups {
                (any.groups, any.used_groups) = (count as i32, used as i32);
            }
            self.launch(Kernel::RouteBySigmoid, grid, THREADS, any)?;
        } else {
            self.launch(Kernel::Route, grid, THREADS, experts)?;
        }
        let items = self.rows * experts.used as usize;
        let listers = (items.div_ceil(2 * WARP) * WARP).clamp(WARP, MOST_LISTERS);
        self.launch(Kernel::ListMembers, [experts.count as usize, 1, 1], listers, experts)
    }

    /// The first expert's bias for one of its three matrices, and the floats from each to the next.
    /// They are of one size and were placed in a row, so they are evenly spaced.
    fn biases(&self, instruction: &Instruction, matrix: usize, count: usize) -> (Address, i32) {
        let of =
            |expert: usize| self.vector(instruction, FIRST_EXPERT_BIAS + matrix * count + expert);
        (of(0), ((of(1.min(count - 1)) - of(0)) / 4) as i32)
    }
}
