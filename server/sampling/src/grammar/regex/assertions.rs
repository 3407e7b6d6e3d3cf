//! Turns a pattern into a regular expression that has no assertions.
//!
//! It works from the end to the start, and carries the expression for all the rest of the text. A
//! look-ahead is an intersection with that. For looks behind, there is one such expression for each
//! kind of character that may have come last, and one for the start of the text.

use regex_syntax::hir::ClassUnicode;

use super::parser::{Tree, everything, parse};
use super::set::{Regexes, Rx, UNBOUNDED};
use crate::grammar::meter::{Fault, Meter};

const MAX_KINDS: usize = 8;
/// A group that holds assertions is written out, if it repeats no more often than this.
const MAX_UNROLLED: u32 = 8;
/// On one way through a pattern. The library's time grows with their square.
const MAX_LOOK_AHEADS: usize = 64;
const STEP_WORK: usize = 256;
/// For the walks that one step takes over a node, or a range of a class.
const WALK_WORK: usize = 32;

#[derive(Clone, Copy)]
pub(in crate::grammar) enum Anchoring {
    Whole,
    Anywhere,
}

pub(in crate::grammar) struct Pattern {
    pub rx: Rx,
    /// What was left out, so that `rx` matches more than the pattern does.
    pub loosened: Option<&'static str>,
}

pub(in crate::grammar) fn compile(
    pattern: &str,
    anchoring: Anchoring,
    regexes: &mut Regexes,
    meter: &Meter,
) -> Result<Pattern, Fault> {
    meter.passing(|| {
        let tree = parse(pattern, meter)?;
        if look_aheads(&tree) > MAX_LOOK_AHEADS {
            return Err(Fault::Invalid(format!(
                "it has over {MAX_LOOK_AHEADS} look-aheads in a row"
            )));
        }
        let mut kinds = vec![everything()];
        split_kinds(&tree, &mut kinds);
        let around = if let Anchoring::Whole = anchoring { Rx::EMPTY } else { Rx::ANY };
        let mut lowering = Lowering { regexes, meter, kinds, loosened: None };
        let rest = lowering.before(&tree, lowering.always(around))?;
        let rx = lowering.prepend(around, &rest)[lowering.kinds.len()];
        lowering.regexes.settle(meter)?;
        Ok(Pattern { rx, loosened: lowering.loosened })
    })
}

impl Pattern {
    /// As [`compile`], but nothing may be left out.
    pub fn exact(
        pattern: &str,
        anchoring: Anchoring,
        regexes: &mut Regexes,
        meter: &Meter,
    ) -> Result<Rx, Fault> {
        let cause = match compile(pattern, anchoring, regexes, meter) {
            Ok(Self { rx, loosened: None }) => return Ok(rx),
            Ok(Self { loosened: Some(part), .. }) => format!("no grammar can enforce {part}"),
            Err(Fault::Invalid(cause)) => cause,
            Err(other) => return Err(other),
        };
        let shown: String = pattern.chars().take(200).collect();
        Err(Fault::Invalid(format!("cannot use the pattern {shown:?}: {cause}")))
    }
}

/// Divides `kinds` until each lies wholly inside or outside every class that is looked back at.
fn split_kinds(tree: &Tree, kinds: &mut Vec<ClassUnicode>) {
    if let Tree::Behind(inner, _) = tree
        && let Tree::Class(class) = &**inner
        && kinds.len() < MAX_KINDS
    {
        *kinds = kinds.iter().flat_map(|kind| split(kind, class)).flatten().collect();
    }
    for part in parts(tree) {
        split_kinds(part, kinds);
    }
}

/// The characters of `kind` inside `class`, and those outside it.
pub(super) fn split(kind: &ClassUnicode, class: &ClassUnicode) -> [Option<ClassUnicode>; 2] {
    let (mut inside, mut outside) = (kind.clone(), kind.clone());
    inside.intersect(class);
    outside.difference(class);
    [inside, outside].map(|part| Some(part).filter(|part| !part.ranges().is_empty()))
}

fn parts(tree: &Tree) -> &[Tree] {
    match tree {
        Tree::Sequence(parts) | Tree::Either(parts) => parts,
        Tree::Repeat(part, ..) | Tree::Ahead(part, _) | Tree::Behind(part, _) => {
            std::slice::from_ref(part)
        }
        Tree::Class(_) | Tree::BackReference => &[],
    }
}

fn size(tree: &Tree) -> usize {
    let own = if let Tree::Class(class) = tree { class.ranges().len() } else { 1 };
    own + parts(tree).iter().map(size).sum::<usize>()
}

/// The most on one way through it, once its groups are written out.
fn look_aheads(tree: &Tree) -> usize {
    let each = parts(tree).iter().map(look_aheads);
    match tree {
        Tree::Either(_) => each.max().unwrap_or(0),
        Tree::Ahead(..) => each.fold((!is_anchor(tree)).into(), usize::saturating_add),
        Tree::Repeat(_, _, most) if *most <= MAX_UNROLLED => {
            each.fold(*most as usize, usize::saturating_mul)
        }
        _ => each.fold(0, usize::saturating_add),
    }
}

