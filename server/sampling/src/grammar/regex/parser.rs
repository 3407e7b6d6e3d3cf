//! Reads a pattern as JavaScript does, with the spellings that Python and Rust add.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::set::UNBOUNDED;
use crate::grammar::meter::{Fault, Meter};
use crate::grammar::scanner::{Scanner, nearest_character};

const MAX_NESTING: usize = 64;
/// For each byte of a pattern: its tree, and the expression that is made of it.
const SYNTAX_BYTES: usize = 512;
/// A class such as `\pL` is a list of hundreds of ranges.
const PROPERTY_BYTES: usize = 32 << 10;

const WORD: [(char, char); 4] = [('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];
const LINE_ENDS: [(char, char); 3] = [('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
const SPACE: &str = r"[\s\u{feff}]";

#[derive(Clone)]
pub(super) enum Tree {
    Class(ClassUnicode),
    Sequence(Vec<Tree>),
    Either(Vec<Tree>),
    Repeat(Box<Tree>, u32, u32),
    /// An assertion about the text on one side, and whether the tree must match there or must not.
    Ahead(Box<Tree>, bool),
    Behind(Box<Tree>, bool),
    BackReference,
}

#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of the syntax")]
struct Flags {
    ignores_case: bool,
    has_lines: bool,
    dot_is_all: bool,
    ignores_space: bool,
}

struct Parser<'a> {
    text: Scanner<'a>,
    flags: Flags,
    meter: &'a Meter<'a>,
}

pub(super) fn parse(pattern: &str, meter: &Meter) -> Result<Tree, Fault> {
    meter.borrow(pattern.len() * SYNTAX_BYTES)?;
    let mut parser = Parser { text: Scanner::new(pattern), flags: Flags::default(), meter };
    let tree = parser.either(0)?;
    if parser.text.peek().is_some() { invalid("a ) has no (") } else { Ok(tree) }
}

pub(super) fn everything() -> ClassUnicode {
    class(&[('\0', char::MAX)])
}

fn class(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(low, high)| ClassUnicodeRange::new(low, high)))
}

fn negated_if(is_negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if is_negated {
        class.negate();
    }
    class
}

fn only(class: &ClassUnicode) -> Option<char> {
    let [range] = class.ranges() else { return None };
    Some(range.start()).filter(|&start| start == range.end())
}

fn invalid<T>(reason: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::Invalid(reason.into()))
}

