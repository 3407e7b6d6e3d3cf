//! Decides which generated text may be sent, and where a stop string cuts it.

use std::collections::VecDeque;
use std::sync::Arc;

const ROOT: usize = 0;

/// What one token's bytes let go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Release {
    /// The text ends inside a character. Nothing is released, and no frame is due.
    Incomplete,
    /// Text to send. It is empty while what is held might begin a stop string.
    Text(String),
    /// `word` ended generation, and `text` is the last of what came before it.
    Stopped { text: String, word: String },
}

/// Turns the bytes of successive tokens into text. All that it releases, followed by what
/// [`Self::finish`] gives, is the whole output up to the first stop string.
#[derive(Debug, Clone)]
pub struct StopMatcher {
    stops: Arc<StopStrings>,
    /// The longest start of a stop string that the output ends with.
    node: usize,
    held: Vec<u8>,
}

impl StopMatcher {
    pub(crate) fn sharing(stops: Arc<StopStrings>) -> Self {
        Self { stops, node: ROOT, held: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Release {
        let searched = self.held.len();
        self.held.extend_from_slice(bytes);
        let found = (searched + 1..).zip(bytes).filter_map(|(end, &byte)| {
            self.node = self.stops.after(self.node, byte);
            let word = usize::from(self.stops.nodes[self.node].word?);
            Some((end - self.stops.words[word].len(), word))
        });
        // Among stops at one position, the first listed.
        if let Some((position, word)) = found.min() {
            self.held.truncate(position);
            return Release::Stopped { word: self.stops.words[word].clone(), text: self.finish() };
        }
        if ends_inside_character(&self.held) {
            return Release::Incomplete;
        }
        // As in llama-server, all unsent text waits, not just the part that might begin a stop.
        Release::Text(if self.node == ROOT { self.finish() } else { String::new() })
    }

    /// Releases what is held. Call it when generation ends for any reason but a stop string.
    pub fn finish(&mut self) -> String {
        self.node = ROOT;
        String::from_utf8_lossy(&std::mem::take(&mut self.held)).into_owned()
    }

    pub fn held_bytes(&self) -> usize {
        self.held.capacity()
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
