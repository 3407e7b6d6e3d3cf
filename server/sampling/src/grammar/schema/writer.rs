//! Writes a plan as a grammar, with llama-server's white space.

use super::containers::{Array, Object, Property, sizes_after};
use super::options::Options;
use super::plan::{Plan, Value};
use crate::grammar::cfg::{Cfg, Symbol};
use crate::grammar::distinct::MARK;
use crate::grammar::meter::{Fault, Meter};
use crate::grammar::regex::{Anchoring, Pattern, Rx, UNBOUNDED};
use crate::grammar::unordered::Unordered;

/// One character of a string, in any spelling. Two surrogates are one.
const CHARACTER: &str = concat!(
    r#"[^"\\\x00-\x1F\x7F]|\\["\\bfnrt]"#,
    r"|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}",
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}",
);
/// What one member of a container becomes, at most.
const MEMBER_BYTES: usize = 2048;

struct Writer<'a> {
    plan: &'a Plan,
    options: &'a Options,
    cfg: &'a mut Cfg,
    /// White space, or none.
    space: Rx,
    symbols: Vec<Option<Symbol>>,
    /// The values whose rules have no productions yet.
    pending: Vec<(&'a Value, Symbol)>,
}

pub(super) fn write(
    plan: &Plan,
    options: &Options,
    cfg: &mut Cfg,
    meter: &Meter,
) -> Result<Symbol, Fault> {
    let given = Pattern::exact(&options.space, Anchoring::Whole, &mut cfg.regexes, meter)?;
    let mut space = cfg.regexes.optional(given);
    if options.has_own_space() {
        let valid = cfg.regexes.syntax(r"[ \t\r\n]+");
        let given = cfg.regexes.and([given, valid]);
        space = cfg.regexes.optional(given);
    }
    let symbols = vec![None; plan.0.len()];
    let mut writer = Writer { plan, options, cfg, space, symbols, pending: Vec::new() };
    let whole = writer.value(0);
    while let Some((value, rule)) = writer.pending.pop() {
        meter.make_room(value.members() * MEMBER_BYTES)?;
        value.arrays.iter().for_each(|array| writer.array(array, rule));
        value.objects.iter().for_each(|object| writer.object(object, value.is_plain, rule));
        writer.cfg.settle(meter)?;
    }
    writer.cfg.settle(meter).map(|()| whole)
}

