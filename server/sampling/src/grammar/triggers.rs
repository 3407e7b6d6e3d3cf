//! Watches the output for what wakes a lazy grammar.
//!
//! All patterns are one automaton, and an answer keeps the states that it is in. So each byte is read
//! once, however long the output grows. The library's searches cannot be resumed.

use std::error::Error;
use std::mem::{replace, take};

use penstock_budget::Tally;
use penstock_policy::GrammarTrigger;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;

use super::classes;
use crate::{SamplingError, Vocabulary};

const FIELD: &str = "grammar_triggers";
/// The sizes that the automaton is tried at, so that a small one reserves little.
const SIZES: [usize; 3] = [64 << 10, 1 << 20, 8 << 20];
/// Building it takes this many times its size.
const BUILDING: usize = 4;
/// For each byte of a pattern, while it is parsed.
const SYNTAX_BYTES: usize = 320;

/// The output from a trigger on: the rest of the token that it starts in, then whole tokens.
pub(super) struct Triggered {
    pub bytes: Vec<u8>,
    pub tokens: Vec<u32>,
}

pub(super) struct Triggers {
    tokens: Vec<u32>,
    patterns: Vec<String>,
    automaton: NFA,
}

impl Triggers {
    /// What it keeps stays charged to `tally`.
    pub fn new(
        given: &[GrammarTrigger],
        vocabulary: &Vocabulary,
        tally: &Tally,
    ) -> Result<Self, SamplingError> {
        let (mut tokens, mut patterns) = (Vec::new(), Vec::new());
        for trigger in given {
            tally.charge(4 * trigger.text().len())?;
            let pattern = match trigger.resolve(&|text, special| vocabulary.tokenize(text, special))
            {
                GrammarTrigger::Token { id, .. } => {
                    tokens.push(id);
                    continue;
                }
                GrammarTrigger::Word(word) => regex_syntax::escape(&word),
                GrammarTrigger::Pattern(pattern) => pattern,
                GrammarTrigger::FullPattern(pattern) => format!("^(?:{pattern})$"),
            };
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        vocabulary.check(FIELD, &tokens)?;
        let automaton = compile(&patterns, WhichCaptures::None, tally)?;
        tally.charge(2 * automaton.memory_usage())?;
        Ok(Self { tokens, patterns, automaton })
    }

    /// What one answer's [`Search`] takes, beside its text.
    pub fn search_bytes(&self) -> usize {
        self.automaton.states().len() * 8 * size_of::<StateID>()
    }

    /// Where the first group that matched any text starts, or else where the match does.
    fn start_of(&self, pattern: usize, text: &[u8], tally: &Tally) -> Result<usize, SamplingError> {
        let automaton = compile(&self.patterns[pattern..=pattern], WhichCaptures::All, tally)?;
        // Two tables, each with an offset for every group in every state.
        let offsets = automaton.states().len() * (automaton.group_info().slot_len() + 4);
        tally.make_room(automaton.memory_usage() + 2 * offsets * size_of::<usize>())?;
        let search = PikeVM::new_from_nfa(automaton).map_err(|error| refusal(&error))?;
        let mut groups = search.create_captures();
        search.captures(&mut search.create_cache(), text, &mut groups);
        let first = groups.iter().skip(1).flatten().find(|group| !group.is_empty());
        Ok(first.or(groups.get_group(0)).expect("the same pattern has just matched").start)
    }
}

fn compile(
    patterns: &[String],
    groups: WhichCaptures,
    tally: &Tally,
) -> Result<NFA, SamplingError> {
    let parsing = |pattern: &String| {
        let may_be_unicode = classes::may_set_flag(pattern, 'u');
        pattern.len() * SYNTAX_BYTES
            + if may_be_unicode { classes::bytes(pattern, b"pPwWdD") } else { 0 }
    };
    let parsed: usize = patterns.iter().map(parsing).sum();
    tally.make_room(parsed)?;
    let parse = |pattern: &String| {
        let config = syntax::Config::new().unicode(false).utf8(false);
        syntax::parse_with(pattern, &config).map_err(|error| {
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let shown: String = pattern.chars().take(200).collect();
            let reason = format!("cannot use the pattern {shown:?}: {cause}");
            SamplingError::Grammar { field: FIELD, reason }
        })
    };
    let trees = patterns.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    for size in SIZES {
        tally.make_room(parsed + BUILDING * size)?;
        let config = NFA::config().utf8(false).which_captures(groups).nfa_size_limit(Some(size));
        match thompson::Compiler::new().configure(config).build_many_from_hir(&trees) {
            Err(error) if error.size_limit().is_some() => {}
            built => return built.map_err(|error| refusal(&error)),
        }
    }
    let most = SIZES[SIZES.len() - 1] >> 20;
    let reason = format!("the patterns compile to over {most} MiB; give fewer, or fewer repeats");
    Err(SamplingError::Grammar { field: FIELD, reason })
}

fn refusal(error: &dyn Error) -> SamplingError {
    SamplingError::Grammar { field: FIELD, reason: format!("cannot use the patterns: {error}") }
}

/// Where one answer stands in the triggers.
#[derive(Default)]
pub(super) struct Search {
    text: Vec<u8>,
    /// Each token so far, with where it starts in `text`.
    starts: Vec<(u32, usize)>,
    /// How much of `text` has been read, and the states that this led to.
    read: usize,
    states: Vec<StateID>,
    /// For each state, the last round that visited it.
    visited: Vec<u64>,
    round: u64,
}

impl Search {
    /// Forgets the output so far, as if it began with `text`.
    pub fn restart(&mut self, text: &[u8]) {
        (self.text, self.read) = (text.to_vec(), 0);
        self.starts.clear();
    }

