//! Decides which generated text may be sent, and where a stop string cuts it.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use penstock_policy::Settings;

use crate::markup::{Decided, MarkupReader};

const ROOT: usize = 0;

/// What one token's bytes let go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Release {
    /// The text ends inside a character. Nothing is released, and no frame is due.
    Incomplete,
    /// Text to send. It is empty while what is held might begin a stop string.
    Text(String),
    /// `word` ended generation, and `text` is the last of the answer.
    Stopped { text: String, word: String },
}

/// What one token adds to the output.
#[derive(Debug, Clone, Copy, Default)]
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// It can be part of a stop string, but only whole, and is never released.
    pub is_hidden: bool,
    /// A stop string that ends in it does not count.
    pub is_early: bool,
    pub is_last: bool,
}

/// Turns the bytes of successive tokens into text. All that it releases, followed by what
/// [`Self::finish`] gives, is the whole output up to the first stop string in the answer proper.
#[derive(Debug, Clone)]
pub struct StopMatcher {
    stops: Arc<StopStrings>,
    keeps_stop: bool,
    markup: Option<MarkupReader>,
    /// The longest start of a stop string that what was searched ends with.
    node: usize,
    held: Vec<u8>,
    /// Of `held`: how much is known to be text or markup, how much came early, and what is hidden.
    searched: usize,
    early: usize,
    hidden: Vec<Range<usize>>,
}

impl StopMatcher {
    pub(crate) fn new(settings: &Settings, markup: Option<MarkupReader>) -> Self {
        Self {
            stops: Arc::new(StopStrings::new(&settings.stop)),
            keeps_stop: settings.include_stop_str_in_output,
            markup: markup.filter(|_| !settings.stop.is_empty()),
            node: ROOT,
            held: Vec::new(),
            searched: 0,
            early: 0,
            hidden: Vec::new(),
        }
    }

    /// For an ordinary piece.
    pub fn push(&mut self, bytes: &[u8]) -> Release {
        self.push_piece(Piece { bytes, ..Piece::default() })
    }

    pub fn push_piece(&mut self, piece: Piece) -> Release {
        let start = self.held.len();
        self.held.extend_from_slice(piece.bytes);
        self.hidden.extend(piece.is_hidden.then_some(start..self.held.len()));
        if piece.is_early {
            self.early = self.held.len();
        }
        let mut found = None;
        for &byte in piece.bytes {
            let decided = self.markup.as_mut().map(|reader| reader.read(byte));
            self.search(&decided.unwrap_or(Decided { text: 1, markup: 0 }), &mut found);
        }
        if let Some(rest) = self.markup.as_mut().filter(|_| piece.is_last).map(MarkupReader::finish)
        {
            self.search(&rest, &mut found);
        }
        if let Some((position, word)) = found {
            let word = self.stops.words[word].clone();
            self.hidden.retain(|range| range.start < position);
            self.held.truncate(position + if self.keeps_stop { word.len() } else { 0 });
            return Release::Stopped { word, text: self.finish() };
        }
        if ends_inside_character(&self.held) {
            return Release::Incomplete;
        }
        // As in llama-server, all unsent text waits, not just the part that might begin a stop.
        let is_clear = self.node == ROOT && self.searched == self.held.len();
        Release::Text(if is_clear { self.finish() } else { String::new() })
    }

    /// `found` is the position of the earliest stop, and among those there the first listed.
    fn search(&mut self, decided: &Decided, found: &mut Option<(usize, usize)>) {
        for end in self.searched + 1..=self.searched + decided.text {
            self.node = self.stops.after(self.node, self.held[end - 1]);
            if let Some(word) = self.stops.nodes[self.node].word.filter(|_| end > self.early) {
                let stop = (end - self.stops.words[usize::from(word)].len(), word.into());
                if !self.splits_hidden(stop.0) && !self.splits_hidden(end) {
                    *found = Some(found.map_or(stop, |earlier| earlier.min(stop)));
                }
            }
        }
        self.searched += decided.text + decided.markup;
        if decided.markup > 0 {
            self.node = ROOT;
        }
    }