impl Writer<'_> {
    fn value(&mut self, place: usize) -> Symbol {
        if let Some(known) = self.symbols[place] {
            return known;
        }
        let value = &self.plan.0[place];
        let scalars = self.scalars(value);
        let symbol = if value.arrays.is_empty() && value.objects.is_empty() {
            self.cfg.lexeme(scalars)
        } else {
            let scalars = (scalars != Rx::NOTHING).then(|| vec![self.cfg.lexeme(scalars)]);
            self.pending.push_mut((value, self.cfg.either(scalars))).1
        };
        *self.symbols[place].insert(symbol)
    }

    fn scalars(&mut self, value: &Value) -> Rx {
        let mut options: Vec<_> = value.scalars.iter().map(|it| it.others).collect();
        if let Some(end) = &self.options.until {
            let regexes = &mut self.cfg.regexes;
            let (end, text) =
                (regexes.literal(end), regexes.or(value.scalars.iter().map(|it| it.text)));
            let ended = regexes.concat([Rx::ANY, end, Rx::ANY]);
            options.push(regexes.without(text, ended));
            let either = regexes.or(options);
            return regexes.concat([either, end]);
        }
        for scalars in &value.scalars {
            options
                .push(self.string(scalars.text, scalars.free_lengths.filter(|_| !value.is_plain)));
        }
        self.cfg.regexes.or(options)
    }

    /// A string that has only bounds on its length may use any escapes.
    fn string(&mut self, text: Rx, free_lengths: Option<(u32, u32)>) -> Rx {
        let regexes = &mut self.cfg.regexes;
        let (quote, character) = (regexes.literal("\""), regexes.syntax(CHARACTER));
        let inner = match free_lengths {
            Some((least, most)) => regexes.repeat(character, least, most),
            None => regexes.escaped(text),
        };
        regexes.concat([quote, inner, quote])
    }

    /// White space may stand before a closing bracket, and after any other punctuation.
    fn punctuation(&mut self, text: &str) -> Symbol {
        let sign = self.cfg.regexes.literal(text);
        let parts = if matches!(text, "]" | "}") { [self.space, sign] } else { [sign, self.space] };
        let spaced = self.cfg.regexes.concat(parts);
        self.cfg.lexeme(spaced)
    }

    /// It closes an empty container, whose white space the opening bracket has taken.
    fn lone(&mut self, bracket: &str) -> Symbol {
        let bracket = self.cfg.regexes.literal(bracket);
        self.cfg.lexeme(bracket)
    }

    fn mark(&mut self, bracket: &str, rule: Symbol) {
        let parts = [self.cfg.regexes.literal(bracket), self.cfg.regexes.byte(MARK)];
        let marked = self.cfg.regexes.concat(parts);
        let marked = self.cfg.lexeme(marked);
        self.cfg.add(rule, [marked]);
        self.cfg.has_marks = true;
    }

    /// `part` from `least` to `most` times, each after a comma.
    fn further(&mut self, part: Symbol, least: u32, most: u32) -> Vec<Symbol> {
        let comma = self.punctuation(",");
        let next = self.cfg.either([vec![comma, part]]);
        self.cfg.repeat(next, least, most)
    }

    fn array(&mut self, array: &Array<usize>, rule: Symbol) {
        let [open, comma, close] = ["[", ",", "]"].map(|text| self.punctuation(text));
        let (least, most) = array.sizes;
        let mut items: Vec<_> = array.first.iter().map(|&item| self.value(item)).collect();
        let lone_close = self.lone("]");
        let mut tail = vec![if most == 0 { lone_close } else { close }];
        if most as usize > items.len() {
            let rest = self.value(array.rest);
            items.extend(items.is_empty().then_some(rest));
            let (least, most) = sizes_after(array.sizes, items.len());
            tail = [self.further(rest, least, most), tail].concat();
        }
        // It is built backwards, so that a long tuple is not copied for each item.
        tail.reverse();
        for (index, item) in items.into_iter().enumerate().rev() {
            tail.push(item);
            tail.extend((index > 0).then_some(comma));
            if index >= least as usize {
                let end = if index == 0 { lone_close } else { close };
                tail = vec![self.cfg.either([tail.into_iter().rev().collect(), vec![end]])];
            }
        }
        self.cfg.add(rule, tail.into_iter().chain([open]).rev().collect::<Vec<_>>());
        if array.is_unique {
            self.mark("[", rule);
        }
    }

    /// Only a name that the schema gives may have white space before its colon.
    fn member(&mut self, string: Rx, gap: Rx, value: usize) -> Vec<Symbol> {
        let colon = self.cfg.regexes.literal(":");
        let key = self.cfg.regexes.concat([string, gap, colon, self.space]);
        vec![self.cfg.lexeme(key), self.value(value)]
    }

    fn object(&mut self, object: &Object<usize>, is_plain: bool, rule: Symbol) {
        let [open, comma, close] = ["{", ",", "}"].map(|text| self.punctuation(text));
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        for &Property { name, is_required, value } in &object.named {
            let string = self.string(name, None);
            let member = self.member(string, self.space, value);
            if is_required { &mut required } else { &mut optional }.push(member);
        }
        let count = sizes_after(object.sizes, required.len());
        // Unique items are told apart by their text.
        let is_free = self.options.has_any_order && (!is_plain || self.options.is_lenient);
        let is_unordered = is_free || !optional.is_empty() && count != (0, UNBOUNDED);
        let has_spares = is_unordered && object.named.len() > Unordered::bits(count);
        let has_limited_names = object.others.iter().any(|&(names, _)| names != Rx::ANY);
        let is_marked = has_spares
            || !object.others.is_empty()
                && (is_free || is_plain || has_limited_names || count.0 > 1);
        let mut repeated = Vec::new();
        for &(names, value) in &object.others {
            let string = self.string(names, (!is_marked).then_some((0, UNBOUNDED)));
            repeated.push(self.member(string, Rx::EMPTY, value));
        }
        if is_marked {
            self.mark("{", rule);
        }
        let mut members = Unordered {
            required,
            optional,
            repeated,
            count,
            separator: Some(comma),
            closer: close,
            lone_closer: self.lone("}"),
        };
        let body =
            if is_unordered { vec![members.write(self.cfg)] } else { self.in_order(&mut members) };
        self.cfg.add(rule, [vec![open], body].concat());
    }

    /// The required members, then any of the optional ones, and then the others.
    fn in_order(&mut self, members: &mut Unordered) -> Vec<Symbol> {
        let (comma, close, (least, most)) = (self.punctuation(","), members.closer, members.count);
        // One or more of the members that are left, and the end.
        let mut some = None;
        if !members.repeated.is_empty() && most > 0 {
            let other = self.cfg.either(members.repeated.drain(..));
            let fewer = if most == UNBOUNDED { most } else { most - 1 };
            let further = self.further(other, least.saturating_sub(1), fewer);
            some = Some(self.cfg.either([[vec![other], further, vec![close]].concat()]));
        }
        let end_or = |cfg: &mut Cfg, close, more: Option<Vec<Symbol>>| match more {
            Some(more) => cfg.either((least == 0).then(|| vec![close]).into_iter().chain([more])),
            None => close,
        };
        for mut member in members.optional.drain(..).rev() {
            member.push(end_or(self.cfg, close, some.map(|some| vec![comma, some])));
            some = Some(self.cfg.either([member].into_iter().chain(some.map(|some| vec![some]))));
        }
        let mut symbols = members.required.join(&comma);
        let separator = Vec::from_iter((!symbols.is_empty()).then_some(comma));
        let close = if symbols.is_empty() { members.lone_closer } else { close };
        symbols.push(end_or(self.cfg, close, some.map(|some| [separator, vec![some]].concat())));
        symbols
    }
}
