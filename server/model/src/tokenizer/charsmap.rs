//! `SentencePiece`'s table of replacements, which `tokenizer.json` calls `Precompiled`.
//!
//! It is the size of a trie in bytes, that trie as a double array of 32-bit units, and the
//! replacements, each ended by a zero. It is applied as the `tokenizers` crate applies it.

use unicode_segmentation::UnicodeSegmentation;

/// Four times any real table. It bounds the check of every path.
const MOST_BYTES: usize = 1 << 20;
/// A longer cluster is replaced one character at a time.
const LONGEST_KEY: usize = 5;
/// NFKC makes one character of 3 bytes into 33.
const MOST_GROWTH: usize = 16;

#[derive(Default)]
pub(super) struct Charsmap {
    units: Vec<u32>,
    replacements: String,
    growth: usize,
}

/// Where a node's children are, and whether a key ends at it.
type Node = (usize, bool);

impl Charsmap {
    /// No bytes make a table that changes nothing.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        if bytes.len() > MOST_BYTES {
            return Err(format!("has more than {MOST_BYTES} bytes"));
        }
        let parts = || {
            let (size, rest) = bytes.split_first_chunk()?;
            let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            let ([_, ..], []) = trie.as_chunks::<4>() else { return None };
            let units = trie.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            Some(Self { units, replacements: str::from_utf8(texts).ok()?.into(), growth: 0 })
        };
        let map = parts().ok_or("is damaged")?;
        let growth = map.measure().ok_or_else(|| {
            format!("is damaged, or makes a text more than {MOST_GROWTH} times as long")
        })?;
        Ok(Self { growth, ..map })
    }

    /// How many times as long a text can become.
    pub fn growth(&self) -> usize {
        self.growth.max(1)
    }

    pub fn apply(&self, text: &str) -> String {
        let mut result = String::with_capacity(text.len());
        for cluster in text.graphemes(true) {
            if let Some(new) =
                Some(cluster).filter(|it| it.len() <= LONGEST_KEY).and_then(|it| self.find(it))
            {
                result += new;
                continue;
            }
            for letter in cluster.split_inclusive(|_| true) {
                result += self.find(letter).unwrap_or(letter);
            }
        }
        result
    }

    /// The replacement for the shortest key that `text` starts with. It stands for all of `text`.
    fn find(&self, text: &str) -> Option<&str> {
        let mut base = offset(*self.units.first()?);
        for byte in text.bytes() {
            let is_key;
            (base, is_key) = self.child(base, byte)?;
            if is_key {
                return self.replacement(base);
            }
        }
        None
    }

    fn child(&self, base: usize, byte: u8) -> Option<Node> {
        let index = base ^ usize::from(byte);
        let unit = *self.units.get(index)?;
        // The highest bit marks a unit that holds a value.
        let is_child = byte != 0 && unit & 0x8000_00FF == u32::from(byte);
        is_child.then(|| (index ^ offset(unit), unit & 0x100 != 0))
    }

    fn replacement(&self, base: usize) -> Option<&str> {
        let rest = self.replacements.get((self.units.get(base)? & 0x7FFF_FFFF) as usize..)?;
        rest.get(..rest.bytes().take(MOST_GROWTH * LONGEST_KEY + 1).position(|byte| byte == 0)?)
    }

    /// The growth, if every key that can match has a sound replacement. Paths may join or loop, so
    /// each node is visited once, by its shortest path, which is also the one that grows most.
    fn measure(&self) -> Option<usize> {
        let mut is_seen = vec![false; self.units.len().next_multiple_of(256)];
        let (mut level, mut growth) = (vec![offset(self.units[0])], 1);
        for length in 1..=LONGEST_KEY {
            let mut next = Vec::new();
            for base in level {
                if is_seen.get_mut(base).is_none_or(|it| std::mem::replace(it, true)) {
                    continue;
                }
                for (base, is_key) in (1..=u8::MAX).filter_map(|byte| self.child(base, byte)) {
                    if is_key {
                        growth = self.replacement(base)?.len().div_ceil(length).max(growth);
                    } else {
                        next.push(base);
                    }
                }
            }
            level = next;
        }
        (growth <= MOST_GROWTH).then_some(growth)
    }
}

/// From a unit to its children. Bit 9 says that it counts in steps of 256.
fn offset(unit: u32) -> usize {
    (unit as usize >> 10) << if unit & 0x200 == 0 { 0 } else { 8 }
}