    fn splits_hidden(&self, position: usize) -> bool {
        let before = self.hidden.partition_point(|range| range.start < position);
        self.hidden[..before].last().is_some_and(|range| position < range.end)
    }

    /// Releases what is held. Call it when generation ends for any reason but a stop string.
    pub fn finish(&mut self) -> String {
        (self.node, self.searched, self.early) = (ROOT, 0, 0);
        let (held, mut shown, mut next) = (take(&mut self.held), Vec::new(), 0);
        for hidden in take(&mut self.hidden) {
            shown.extend_from_slice(&held[next..hidden.start]);
            next = hidden.end;
        }
        shown.extend_from_slice(&held[next..]);
        String::from_utf8_lossy(&shown).into_owned()
    }

    pub fn held_bytes(&self) -> usize {
        self.held.capacity() + self.hidden.capacity() * size_of::<Range<usize>>()
    }
}

/// Aho and Corasick's automaton. A step waits for it, so a byte of output must cost the same however
/// many the strings are. A node keeps only its longest match: the library's keeps all, and so takes
/// memory by the square where strings end with one another.
#[derive(Debug)]
pub(crate) struct StopStrings {
    /// The table of parameters keeps their count within a `u16`.
    words: Vec<String>,
    /// Breadth first, so a node's children are neighbours, in the order of their bytes.
    nodes: Vec<Node>,
}

/// One start of a stop string.
#[derive(Debug, Clone, Copy, Default)]
struct Node {
    byte: u8,
    first_child: u32,
    children: u16,
    /// The longest shorter start that this one ends with.
    fallback: u32,
    /// The longest stop string that it ends with.
    word: Option<u16>,
}

impl StopStrings {
    pub fn cost(words: &[String]) -> usize {
        words.iter().map(|word| word.len() * (size_of::<Node>() + 1) + 128).sum()
    }

    pub fn new(words: &[String]) -> Self {
        let mut sorted: Vec<_> = (0..).zip(words).filter(|(_, word)| !word.is_empty()).collect();
        sorted.sort_by_key(|&(_, word)| word);
        let mut nodes = Vec::with_capacity(1 + words.iter().map(String::len).sum::<usize>());
        nodes.push(Node::default());
        let mut stops = Self { words: words.to_vec(), nodes };
        // Each node that has no children yet: its depth, and the longer words that start with it.
        let mut unvisited = VecDeque::from([(ROOT, 0, &sorted[..])]);
        while let Some((parent, depth, longer)) = unvisited.pop_front() {
            stops.nodes[parent].first_child = stops.nodes.len() as u32;
            for group in longer.chunk_by(|a, b| a.1.as_bytes()[depth] == b.1.as_bytes()[depth]) {
                let byte = group[0].1.as_bytes()[depth];
                let fallback = match parent {
                    ROOT => ROOT,
                    _ => stops.after(stops.nodes[parent].fallback as usize, byte),
                };
                let (whole, longer) =
                    group.split_at(group.partition_point(|(_, word)| word.len() == depth + 1));
                let word = whole.first().map(|&(index, _)| index).or(stops.nodes[fallback].word);
                unvisited.push_back((stops.nodes.len(), depth + 1, longer));
                stops.nodes.push(Node { byte, fallback: fallback as u32, word, ..Node::default() });
                stops.nodes[parent].children += 1;
            }
        }
        stops
    }

    fn after(&self, mut node: usize, byte: u8) -> usize {
        loop {
            let Node { first_child, children, fallback, .. } = self.nodes[node];
            let children = &self.nodes[first_child as usize..][..children.into()];
            match children.binary_search_by_key(&byte, |child| child.byte) {
                Ok(index) => return first_child as usize + index,
                Err(_) if node == ROOT => return ROOT,
                Err(_) => node = fallback as usize,
            }
        }
    }
}

/// Whether more bytes could complete the last character.
pub(crate) fn ends_inside_character(text: &[u8]) -> bool {
    let is_cut =
        |tail: &[u8]| std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    (text.len().saturating_sub(3)..text.len()).any(|start| is_cut(&text[start..]))
}
