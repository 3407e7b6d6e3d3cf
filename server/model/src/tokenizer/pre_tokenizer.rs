//! Cuts a text into words as the `tokenizers` crate does, but hands them on one at a time. The
//! library holds them all, at some 300 bytes each.

use std::ops::Range;

use fancy_regex::Regex;
use tokenizers::SplitDelimiterBehavior::{
    self, Contiguous, Isolated, MergedWithNext, MergedWithPrevious, Removed,
};
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::pre_tokenizers::split::SplitPattern;
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizerWrapper};
use unicode_categories::UnicodeCategories;

use super::byte_level;

pub(super) const GPT2: &str =
    r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
/// How nearly every pattern ends: a run of spaces leaves its last to the word that follows.
const SPACES: &str = r"|\s+(?!\S)|\s+";

#[derive(Default)]
pub(super) struct PreTokenizer(Vec<Step>);

enum Step {
    Split { pattern: Pattern, behavior: SplitDelimiterBehavior, invert: bool },
    Metaspace { mark: char, scheme: PrependScheme },
    PrefixSpace,
    ToBytes,
    Whole(PreTokenizerWrapper),
}

enum Pattern {
    /// With `gives_back`, its last group stands for [`SPACES`]. To look ahead, the engine would have
    /// to backtrack: that is slower, takes memory, and gives up on a long run.
    Regex {
        regex: Regex,
        gives_back: bool,
    },
    Class(fn(char) -> bool),
    Character(char),
}

impl PreTokenizer {
    pub fn new(described: Option<&PreTokenizerWrapper>) -> Self {
        Self(described.map(steps).unwrap_or_default())
    }

    /// Cuts at both ends of each pattern's matches, then spells the bytes in the byte-level alphabet.
    pub fn of_patterns(patterns: &[&str]) -> Self {
        let cut = |&pattern: &&str| match pattern {
            r"\p{N}" => split(Pattern::Class(char::is_numeric), Isolated),
            _ => split(Pattern::regex(pattern), Isolated),
        };
        Self(patterns.iter().map(cut).chain([Step::ToBytes]).collect())
    }

    /// Leaves a text whole, and spells its spaces as `SentencePiece` does.
    pub fn marking_spaces() -> Self {
        Self(vec![Step::Metaspace { mark: '▁', scheme: PrependScheme::Never }])
    }

    /// `is_first` says that no special token comes before `text`.
    pub fn for_each_word(&self, text: &str, is_first: bool, visit: &mut dyn FnMut(&str)) {
        run(&self.0, text, is_first, visit);
    }

    /// How many times the memory of encoding grows, for the text that grows most.
    pub fn growth(&self) -> usize {
        let of_step = |step: &Step| match step {
            Step::Metaspace { mark, .. } => mark.len_utf8(),
            Step::Whole(_) => 32,
            _ => 1,
        };
        self.0.iter().map(of_step).max().unwrap_or(1)
    }
}

fn split(pattern: Pattern, behavior: SplitDelimiterBehavior) -> Step {
    Step::Split { pattern, behavior, invert: false }
}

fn steps(described: &PreTokenizerWrapper) -> Vec<Step> {
    use PreTokenizerWrapper as Library;
    let spaces = || split(Pattern::Class(char::is_whitespace), Removed);
    let punctuation = Pattern::Class(|it| it.is_ascii_punctuation() || it.is_punctuation());
    match described {
        Library::Sequence(all) => all.as_ref().iter().flat_map(steps).collect(),
        Library::BertPreTokenizer(_) => vec![spaces(), split(punctuation, Isolated)],
        Library::WhitespaceSplit(_) => vec![spaces()],
        Library::Punctuation(step) => vec![split(punctuation, step.behavior)],
        Library::Delimiter(step) => vec![split(Pattern::Character(step.delimiter), Removed)],
        Library::Whitespace(_) => {
            let pattern = Pattern::regex(r"\w+|[^\w\s]+");
            vec![Step::Split { pattern, behavior: Removed, invert: true }]
        }
        Library::Digits(step) => {
            let behavior = if step.individual_digits { Isolated } else { Contiguous };
            vec![split(Pattern::Class(char::is_numeric), behavior)]
        }
        Library::Split(step) => {
            let pattern = match &step.pattern {
                SplitPattern::String(text) => Pattern::regex(&fancy_regex::escape(text)),
                SplitPattern::Regex(source) => Pattern::regex(source),
            };
            vec![Step::Split { pattern, behavior: step.behavior, invert: step.invert }]
        }
        Library::ByteLevel(step) => {
            let words = step.use_regex.then(|| split(Pattern::regex(GPT2), Isolated));
            let space = step.add_prefix_space.then_some(Step::PrefixSpace);
            [space, words, Some(Step::ToBytes)].into_iter().flatten().collect()
        }
        Library::Metaspace(step) => {
            let (mark, scheme) = (step.get_replacement(), step.get_prepend_scheme());
            let words = step.get_split().then(|| split(Pattern::Character(mark), MergedWithNext));
            [Step::Metaspace { mark, scheme }].into_iter().chain(words).collect()
        }
        Library::UnicodeScripts(_) | Library::FixedLength(_) => {
            vec![Step::Whole(described.clone())]
        }
    }
}