/// Whether `test` holds for each assertion and back-reference.
fn all_assertions(tree: &Tree, test: fn(&Tree) -> bool) -> bool {
    match tree {
        Tree::Ahead(..) | Tree::Behind(..) | Tree::BackReference => test(tree),
        _ => parts(tree).iter().all(|part| all_assertions(part, test)),
    }
}

fn is_plain(tree: &Tree) -> bool {
    all_assertions(tree, |_| false)
}

/// `^` or `$`.
fn is_anchor(tree: &Tree) -> bool {
    let (Tree::Ahead(inner, false) | Tree::Behind(inner, false)) = tree else { return false };
    matches!(&**inner, Tree::Class(class) if *class == everything())
}

/// The fewest and the most characters that it takes.
fn lengths(tree: &Tree) -> (u32, u32) {
    let each = parts(tree).iter().map(lengths);
    match tree {
        Tree::Class(_) => (1, 1),
        Tree::Ahead(..) | Tree::Behind(..) => (0, 0),
        Tree::BackReference => (0, UNBOUNDED),
        Tree::Either(_) => each.fold((UNBOUNDED, 0), |a, b| (a.0.min(b.0), a.1.max(b.1))),
        Tree::Sequence(_) => {
            each.fold((0, 0), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
        }
        Tree::Repeat(_, least, most) => {
            each.fold((*least, *most), |a, b| (a.0.saturating_mul(b.0), a.1.saturating_mul(b.1)))
        }
    }
}

/// Whether its assertions look only at text that it takes itself.
fn is_self_contained(tree: &Tree) -> bool {
    let Tree::Sequence(parts) = tree else { return false };
    let (whole, mut taken) = (lengths(tree).0, 0_u32);
    parts.iter().all(|part| {
        taken = taken.saturating_add(lengths(part).0);
        match part {
            Tree::Ahead(inner, _) => is_plain(inner) && lengths(inner).1 <= whole - taken,
            Tree::Behind(..) => taken > 0,
            _ => is_plain(part),
        }
    })
}

/// The rest of the text: after each kind of character, and then at the start.
type Rest = Vec<Rx>;

struct Lowering<'a> {
    regexes: &'a mut Regexes,
    meter: &'a Meter<'a>,
    kinds: Vec<ClassUnicode>,
    loosened: Option<&'static str>,
}

