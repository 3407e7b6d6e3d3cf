//! Which operations give their output in the form that the next product takes.

use std::collections::BTreeMap;

use penstock_backend::Graph;
use penstock_backend::graph::Op;
use penstock_backend::tensor::QUANT_BLOCK;

use crate::instruction::Instruction;
use crate::multiplication::Operand;
use crate::parameters::CHUNK;

/// Sets `feeds` and `only_feeds`, for some consecutive operations of `graph`.
pub fn fuse(instructions: &mut [Instruction], graph: &Graph) {
    let mut uses = BTreeMap::<usize, usize>::new();
    for value in graph.ops().iter().flat_map(Op::values).chain([graph.logits()]) {
        *uses.entry(value.id()).or_default() += 1;
    }
    for at in 1..instructions.len() {
        let [previous, next] = &mut instructions[at - 1..=at] else { unreachable!() };
        previous.feeds = previous.can_feed(next);
        previous.only_feeds = previous.feeds_all_of(next) && uses[&next.op.values()[0].id()] == 2;
    }
}

impl Instruction {
    fn feeds_all_of(&self, next: &Self) -> bool {
        matches!(next.op, Op::Project { .. } | Op::ProjectOnto { .. } | Op::Gated { .. })
            && next.products[0].takes_only(self.feeds)
    }

    fn can_feed(&self, next: &Self) -> Option<Operand> {
        let (made, product) = (self.op.values().pop()?, next.products.first()?);
        if next.op.values()[0] != made
            || matches!(next.op, Op::Embed { .. } | Op::ProjectHeads { .. })
        {
            return None;
        }
        let can = |&operand: &Operand| match (&self.op, operand) {
            _ if next.may_overflow && operand.can_overflow() => false,
            (Op::RmsNorm { weight, .. }, Operand::Quantized) => {
                weight.columns().is_multiple_of(QUANT_BLOCK)
            }
            (Op::Attend { .. }, Operand::Quantized) => self.flash.is_none(),
            // Only the kernel that does nothing else pads a row.
            (_, Operand::Narrowed(_)) if !made.width().is_multiple_of(CHUNK) => false,
            (Op::RmsNorm { .. }, _) => true,
            (Op::Attend { .. } | Op::AttendBothWays { .. }, Operand::Narrowed(_)) => {
                self.flash.is_some()
            }
            (Op::Gated { .. }, _) => self.products[0].narrows(operand),
            _ => false,
        };
        product.operands().next().filter(can)
    }
}
