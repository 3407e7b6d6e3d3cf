//! Writes a plan as a grammar, with llama-server's white space.

use super::containers::{Array, Object, Property, sizes_after};
use super::options::{Notation, Options};
use super::plan::{Plan, Value};
use super::strings;
use crate::grammar::cfg::{Cfg, Symbol};
use crate::grammar::distinct::MARK;
use crate::grammar::meter::{Fault, Meter};
use crate::grammar::regex::{Anchoring, Pattern, Rx, UNBOUNDED};
use crate::grammar::unordered::Unordered;

/// What one member of a container becomes, at most.
const MEMBER_BYTES: usize = 2048;

#[derive(Clone, Copy)]
enum Key {
    Named(Rx),
    /// With the bounds on its length, if it may use any escapes.
    Other(Rx, Option<(u32, u32)>),
}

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
    let has_unique = || plan.0.iter().flat_map(|value| &value.arrays).any(|it| it.is_unique);
    if !writer.is_json() && !options.is_lenient && has_unique() {
        let problem = "uniqueItems cannot be enforced in this model's syntax for calls";
        return Err(Fault::Invalid(problem.into()));
    }
    let whole = if options.notation == Notation::Python {
        let (value, rule) = (&plan.0[0], writer.cfg.rule());
        meter.make_room(value.members() * MEMBER_BYTES)?;
        value.objects.iter().for_each(|object| writer.object(object, value.is_plain, true, rule));
        rule
    } else {
        writer.value(0)
    };
    while let Some((value, rule)) = writer.pending.pop() {
        meter.make_room(value.members() * MEMBER_BYTES)?;
        value.arrays.iter().for_each(|array| writer.array(array, rule));
        value.objects.iter().for_each(|object| writer.object(object, value.is_plain, false, rule));
        writer.cfg.settle(meter)?;
    }
    writer.cfg.settle(meter).map(|()| whole)
}

impl Writer<'_> {
    /// Repeats can be found only in JSON.
    fn is_json(&self) -> bool {
        matches!(self.options.notation, Notation::Json | Notation::PythonWords)
    }

    fn value(&mut self, place: usize) -> Symbol {
        if let Some(known) = self.symbols[place] {
            return known;
        }
        let value = &self.plan.0[place];
        let scalars = self.scalars(value, place == 0);
        let symbol = if value.arrays.is_empty() && value.objects.is_empty() {
            self.cfg.lexeme(scalars)
        } else {
            let scalars = (scalars != Rx::NOTHING).then(|| vec![self.cfg.lexeme(scalars)]);
            self.pending.push_mut((value, self.cfg.either(scalars))).1
        };
        *self.symbols[place].insert(symbol)
    }

    fn scalars(&mut self, value: &Value, is_whole: bool) -> Rx {
        let (notation, regexes) = (self.options.notation, &mut self.cfg.regexes);
        let mut options: Vec<_> = value.scalars.iter().map(|it| it.others).collect();
        let is_scalar = value.arrays.is_empty() && value.objects.is_empty();
        if notation == Notation::Python
            || notation == Notation::PythonWords && is_whole && is_scalar
        {
            let words = value.scalars.iter().flat_map(|it| &it.python_words);
            options.extend(words.map(|word| regexes.literal(word)));
        }
        if let Some(end) = &self.options.until {
            let text = regexes.or(value.scalars.iter().map(|it| it.text));
            options.push(strings::lacking(text, &[end], regexes));
            let parts = [regexes.or(options), regexes.literal(end)];
            return regexes.concat(parts);
        }
        for scalars in &value.scalars {
            let free_lengths = scalars.free_lengths.filter(|_| !value.is_plain);
            options.push(strings::string(scalars.text, free_lengths, notation, regexes));
        }
        regexes.or(options)
    }

    /// White space may stand before a closing bracket, and after any other punctuation.
    fn punctuation(&mut self, text: &str) -> Symbol {
        let sign = self.cfg.regexes.literal(text);
        let parts =
            if matches!(text, "]" | "}" | ")") { [self.space, sign] } else { [sign, self.space] };
        let spaced = self.cfg.regexes.concat(parts);
        self.cfg.lexeme(spaced)
    }

    /// It closes an empty container, whose white space the opening bracket has taken.
    fn lone(&mut self, bracket: &str) -> Symbol {
        let bracket = self.cfg.regexes.literal(bracket);
        self.cfg.lexeme(bracket)
    }

    fn mark(&mut self, bracket: &str, rule: Symbol) {
        if !self.is_json() {
            return;
        }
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
    fn member(&mut self, key: Key, is_keyword: bool, value: usize) -> Vec<Symbol> {
        let (notation, regexes) = (self.options.notation, &mut self.cfg.regexes);
        let (name, gap) = match key {
            Key::Named(names) | Key::Other(names, _)
                if is_keyword || notation == Notation::Gemma =>
            {
                (strings::bare(names, notation, regexes), Rx::EMPTY)
            }
            Key::Named(name) => (strings::string(name, None, notation, regexes), self.space),
            Key::Other(names, free) => (strings::string(names, free, notation, regexes), Rx::EMPTY),
        };
        let sign = regexes.literal(if is_keyword { "=" } else { ":" });
        let key = regexes.concat([name, gap, sign, self.space]);
        vec![self.cfg.lexeme(key), self.value(value)]
    }

    /// With `as_keywords`, it is written as a call's arguments are in Python.
    fn object(&mut self, object: &Object<usize>, is_plain: bool, as_keywords: bool, rule: Symbol) {
        let signs = if as_keywords { ["(", ",", ")"] } else { ["{", ",", "}"] };
        let [open, comma, close] = signs.map(|text| self.punctuation(text));
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        for &Property { name, is_required, value } in &object.named {
            let member = self.member(Key::Named(name), as_keywords, value);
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
            let key = Key::Other(names, (!is_marked).then_some((0, UNBOUNDED)));
            repeated.push(self.member(key, as_keywords, value));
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
            lone_closer: self.lone(signs[2]),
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
