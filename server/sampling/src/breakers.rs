//! DRY's sequence breakers, as the token sequences that spell them.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::pieces::Pieces;

const MAX_BREAKER_BYTES: usize = 40;
const MAX_TAIL_TOKENS: usize = 20;
/// One way to cut a breaker: its start in the map, and the tokens of the rest.
const CUT_BYTES: usize = 512;
/// Requests choose their own breakers, so the cache keeps few tables, and only small ones.
const CACHED_TABLES: usize = 16;
const MOST_CACHED_BREAKERS: usize = 16;

/// What a token's text has of the breakers.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    Start,
    Whole,
}

pub(crate) struct Breakers {
    texts: Vec<Vec<u8>>,
    /// For each start of a breaker: its place in `texts`, and the tokens that complete it.
    tails: HashMap<Vec<u8>, Vec<(usize, Vec<u32>)>>,
    /// By token.
    holds: Vec<Holds>,
}

impl Breakers {
    pub fn cost(texts: &[String], vocabulary_size: usize) -> usize {
        let cuts: usize = texts.iter().map(|text| text.len().min(MAX_BREAKER_BYTES)).sum();
        vocabulary_size + cuts * CUT_BYTES
    }

    fn new(texts: Vec<Vec<u8>>, pieces: &dyn Pieces, tokenize: impl Fn(&str) -> Vec<u32>) -> Self {
        let (mut tails, mut is_first) = (HashMap::<_, Vec<_>>::new(), [false; 256]);
        for (index, breaker) in texts.iter().enumerate() {
            is_first[usize::from(breaker[0])] = true;
            for at in 1..breaker.len() {
                let mut tail = tokenize(&String::from_utf8_lossy(&breaker[at..]));
                tail.truncate(MAX_TAIL_TOKENS);
                tails.entry(breaker[..at].to_vec()).or_default().push((index, tail));
            }
        }
        let mut breakers = Self { texts, tails, holds: Vec::new() };
        let holds = |piece: &[u8]| {
            if !piece.iter().any(|&byte| is_first[usize::from(byte)]) {
                return Holds::Nothing;
            }
            let is_whole = breakers.texts.iter().any(|breaker| contains(piece, breaker));
            match is_whole.then_some(0).or_else(|| breakers.tails(piece).map(<[u32]>::len).min()) {
                Some(0) => Holds::Whole,
                Some(_) => Holds::Start,
                None => Holds::Nothing,
            }
        };
        breakers.holds =
            (0..pieces.count() as u32).map(|token| holds(pieces.piece(token))).collect();
        breakers
    }

    /// Whether `token` holds a whole breaker.
    pub fn is_whole(&self, token: u32) -> bool {
        self.holds[token as usize] == Holds::Whole
    }

    /// The most tails that one token is compared with.
    pub fn most_tails(&self) -> usize {
        self.texts.iter().map(|text| text.len() - 1).sum()
    }

    /// How many tokens of `window` follow its latest breaker. `pieces` are the vocabulary's.
    pub fn tokens_since_last(&self, window: &[u32], pieces: &dyn Pieces) -> usize {
        let since = |position: usize| {
            let (token, after) = (window[position] as usize, &window[position + 1..]);
            if self.holds[token] == Holds::Nothing {
                return None;
            }
            let completed =
                self.tails(pieces.piece(token as u32)).filter(|tail| after.starts_with(tail));
            let whole = (self.holds[token] == Holds::Whole).then_some(0);
            completed.map(<[u32]>::len).chain(whole).max().map(|length| after.len() - length)
        };
        (0..window.len()).rev().find_map(since).unwrap_or(window.len())
    }

    /// What completes each breaker that `piece` ends with the start of, and does not hold whole.
    fn tails<'a>(&'a self, piece: &'a [u8]) -> impl Iterator<Item = &'a [u32]> {
        let starts = piece.len().saturating_sub(MAX_BREAKER_BYTES)..piece.len();
        let found = starts.filter_map(move |at| self.tails.get(&piece[at..])).flatten();
        found.filter(move |(index, _)| !contains(piece, &self.texts[*index])).map(|it| &it.1[..])
    }
}

fn contains(piece: &[u8], breaker: &[u8]) -> bool {
    piece.windows(breaker.len()).any(|window| window == breaker)
}

/// The tables used most recently. Building one reads the whole vocabulary.
#[derive(Default)]
pub(crate) struct BreakerCache(Mutex<VecDeque<Arc<Breakers>>>);

impl BreakerCache {
    pub fn table(
        &self,
        texts: &[String],
        pieces: &dyn Pieces,
        tokenize: impl Fn(&str) -> Vec<u32>,
    ) -> Arc<Breakers> {
        let cut = |text: &String| text.as_bytes()[..text.len().min(MAX_BREAKER_BYTES)].to_vec();
        let texts: Vec<_> = texts.iter().filter(|text| !text.is_empty()).map(cut).collect();
        let cached = self.lock().iter().find(|table| table.texts == texts).cloned();
        // The lock is not held here, so other requests need not wait for the build.
        let table = cached.unwrap_or_else(|| Arc::new(Breakers::new(texts, pieces, tokenize)));
        if table.texts.len() <= MOST_CACHED_BREAKERS {
            let mut tables = self.lock();
            tables.retain(|other| other.texts != table.texts);
            tables.push_front(table.clone());
            tables.truncate(CACHED_TABLES);
        }
        table
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Arc<Breakers>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
