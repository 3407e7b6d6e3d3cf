//! Finds any of a request's stop strings, a byte at a time.

use std::collections::VecDeque;

pub(crate) const ROOT: usize = 0;

/// Aho and Corasick's automaton. A step waits for it, so a byte of output must cost the same however
/// many the strings are. A node keeps only its longest match: the library's keeps all, and so takes
/// memory by the square where strings end with one another.
#[derive(Debug)]
pub(crate) struct StopStrings {
    /// The table of parameters keeps their count within a `u16`.
    pub words: Vec<String>,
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

    /// The longest stop string that the text at `node` ends with.
    pub fn word_at(&self, node: usize) -> Option<u16> {
        self.nodes[node].word
    }

    pub fn after(&self, mut node: usize, byte: u8) -> usize {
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
