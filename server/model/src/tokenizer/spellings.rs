//! Finds a token by its spelling. A map of strings would take three times the memory.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::token::{TokenId, offset};

pub(super) struct Spellings {
    /// All of them, end to end.
    text: String,
    entries: HashTable<Entry>,
    hasher: DefaultHashBuilder,
}

struct Entry {
    start: u32,
    end: u32,
    id: TokenId,
}

impl Spellings {
    /// Of two tokens with one spelling, the later is found.
    pub fn new<'a>(
        tokens: impl Iterator<Item = (&'a str, TokenId)> + Clone,
    ) -> Result<Self, String> {
        let mut text = String::with_capacity(tokens.clone().map(|token| token.0.len()).sum());
        let mut entries = HashTable::with_capacity(tokens.size_hint().0);
        let hasher = DefaultHashBuilder::default();
        for (spelling, id) in tokens {
            let start = offset(text.len())?;
            text.push_str(spelling);
            let is_same = |it: &Entry| it.spelling(&text) == spelling;
            let hash = |it: &Entry| hasher.hash_one(it.spelling(&text));
            let entry = Entry { start, end: offset(text.len())?, id };
            entries.entry(hasher.hash_one(spelling), is_same, hash).insert(entry);
        }
        Ok(Self { text, entries, hasher })
    }

    pub fn id(&self, spelling: &str) -> Option<TokenId> {
        let is_same = |it: &Entry| it.spelling(&self.text) == spelling;
        Some(self.entries.find(self.hasher.hash_one(spelling), is_same)?.id)
    }

    /// The tokens that are spelled with one character.
    pub fn letters(&self) -> impl Iterator<Item = (char, TokenId)> {
        self.entries.iter().filter_map(|it| Some((it.spelling(&self.text).parse().ok()?, it.id)))
    }
}

impl Entry {
    fn spelling<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start as usize..self.end as usize]
    }
}
