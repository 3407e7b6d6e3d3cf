//! The launches for a mixture of experts. It routes on the device, so the host never learns which
//! experts a row picked.

use penstock_backend::Error;
use penstock_backend::graph::Op;

use super::Stage;
use super::operands::Source;
use super::products::{Routing, Task, gate_of};
use crate::kernels::Kernel;
use crate::parameters::{Experts, Finish, GROUP_BYTES, MOST_LISTERS, THREADS, WARP};
use crate::program::Instruction;
use crate::workspace::expert_groups;

impl Stage {
    pub(super) fn mix(&mut self, instruction: &Instruction) -> Result<(), Error> {
        let Op::MixOnto { input, scores, ref mixture, residual } = instruction.op else {
            unreachable!()
        };
        let [gates, downs] = &instruction.products[..] else { unreachable!() };
        let (rows, count, width) = (self.rows, mixture.experts.len(), residual.width());
        let (items, columns) = (rows * mixture.used, downs.columns);
        let tile = self.program.tuning.expert_tile([rows, mixture.used, count]);
        let group_items = tile.items();
        let groups = expert_groups(items, count, group_items);
        let experts = Experts {
            scores: self.address(scores),
            outputs: self.scratch[2].holding(4 * items * width),
            picks: self.scratch[3].holding(4 * items),
            weights: self.scratch[4].holding(4 * items),
            members: self.scratch[5].holding(4 * count * rows),
            counts: self.scratch[6].holding(4 * count),
            groups: self.scratch[7].holding(GROUP_BYTES * groups),
            residual: self.address(residual),
            rows: rows as i32,
            count: count as i32,
            used: mixture.used as i32,
            renormalize: mixture.router.renormalize.into(),
            width: width as i32,
            group_items: group_items as i32,
        };
        self.launch(Kernel::Route, [rows, 1, 1], THREADS, experts)?;
        let listers = (items.div_ceil(2 * WARP) * WARP).clamp(WARP, MOST_LISTERS);
        self.launch(Kernel::ListMembers, [count, 1, 1], listers, experts)?;

        let routing = Some(Routing { experts, tile, groups });
        let address = self.scratch[0].holding(4 * items * columns);
        let hidden = Source { value: None, address, rows: items, columns };
        let feeds = downs.operands().next().filter(|&operand| gates.narrows(operand));
        let outs = [if downs.takes_only(feeds) { 0 } else { address }];
        let task = Task::new(self.source(input), &outs, gate_of(mixture.activation));
        self.multiply_gated(gates, Task { items, routing, feeds, ..task }, hidden, 1)?;
        self.multiply(
            downs,
            Task { routing, ..Task::new(hidden, &[experts.outputs], Finish::Store) },
        )?;
        self.launch_rows(Kernel::Mix, [rows, width], experts)
    }
}