impl Lowering<'_> {
    fn always(&self, rx: Rx) -> Rest {
        vec![rx; self.kinds.len() + 1]
    }

    fn class(&mut self, class: &ClassUnicode) -> Rx {
        self.regexes.class(class.iter().map(|range| range.start()..=range.end()))
    }

    /// With `assertion` in the place of each one.
    fn plain(&mut self, tree: &Tree, assertion: Rx) -> Result<Rx, Fault> {
        self.meter.work(STEP_WORK)?;
        let mut each = || -> Result<Vec<_>, Fault> {
            parts(tree).iter().map(|part| self.plain(part, assertion)).collect()
        };
        Ok(match tree {
            Tree::Ahead(..) | Tree::Behind(..) => assertion,
            Tree::BackReference => Rx::ANY,
            Tree::Class(class) => self.class(class),
            Tree::Sequence(_) => each().map(|parts| self.regexes.concat(parts))?,
            Tree::Either(_) => each().map(|parts| self.regexes.or(parts))?,
            Tree::Repeat(_, least, most) => {
                each().map(|parts| self.regexes.repeat(parts[0], *least, *most))?
            }
        })
    }

    fn prepend(&mut self, first: Rx, rest: &[Rx]) -> Rest {
        let after_text = &rest[..self.kinds.len()];
        let (is_nullable, mut moved) = (self.regexes.is_nullable(first), Vec::new());
        if rest.iter().all(|&it| it == rest[0]) {
            let whole = self.regexes.concat([first, rest[0]]);
            return self.always(whole);
        } else if after_text.iter().all(|&it| it == rest[0]) {
            let some = if is_nullable { self.regexes.without(first, Rx::EMPTY) } else { first };
            moved.push(self.regexes.concat([some, rest[0]]));
        } else {
            for (kind, &after) in self.kinds.clone().iter().zip(after_text) {
                let last = self.class(kind);
                let ending = self.regexes.concat([Rx::ANY, last]);
                let ending = self.regexes.and([first, ending]);
                moved.push(self.regexes.concat([ending, after]));
            }
        }
        let stayed = rest.iter().map(|&it| Some(it).filter(|_| is_nullable));
        stayed.map(|stayed| self.regexes.or(moved.iter().copied().chain(stayed))).collect()
    }

    fn either(&mut self, one: &[Rx], other: &[Rx]) -> Rest {
        one.iter().zip(other).map(|(&one, &other)| self.regexes.or([one, other])).collect()
    }

    fn before(&mut self, tree: &Tree, rest: Rest) -> Result<Rest, Fault> {
        let ranges: usize = self.kinds.iter().map(|kind| kind.ranges().len()).sum();
        self.meter.work(STEP_WORK + WALK_WORK * (size(tree) + ranges))?;
        self.regexes.settle(self.meter)?;
        match tree {
            Tree::Sequence(parts) => {
                let runs = parts.chunk_by(|one, next| is_plain(one) && is_plain(next));
                runs.rev().try_fold(rest, |rest, run| {
                    if let [only] = run {
                        return self.before(only, rest);
                    }
                    let each = run.iter().map(|part| self.plain(part, Rx::EMPTY));
                    let each = each.collect::<Result<Vec<_>, _>>()?;
                    let whole = self.regexes.concat(each);
                    Ok(self.prepend(whole, &rest))
                })
            }
            Tree::Either(options) if !is_plain(tree) => {
                options.iter().try_fold(self.always(Rx::NOTHING), |others, option| {
                    self.before(option, rest.clone()).map(|one| self.either(&others, &one))
                })
            }
            Tree::Repeat(part, least, most) if !is_plain(part) => {
                self.repeat(part, *least, *most, rest)
            }
            Tree::Ahead(..) if is_anchor(tree) => {
                Ok(rest.into_iter().map(|it| self.regexes.and([it, Rx::EMPTY])).collect())
            }
            Tree::Ahead(inner, is_wanted) => self.ahead(inner, *is_wanted, rest),
            Tree::Behind(inner, is_wanted) => Ok(self.behind(inner, *is_wanted, rest)),
            _ => {
                if matches!(tree, Tree::BackReference) {
                    self.loosened = Some("a back-reference");
                }
                self.plain(tree, Rx::EMPTY).map(|first| self.prepend(first, &rest))
            }
        }
    }

    fn ahead(&mut self, inner: &Tree, is_wanted: bool, rest: Rest) -> Result<Rest, Fault> {
        let earlier = self.loosened.take();
        let seen = self.before(inner, self.always(Rx::ANY))?;
        let is_exact = self.loosened.is_none();
        self.loosened = self.loosened.or(earlier);
        let each = rest.into_iter().zip(seen).map(|(rest, seen)| match (is_wanted, is_exact) {
            (true, _) => self.regexes.and([rest, seen]),
            (false, true) => self.regexes.without(rest, seen),
            (false, false) => rest,
        });
        Ok(each.collect())
    }

    fn behind(&mut self, inner: &Tree, is_wanted: bool, rest: Rest) -> Rest {
        let is_inside = |kind| match inner {
            Tree::Class(class) => match split(kind, class) {
                [Some(_), Some(_)] => None,
                [inside, _] => Some(inside.is_some()),
            },
            _ => None,
        };
        let seen = self.kinds.iter().map(is_inside).chain([Some(false)]);
        let Some(seen) = seen.collect::<Option<Vec<_>>>() else {
            self.loosened = Some("a look behind at more than one character");
            return rest;
        };
        let each = rest.into_iter().zip(seen);
        each.map(|(rest, is_seen)| if is_seen == is_wanted { rest } else { Rx::NOTHING }).collect()
    }

    fn repeat(&mut self, part: &Tree, least: u32, most: u32, rest: Rest) -> Result<Rest, Fault> {
        if least > most {
            return Ok(self.always(Rx::NOTHING));
        }
        if is_self_contained(part) {
            let once = self.before(part, self.always(Rx::EMPTY))?[0];
            let all = self.regexes.repeat(once, least, most);
            return Ok(self.prepend(all, &rest));
        }
        if most <= MAX_UNROLLED {
            return (0..most).rev().try_fold(rest.clone(), |later, index| {
                let more = self.before(part, later)?;
                Ok(if index < least { more } else { self.either(&more, &rest) })
            });
        }
        if all_assertions(part, is_anchor) {
            // Only the first and the last round can be at an end of the text.
            let inner = self.plain(part, Rx::NOTHING)?;
            let fewer = if most == UNBOUNDED { most } else { most - 2 };
            let middle = self.regexes.repeat(inner, least.saturating_sub(2), fewer);
            let ending = self.before(part, rest.clone())?;
            let later = self.prepend(middle, &ending);
            let all = self.before(part, later)?;
            let few = [rest, ending].into_iter().skip(least as usize);
            return Ok(few.fold(all, |all, few| self.either(&all, &few)));
        }
        let once = self.plain(part, Rx::EMPTY)?;
        let mut all = self.regexes.repeat(once, least, most);
        match parts(part) {
            // `((?!x).)*$`: nowhere in the text does `x` begin.
            [Tree::Ahead(shunned, false), Tree::Class(_)]
                if matches!(part, Tree::Sequence(_))
                    && is_plain(shunned)
                    && lengths(shunned).0 > 0
                    && rest.iter().all(|&it| it == Rx::EMPTY) =>
            {
                let shunned = self.plain(shunned, Rx::EMPTY)?;
                let anywhere = self.regexes.concat([Rx::ANY, shunned, Rx::ANY]);
                all = self.regexes.without(all, anywhere);
            }
            _ => self.loosened = Some("this look-around in a repeated group"),
        }
        Ok(self.prepend(all, &rest))
    }
}