impl Parser<'_> {
    fn either(&mut self, depth: usize) -> Result<Tree, Fault> {
        let mut options = Vec::new();
        while options.is_empty() || self.text.eat("|") {
            let mut parts = Vec::new();
            while self.peek().is_some_and(|next| next != '|' && next != ')') {
                let mut part = self.atom(depth)?;
                if let Some((least, most)) = self.repetition() {
                    // Laziness changes which match is found, not whether one is.
                    _ = self.text.eat("?") || self.text.eat("+");
                    part = Tree::Repeat(part.into(), least, most);
                }
                parts.push(part);
            }
            options.push(if parts.len() == 1 { parts.remove(0) } else { Tree::Sequence(parts) });
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Tree::Either(options) })
    }

    fn peek(&mut self) -> Option<char> {
        if self.flags.ignores_space { self.text.skip_space() } else { self.text.peek() }
    }

    /// A brace that begins no count is an ordinary character.
    fn repetition(&mut self) -> Option<(u32, u32)> {
        let mut text = self.peek().map(|_| self.text.clone())?;
        let count = |text: &mut Scanner| {
            let digits = text.take_while(|next| next.is_ascii_digit());
            (!digits.is_empty()).then(|| digits.parse().unwrap_or(UNBOUNDED))
        };
        let bounds = match text.next()? {
            '*' => (0, UNBOUNDED),
            '+' => (1, UNBOUNDED),
            '?' => (0, 1),
            '{' => {
                let least = count(&mut text);
                let most = if text.eat(",") { count(&mut text) } else { least };
                least.or(most).filter(|_| text.eat("}"))?;
                (least.unwrap_or(0), most.unwrap_or(UNBOUNDED))
            }
            _ => return None,
        };
        self.text = text;
        Some(bounds)
    }

    fn atom(&mut self, depth: usize) -> Result<Tree, Fault> {
        let ends = if self.flags.has_lines { &LINE_ENDS[..] } else { &[] };
        let inside = || Tree::Class(negated_if(true, class(ends))).into();
        Ok(match self.text.next().unwrap_or_default() {
            '(' => self.group(depth + 1)?,
            '[' => Tree::Class(self.bracket()?),
            '.' if self.flags.dot_is_all => Tree::Class(everything()),
            '.' => Tree::Class(negated_if(true, class(&LINE_ENDS))),
            '^' => Tree::Behind(inside(), false),
            '$' => Tree::Ahead(inside(), false),
            '\\' => self.escape()?,
            sign @ ('*' | '+' | '?') => return invalid(format!("a {sign} has nothing to repeat")),
            plain => Tree::Class(self.folded(class(&[(plain, plain)]))?),
        })
    }

    fn group(&mut self, depth: usize) -> Result<Tree, Fault> {
        if depth > MAX_NESTING {
            return invalid(format!("it has more than {MAX_NESTING} nested parentheses"));
        }
        let outer = self.flags;
        self.peek();
        let kinds = ["?=", "?!", "?<=", "?<!", "?P=", "?#", "?P<", "?<", "?>", "?"];
        let kind = kinds.into_iter().find(|kind| self.text.eat(kind)).unwrap_or_default();
        match kind {
            "?P=" | "?#" => _ = self.text.take_while(|next| next != ')'),
            "?P<" | "?<" => _ = (self.text.take_while(|next| next != '>'), self.text.next()),
            // Flags alone hold to the end of the group around them.
            "?" if self.set_flags()? == ')' => return Ok(Tree::Sequence(Vec::new())),
            _ => {}
        }
        let inner = self.either(depth)?;
        if !self.text.eat(")") {
            return invalid("a ( has no )");
        }
        self.flags = outer;
        Ok(match kind {
            "?=" | "?!" => Tree::Ahead(inner.into(), kind == "?="),
            "?<=" | "?<!" => Tree::Behind(inner.into(), kind == "?<="),
            "?P=" => Tree::BackReference,
            _ => inner,
        })
    }

    /// Gives the character that ends them.
    fn set_flags(&mut self) -> Result<char, Fault> {
        let mut is_on = true;
        loop {
            match self.text.next() {
                Some(end @ (':' | ')')) => return Ok(end),
                Some('-') => is_on = false,
                Some('i') => self.flags.ignores_case = is_on,
                Some('m') => self.flags.has_lines = is_on,
                Some('s') => self.flags.dot_is_all = is_on,
                Some('x') => self.flags.ignores_space = is_on,
                Some('a' | 'u' | 'U') => {}
                _ => return invalid("it has an unknown kind of group"),
            }
        }
    }

    fn escape(&mut self) -> Result<Tree, Fault> {
        let of = |class| Box::new(Tree::Class(class));
        let between = |before, after| {
            let word = of(class(&WORD));
            Tree::Sequence(vec![Tree::Behind(word.clone(), before), Tree::Ahead(word, after)])
        };
        let tree = match self.text.peek() {
            Some('A') => Tree::Behind(of(everything()), false),
            Some('z' | 'Z') => Tree::Ahead(of(everything()), false),
            Some('b') => Tree::Either(vec![between(true, false), between(false, true)]),
            Some('B') => Tree::Either(vec![between(true, true), between(false, false)]),
            Some('1'..='9') => Tree::BackReference,
            Some('k') if self.text.is_at("k<") => {
                self.text.take_while(|next| next != '>');
                Tree::BackReference
            }
            _ => return self.escaped_class().and_then(|it| self.folded(it)).map(Tree::Class),
        };
        self.text.next();
        Ok(tree)
    }

    fn bracket(&mut self) -> Result<ClassUnicode, Fault> {
        let (is_negated, mut ranges) = (self.text.eat("^"), Vec::new());
        while !self.text.eat("]") {
            let low = self.member()?;
            if only(&low).is_none() || self.text.is_at("-]") || !self.text.eat("-") {
                ranges.extend(low.ranges());
                continue;
            }
            let high = self.member()?;
            match only(&low).zip(only(&high)) {
                Some((low, high)) if high < low => return invalid("a range runs backwards"),
                Some((low, high)) => ranges.push(ClassUnicodeRange::new(low, high)),
                None => {
                    ranges.extend(low.iter().chain(high.iter()).chain(class(&[('-', '-')]).iter()));
                }
            }
        }
        Ok(negated_if(is_negated, self.folded(ClassUnicode::new(ranges))?))
    }

    fn member(&mut self) -> Result<ClassUnicode, Fault> {
        let mut posix = self.text.clone();
        if posix.eat("[:")
            && let name = posix.take_while(|next| next.is_ascii_lowercase())
            && posix.eat(":]")
        {
            self.text = posix;
            return self.named(&format!("[[:{name}:]]"));
        }
        match self.text.next() {
            Some('\\') => self.escaped_class(),
            Some(plain) => Ok(class(&[(plain, plain)])),
            None => invalid("a [ has no ]"),
        }
    }

    /// What a backslash and the text after it stand for, inside brackets or out.
    fn escaped_class(&mut self) -> Result<ClassUnicode, Fault> {
        let Some(letter) = self.text.next() else { return invalid("it ends with a backslash") };
        let set = |class| Ok(negated_if(letter.is_ascii_uppercase(), class));
        let one = match letter {
            'd' | 'D' => return set(class(&WORD[..1])),
            'w' | 'W' => return set(class(&WORD)),
            's' | 'S' => return set(self.named(SPACE)?),
            'p' | 'P' => {
                let name = self.braced().or_else(|| self.text.next().map(String::from));
                self.meter.borrow(PROPERTY_BYTES)?;
                return set(self.named(&format!(r"\p{{{}}}", name.unwrap_or_default()))?);
            }
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'f' => '\x0c',
            'v' => '\x0b',
            'b' => '\x08',
            'a' => '\x07',
            '0' => '\0',
            'c' => nearest_character(self.text.next().map_or(0, u32::from) % 32),
            'x' => self.code(2)?,
            'u' => self.code(4)?,
            'U' => self.code(8)?,
            _ if letter.is_ascii_alphanumeric() => {
                return invalid(format!("it has the unknown escape \\{letter}"));
            }
            _ => letter,
        };
        Ok(class(&[(one, one)]))
    }

    fn braced(&mut self) -> Option<String> {
        let inner = self.text.eat("{").then(|| self.text.take_while(|next| next != '}'))?;
        self.text.eat("}").then(|| inner.into())
    }

    fn code(&mut self, digits: usize) -> Result<char, Fault> {
        let mut code = match self.braced() {
            Some(digits) => {
                u32::from_str_radix(&digits, 16).or(invalid("a code is not hexadecimal"))?
            }
            None => self.text.hexadecimal(digits).map_err(Fault::Invalid)?,
        };
        let mut pair = self.text.clone();
        if (0xd800..0xdc00).contains(&code)
            && pair.eat(r"\u")
            && let Ok(low @ 0xdc00..0xe000) = pair.hexadecimal(4)
        {
            (code, self.text) = (0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00), pair);
        }
        Ok(nearest_character(code))
    }

    /// A class that Unicode or POSIX defines.
    fn named(&self, name: &str) -> Result<ClassUnicode, Fault> {
        self.meter.borrow(name.len() * SYNTAX_BYTES)?;
        match regex_syntax::parse(name).map(regex_syntax::hir::Hir::into_kind) {
            Ok(HirKind::Class(Class::Unicode(class))) => Ok(class),
            _ => invalid(format!("it has the unknown class {name:.40}")),
        }
    }

    fn folded(&self, mut class: ClassUnicode) -> Result<ClassUnicode, Fault> {
        if self.flags.ignores_case {
            // Folding walks every character, and nothing can interrupt it.
            let characters: usize = class.iter().map(ClassUnicodeRange::len).sum();
            self.meter.borrow(characters + PROPERTY_BYTES.min(64 * characters))?;
            class.case_fold_simple();
        }
        Ok(class)
    }
}