fn run(steps: &[Step], text: &str, is_first: bool, visit: &mut dyn FnMut(&str)) {
    if text.is_empty() {
        return;
    }
    let Some((step, rest)) = steps.split_first() else { return visit(text) };
    let mut next = |piece: &str, start: usize| run(rest, piece, is_first && start == 0, visit);
    match step {
        Step::ToBytes => next(&byte_level::encode(text), 0),
        Step::PrefixSpace if text.starts_with(' ') => next(text, 0),
        Step::PrefixSpace => next(&[" ", text].concat(), 0),
        Step::Metaspace { mark, scheme } => {
            let mut marked = text.replace(' ', mark.encode_utf8(&mut [0; 4]));
            let prepends =
                *scheme == PrependScheme::Always || *scheme == PrependScheme::First && is_first;
            if prepends && !marked.starts_with(*mark) {
                marked.insert(0, *mark);
            }
            next(&marked, 0);
        }
        Step::Split { pattern, behavior, invert } => {
            let (mut piece, mut was_match) = (0..0, false);
            pattern.for_each_span(text, &mut |span, is_match| {
                let is_match = is_match != *invert;
                let joins = match behavior {
                    Isolated | Removed => false,
                    Contiguous => is_match == was_match,
                    MergedWithPrevious => is_match && !was_match,
                    MergedWithNext => was_match && !is_match,
                };
                if !joins {
                    next(&text[piece.clone()], piece.start);
                    piece.start =
                        if *behavior == Removed && is_match { span.end } else { span.start };
                }
                (piece.end, was_match) = (span.end, is_match);
            });
            next(&text[piece.clone()], piece.start);
        }
        Step::Whole(step) => {
            let mut words = PreTokenizedString::from(text);
            tokenizers::PreTokenizer::pre_tokenize(step, &mut words)
                .expect("it has no pattern to fail");
            for (word, (start, _), _) in
                words.get_splits(OffsetReferential::Original, OffsetType::Byte)
            {
                next(word, start);
            }
        }
    }
}

impl Pattern {
    fn regex(source: &str) -> Self {
        let plain =
            source.strip_suffix(SPACES).and_then(|rest| Regex::new(&format!(r"{rest}|(\s+)")).ok());
        let gives_back = plain.is_some();
        let regex =
            plain.unwrap_or_else(|| Regex::new(source).expect("it is ours, or has compiled"));
        Self::Regex { regex, gives_back }
    }

    /// Each match, and each gap between matches, in order.
    fn for_each_span(&self, text: &str, visit: &mut dyn FnMut(Range<usize>, bool)) {
        let (mut end, mut from) = (0, 0);
        while let Some(found) = self.find(text, from) {
            from =
                if found.is_empty() { text.ceil_char_boundary(found.end + 1) } else { found.end };
            if end < found.start {
                visit(end..found.start, false);
            }
            let is_last = found.end == text.len();
            if !found.is_empty() || end < found.start {
                end = found.end;
                visit(found, true);
            }
            if is_last {
                break;
            }
        }
        if end < text.len() {
            visit(end..text.len(), false);
        }
    }

    fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let among = |is_match: &dyn Fn(char) -> bool| {
            let (at, letter) = text[from..].char_indices().find(|&(_, it)| is_match(it))?;
            Some(from + at..from + at + letter.len_utf8())
        };
        let (regex, gives_back) = match self {
            Self::Class(is_match) => return among(is_match),
            Self::Character(wanted) => return among(&|letter| letter == *wanted),
            Self::Regex { regex, gives_back } => (regex, *gives_back),
        };
        let found = regex.find_from_pos(text, from).ok()??;
        let last =
            found.start() + found.as_str().char_indices().next_back().map_or(0, |(at, _)| at);
        let is_spaces = || {
            found.as_str().chars().all(char::is_whitespace)
                && (regex.captures_from_pos(text, found.start()).ok().flatten())
                    .is_some_and(|groups| groups.get(groups.len() - 1).is_some())
        };
        let shortens =
            gives_back && last > found.start() && found.end() < text.len() && is_spaces();
        Some(found.start()..if shortens { last } else { found.end() })
    }
}
