//! Keeps an array's items, or an object's keys, from repeating. No grammar can.
//!
//! The grammar marks such a container by allowing [`MARK`] after its bracket, and spells each string
//! in it in only one way. Here, each start of each member so far is kept as a hash. A token is
//! refused if it ends a member that has come before, or if the grammar leaves no way to a new one.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use llguidance::toktrie::Recognizer;

/// No UTF-8 has it.
pub(super) const MARK: u8 = 0xfe;
/// A hash in a set that has just doubled.
const HASH_BYTES: usize = 32;
/// Each byte is hashed once for each marked container around it.
const MAX_NESTING: usize = 32;
/// Bounds on the search for a new member, for one draw. Past them, one is assumed.
const MAX_TRIES: usize = 4 << 20;
const MAX_DEPTH: usize = 1024;
const MAX_ZEROS: u32 = 40;
/// What is hashed for the end of a member, and for each digit of a fraction with its zeros.
const END: u32 = 256;
const FRACTION: u32 = 512;

#[derive(Clone, Default)]
pub(super) struct Distinct {
    seen: HashSet<u64>,
    cursor: Cursor,
    tries: usize,
}

#[derive(Clone, Default)]
struct Cursor {
    /// The marked containers that are open, and how many there have been.
    open: Vec<Container>,
    opened: u64,
    depth: usize,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Between,
    Text,
    Escape,
    /// After this many zeros, which count only if another digit follows.
    Fraction(u32),
}

#[derive(Clone, Copy)]
struct Container {
    id: u64,
    depth: usize,
    /// Of its id and its current member.
    hash: u64,
    member: Member,
}

#[derive(Clone, Copy, PartialEq)]
enum Member {
    /// So far, it is the start of an earlier one.
    Known,
    New,
    /// It is a key that has ended.
    Over,
}

/// Text that may come next, which the recognizer has also been given.
struct Trial<'a, R> {
    seen: &'a HashSet<u64>,
    added: Vec<u64>,
    recognizer: &'a mut R,
    tries: &'a mut usize,
}

impl Distinct {
    pub fn bytes(&self) -> usize {
        self.seen.len() * HASH_BYTES + 4 * size_of_val(&self.cursor.open[..])
    }

    /// Since the last piece.
    pub fn tries(&self) -> usize {
        self.tries
    }

    /// Whether `piece` is allowed for certain.
    pub fn ignores(&self, piece: &[u8]) -> bool {
        let begins_member = |byte: &u8| b"[{,".contains(byte);
        self.cursor.is_new() && !piece.iter().any(begins_member)
    }

    /// `piece` fits the grammar.
    pub fn allows(&mut self, piece: &[u8], recognizer: &mut impl Recognizer) -> bool {
        let Self { seen, cursor, tries } = self;
        let (mut trial, mut cursor) =
            (Trial { seen, added: Vec::new(), recognizer, tries }, cursor.clone());
        for &byte in piece {
            if !trial.recognizer.try_push_byte(byte) {
                // The grammar names the token, and not its text.
                return true;
            }
            if !trial.step(&mut cursor, byte) {
                return false;
            }
        }
        trial.can_be_new(&cursor, 0)
    }

    pub fn advance(&mut self, piece: &[u8], recognizer: &mut impl Recognizer) {
        let Self { seen, cursor, tries } = self;
        *tries = 0;
        let mut trial = Trial { seen, added: Vec::new(), recognizer, tries };
        for &byte in piece {
            if !trial.recognizer.try_push_byte(byte) || !trial.step(cursor, byte) {
                break;
            }
        }
        let added = trial.added;
        seen.extend(added);
    }
}

impl Cursor {
    fn is_new(&self) -> bool {
        self.open.iter().all(|container| container.member != Member::Known)
    }
}

impl<R: Recognizer> Trial<'_, R> {
    fn can_be_new(&mut self, cursor: &Cursor, depth: usize) -> bool {
        if cursor.is_new() || depth == MAX_DEPTH || *self.tries > MAX_TRIES {
            return true;
        }
        let is_idle = |byte: u8| match cursor.place {
            Place::Text | Place::Escape => false,
            place => byte == b' ' || byte == b'0' && place == Place::Fraction(MAX_ZEROS),
        };
        (b' '..MARK).filter(|&byte| !is_idle(byte)).any(|byte| {
            *self.tries += 1;
            if !self.recognizer.try_push_byte(byte) {
                return false;
            }
            *self.tries += cursor.open.len() + self.added.len() / 8;
            let (mut cursor, added) = (cursor.clone(), self.added.len());
            let is_way_on = self.step(&mut cursor, byte) && self.can_be_new(&cursor, depth + 1);
            self.added.truncate(added);
            self.recognizer.pop_bytes(1);
            is_way_on
        })
    }

    /// Says whether no member has repeated.
    fn step(&mut self, cursor: &mut Cursor, byte: u8) -> bool {
        let (before, own) = (cursor.place, Some(u32::from(byte)));
        let unit;
        (cursor.place, unit) = match (before, byte) {
            _ if cursor.open.is_empty() => (Place::Between, own),
            (Place::Text, b'"') => (Place::Between, own),
            (Place::Text, b'\\') => (Place::Escape, own),
            (Place::Text | Place::Escape, _) | (_, b'"') => (Place::Text, own),
            (Place::Fraction(zeros), b'0') => (Place::Fraction(zeros + 1), None),
            (Place::Fraction(zeros), b'1'..=b'9') => {
                (Place::Fraction(0), own.map(|digit| FRACTION * (zeros + 1) + digit))
            }
            (_, b'.') => (Place::Fraction(0), None),
            _ => (Place::Between, own.filter(|_| !byte.is_ascii_whitespace())),
        };
        let Some(unit) = unit else { return true };
        if matches!(before, Place::Text | Place::Escape) {
            cursor.open.iter_mut().for_each(|container| self.extend(container, unit));
            return true;
        }
        self.punctuate(cursor, byte, unit)
    }

    fn punctuate(&mut self, cursor: &mut Cursor, byte: u8, unit: u32) -> bool {
        let is_own = |container: &mut Container| container.depth == cursor.depth;
        let own = cursor.open.pop_if(|it| is_own(it) && b",:]}".contains(&byte));
        cursor.open.iter_mut().for_each(|container| self.extend(container, unit));
        if let Some(mut own) = own {
            self.extend(&mut own, END);
            if own.member == Member::Known {
                return false;
            }
            match byte {
                b',' => cursor.open.push(Container { hash: own.id, member: Member::Known, ..own }),
                b':' => cursor.open.push(Container { member: Member::Over, ..own }),
                _ => {}
            }
        }
        match byte {
            b']' | b'}' => cursor.depth = cursor.depth.saturating_sub(1),
            b'[' | b'{' => {
                cursor.depth += 1;
                if cursor.open.len() < MAX_NESTING && self.recognizer.byte_allowed(MARK) {
                    cursor.opened += 1;
                    let (id, depth, member) = (cursor.opened, cursor.depth, Member::New);
                    cursor.open.push(Container { id, depth, hash: id, member });
                }
            }
            _ => {}
        }
        true
    }

    fn extend(&mut self, container: &mut Container, unit: u32) {
        if container.member == Member::Over {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (container.hash, unit).hash(&mut hasher);
        container.hash = hasher.finish();
        let is_seen =
            || self.seen.contains(&container.hash) || self.added.contains(&container.hash);
        if container.member == Member::Known && !is_seen() {
            container.member = Member::New;
        }
        self.added.push(container.hash);
    }
}
