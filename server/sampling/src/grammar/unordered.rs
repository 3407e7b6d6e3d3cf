//! Members that may come in any order. A bit of the parser's state says of each whether it has.

use llguidance::earley::{ParamCond, ParamExpr, ParamRef, ParamValue};

use super::cfg::{Cfg, Definition, Symbol};
use super::regex::UNBOUNDED;

/// Where members are counted, the count takes the bits from this one on.
const COUNTER_BIT: u8 = 44;
const MAX_COUNT: u32 = (1 << (64 - COUNTER_BIT)) - 1;

type Member = Vec<Symbol>;

#[derive(Clone)]
pub(super) struct Unordered {
    pub required: Vec<Member>,
    /// Those that get no bit may repeat.
    pub optional: Vec<Member>,
    pub repeated: Vec<Member>,
    /// The fewest and the most members that are not required.
    pub count: (u32, u32),
    pub separator: Option<Symbol>,
    pub closer: Symbol,
    /// What stands for it if no member comes.
    pub lone_closer: Symbol,
}

impl Unordered {
    /// How many members can have a bit.
    pub fn bits(count: (u32, u32)) -> usize {
        if is_counted(count) { COUNTER_BIT.into() } else { ParamValue::NUM_BITS }
    }

    /// The members and the closer. Required ones that have no bit follow, in groups that do.
    pub fn write(mut self, cfg: &mut Cfg) -> Symbol {
        let bits = Self::bits(self.count);
        let later = self.required.split_off(bits.min(self.required.len()));
        let spare = (bits - self.required.len()).min(self.optional.len());
        self.repeated.extend(self.optional.split_off(spare));
        let other = (!self.repeated.is_empty()).then(|| cfg.either(self.repeated.drain(..)));
        for group in later.chunks(bits).rev() {
            let (required, count) = (group.to_vec(), (0, UNBOUNDED));
            let group = Self { required, optional: vec![], repeated: vec![], count, ..self };
            let group = group.write_group(other.filter(|_| !is_counted(self.count)), cfg);
            self.closer = cfg.either([self.separator.into_iter().chain([group]).collect()]);
        }
        self.write_group(other, cfg)
    }

    fn write_group(&self, other: Option<Symbol>, cfg: &mut Cfg) -> Symbol {
        let Self { required, optional, count: (least, most), separator, closer, .. } = self;
        let [member, after, increment] =
            [(); 3].map(|()| cfg.define(Definition::Rule { productions: vec![], has_state: true }));
        let (whole, start) = (cfg.rule(), ParamExpr::Const(ParamValue(0)));
        let then = |symbol| separator.iter().copied().chain([symbol]).collect::<Vec<_>>();
        let counter = ParamRef::new(COUNTER_BIT, 64);
        let value = |count: u32| ParamValue(count.min(MAX_COUNT).into());
        let (mut has_room, mut has_enough) = (ParamCond::True, ParamCond::True);
        let (mut after_optional, mut others) = (after, Vec::new());
        if is_counted(self.count) {
            has_room = ParamCond::LT(counter, value(*most));
            has_enough = ParamCond::GE(counter, value(*least));
            after_optional = increment;
            cfg.add_if(increment, ParamCond::True, [after], ParamExpr::Incr(counter));
            if let Some(other) = other {
                cfg.add_if(member, has_room.clone(), [other, increment], ParamExpr::SelfRef);
            }
        } else if let Some(other) = other {
            // A loop of their own, since the chain of members is as deep as it is long.
            let next = cfg.either([then(other)]);
            others = cfg.repeat(next, 0, UNBOUNDED);
            cfg.add_if(whole, ParamCond::True, [other, others[0], after], start.clone());
        }
        for (bit, symbols) in required.iter().chain(optional).enumerate() {
            let is_new = ParamCond::EQ(ParamRef::single_bit(bit as u8), ParamValue(0));
            let (condition, next) = if bit < required.len() {
                (is_new, after)
            } else {
                (and(is_new, has_room.clone()), after_optional)
            };
            let symbols = [symbols, &others, &[next][..]].concat();
            cfg.add_if(member, condition, symbols, ParamExpr::BitOr(ParamValue(1 << bit)));
        }

        let (has_required, named) = (has_first(required.len()), required.len() + optional.len());
        let chains_others = other.is_some() && is_counted(self.count);
        let has_spare = if chains_others { ParamCond::True } else { not(has_first(named)) };
        let goes_on = not(and(has_required.clone(), not(and(has_room, has_spare))));
        if goes_on.eval(ParamValue(0)) {
            cfg.add_if(whole, ParamCond::True, [member], start);
            cfg.add_if(after, goes_on, then(member), ParamExpr::SelfRef);
        }
        let may_end = and(has_required, has_enough);
        if may_end.eval(ParamValue(0)) {
            cfg.add(whole, [self.lone_closer]);
        }
        cfg.add_if(after, may_end, [*closer], ParamExpr::Null);
        whole
    }
}

fn is_counted((least, most): (u32, u32)) -> bool {
    least > 0 || most < MAX_COUNT
}

/// Whether the first `count` members have all come.
fn has_first(count: usize) -> ParamCond {
    if count == 0 {
        return ParamCond::True;
    }
    let bits = ParamRef::new(0, count as u8);
    ParamCond::EQ(bits, ParamValue(bits.mask()))
}

fn and(one: ParamCond, other: ParamCond) -> ParamCond {
    match (one, other) {
        (ParamCond::True, only) | (only, ParamCond::True) => only,
        (one, other) => ParamCond::And(one.into(), other.into()),
    }
}

fn not(condition: ParamCond) -> ParamCond {
    ParamCond::Not(condition.into())
}