    /// `tally` is for finding where a match starts, which happens once.
    pub fn push(
        &mut self,
        triggers: &Triggers,
        (token, piece): (u32, &[u8]),
        tally: impl FnOnce() -> Tally,
    ) -> Result<Option<Triggered>, SamplingError> {
        if triggers.tokens.contains(&token) {
            return Ok(Some(Triggered { bytes: Vec::new(), tokens: vec![token] }));
        }
        if piece.is_empty() {
            return Ok(None);
        }
        self.starts.push((token, self.text.len()));
        self.text.extend_from_slice(piece);
        let Some(pattern) = self.read_on(&triggers.automaton) else { return Ok(None) };
        let start = triggers.start_of(pattern, &self.text, &tally())?;
        let whole = &self.starts[self.starts.partition_point(|&(_, at)| at < start)..];
        let first_whole = whole.first().map_or(self.text.len(), |&(_, at)| at);
        let tokens = whole.iter().map(|&(token, _)| token).collect();
        Ok(Some(Triggered { bytes: self.text[start..first_whole].to_vec(), tokens }))
    }

    /// The first listed pattern that the text now matches.
    fn read_on(&mut self, automaton: &NFA) -> Option<usize> {
        if self.read == 0 {
            self.states = vec![automaton.start_unanchored()];
            self.visited.resize(automaton.states().len(), 0);
        }
        let mut found = None;
        for at in replace(&mut self.read, self.text.len())..self.text.len() {
            let states = take(&mut self.states);
            self.states = self.advance(automaton, states, at, &mut found);
        }
        // What holds at the end of the text may not once more has come, so those states are not kept.
        self.advance(automaton, self.states.clone(), self.text.len(), &mut found);
        found
    }

    /// The states that follow `states` over the byte at `at`, if there is one.
    fn advance(
        &mut self,
        automaton: &NFA,
        mut states: Vec<StateID>,
        at: usize,
        found: &mut Option<usize>,
    ) -> Vec<StateID> {
        let (text, mut following) = (&self.text[..], Vec::new());
        self.round += 1;
        while let Some(id) = states.pop() {
            if replace(&mut self.visited[id.as_usize()], self.round) == self.round {
                continue;
            }
            match automaton.state(id) {
                State::ByteRange { trans } => {
                    following.extend(trans.matches(text, at).then_some(trans.next));
                }
                State::Sparse(ranges) => following.extend(ranges.matches(text, at)),
                State::Dense(table) => following.extend(table.matches(text, at)),
                State::Look { look, next } => {
                    states
                        .extend(automaton.look_matcher().matches(*look, text, at).then_some(next));
                }
                State::Union { alternates } => states.extend(alternates),
                State::BinaryUnion { alt1, alt2 } => states.extend([alt1, alt2]),
                State::Capture { next, .. } => states.push(*next),
                State::Match { pattern_id } => {
                    *found = Some(found.unwrap_or(usize::MAX).min(pattern_id.as_usize()));
                }
                State::Fail => {}
            }
        }
        following
    }
}

#[cfg(test)]
mod tests {
    use penstock_budget::Budget;

    use super::*;

    fn tally() -> Tally {
        Tally::new(&Budget::unlimited().share())
    }

    fn triggers(patterns: &[&str]) -> Triggers {
        let patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
        let automaton = compile(&patterns, WhichCaptures::None, &tally()).unwrap();
        Triggers { tokens: Vec::new(), patterns, automaton }
    }

    #[test]
    fn each_byte_of_a_long_output_is_read_once() {
        let (triggers, mut search) = (triggers(&["(a+)b", "^a*c$"]), Search::default());
        for _ in 0..5000 {
            assert!(search.push(&triggers, (0, b"aaa"), tally).unwrap().is_none());
        }
        assert_eq!(search.round, 5000 * (3 + 1));
        let triggered = search.push(&triggers, (1, b"b"), tally).unwrap().unwrap();
        assert_eq!(triggered.tokens.len(), 5001);
    }

    #[test]
    fn it_finds_what_a_search_of_the_whole_text_finds() {
        const PATTERNS: [&str; 8] =
            ["ab c", "^b+a", "ca$", r"\bbb\b", r"c\Ba", "(?m)^ c", "a{3}", "^(?:[abc]{4} )$"];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let patterns = [(); 2].map(|()| random.choice(PATTERNS).unwrap());
            let whole = patterns.map(|pattern| PikeVM::new(pattern).unwrap());
            let (triggers, mut search) = (triggers(&patterns), Search::default());
            for _ in 0..40 {
                let piece = (0..random.usize(1..4)).map(|_| random.choice(b"abc \n").unwrap());
                search.text.extend(piece);
                let text = &search.text[..];
                let wanted = whole.iter().position(|it| it.is_match(&mut it.create_cache(), text));
                assert_eq!(search.read_on(&triggers.automaton), wanted, "seed {seed}");
                if wanted.is_some() {
                    break;
                }
            }
        }
    }
}
