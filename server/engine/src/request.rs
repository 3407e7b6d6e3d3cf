//! What a caller sends.

use std::borrow::Cow;
use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use penstock_model::{Layout, Pooling, Tile};
use penstock_picture::Picture;
use penstock_policy::AdapterUse;
use penstock_sampling::CompiledSettings;

use crate::tiles::{self, PlacedTile, TileId};
use crate::{CacheSalt, ContextShift, Scoring, Tenancy};

/// It has an answer for each choice of each prompt, numbered `prompt * choices + choice`.
#[derive(Debug, Clone)]
pub struct Request {
    pub prompts: Vec<Prompt>,
    pub choices: NonZeroUsize,
    pub work: Work,
    /// When present, an answer to `Generate` or `Read` begins with the scores of its prompt.
    pub scoring: Option<Scoring>,
    /// When empty, the engine's own scales apply.
    pub adapters: Vec<AdapterUse>,
    pub tenant: Tenancy,
    pub meter: Option<Arc<dyn Meter>>,
    /// Whether the prompts may reuse cached blocks. The tokens are the same either way.
    pub cache_prompt: bool,
    pub cache_salt: Option<CacheSalt>,
    /// The slot to wait for. When absent, each answer takes the lowest free one.
    pub slot: Option<usize>,
}

impl Request {
    pub fn new(prompts: Vec<Prompt>, work: Work) -> Self {
        let adapters = match &work {
            Work::Generate(generate) => generate.settings.settings().lora.clone(),
            _ => Vec::new(),
        };
        Self {
            prompts,
            choices: NonZeroUsize::MIN,
            work,
            scoring: None,
            adapters,
            tenant: Tenancy::default(),
            meter: None,
            cache_prompt: true,
            cache_salt: None,
            slot: None,
        }
    }

    pub fn answers(&self) -> usize {
        self.prompts.len() * self.choices.get()
    }
}

#[derive(Debug, Clone)]
pub struct Prompt {
    pub tokens: Arc<[u32]>,
    /// The position at which the second text of a pair starts.
    pub second_text: Option<usize>,
    /// In order.
    pub pictures: Arc<[PlacedPicture]>,
}

/// A picture in a prompt. Its file has been seen to decode, and is decoded again only if neither
/// the prefix cache nor the cache of embeddings has it.
#[derive(Debug, Clone)]
pub struct PlacedPicture {
    /// Where the tokens of `layout` start among the prompt's.
    pub start: usize,
    pub picture: Picture,
    pub layout: Arc<Layout>,
}

impl PlacedPicture {
    /// The positions of all its tokens, marks included.
    pub(crate) fn span(&self) -> Range<usize> {
        self.start..self.start + self.layout.tokens.len()
    }

    pub(crate) fn tiles(&self) -> impl Iterator<Item = PlacedTile> {
        self.layout.tiles.iter().enumerate().map(|(index, Tile { rows, grid })| {
            let id = TileId { picture: self.picture.digest(), index, rows: rows.len() };
            PlacedTile { id: Arc::new(id), start: self.start + rows.start, grid: *grid }
        })
    }
}

impl Prompt {
    /// What a sampler has seen of it: all but the rows of its pictures.
    pub fn history(&self) -> Cow<'_, [u32]> {
        match &self.tiles()[..] {
            [] => Cow::Borrowed(&self.tokens),
            tiles => tiles::text(tiles, &self.tokens).into(),
        }
    }

    pub(crate) fn tiles(&self) -> Vec<PlacedTile> {
        self.pictures.iter().flat_map(PlacedPicture::tiles).collect()
    }
}

impl<T: Into<Arc<[u32]>>> From<T> for Prompt {
    fn from(tokens: T) -> Self {
        Self { tokens: tokens.into(), second_text: None, pictures: Arc::default() }
    }
}

#[derive(Debug, Clone)]
pub enum Work {
    Generate(Generate),
    /// The answer is [`Finished::embedding`](crate::Finished::embedding).
    Embed(Pooling),
    /// Likewise, with the scores of a reranker.
    Score,
    /// Reads the prompts into the cache. With `exports`, each prompt's first choice gives its keys
    /// and values.
    Read {
        exports: bool,
    },
}

impl Work {
    pub(crate) fn pooling(&self) -> Option<Pooling> {
        match self {
            Self::Embed(pooling) => Some(*pooling),
            Self::Score => Some(Pooling::Rank),
            Self::Generate(_) | Self::Read { .. } => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Generate {
    pub settings: Arc<CompiledSettings>,
    /// When absent, an answer goes on until it stops or the context is full.
    pub max_tokens: Option<NonZeroUsize>,
    /// Setting it ends the reasoning block, as a spent budget does.
    pub ends_reasoning: Option<Arc<AtomicBool>>,
    /// Whether control tokens appear in the text.
    pub render_special: bool,
    /// Whether an end token is left out even so, as a stop token is.
    pub hides_end: bool,
    /// When present, a full context does not end an answer.
    pub context_shift: Option<ContextShift>,
    /// An answer ends at a later line that is indented by fewer spaces and tabs than this.
    pub min_indent: usize,
    /// An answer ends at the first line break once it has gone on for this long.
    pub time_limit: Option<Duration>,
}

impl Generate {
    pub fn new(settings: Arc<CompiledSettings>) -> Self {
        Self {
            settings,
            max_tokens: None,
            ends_reasoning: None,
            render_special: false,
            hides_end: false,
            context_shift: None,
            min_indent: 0,
            time_limit: None,
        }
    }

    /// The most tokens that an answer to a prompt of `prompt_tokens` can have.
    pub(crate) fn most_tokens(&self, prompt_tokens: usize, context_size: usize) -> usize {
        let room = match self.context_shift {
            Some(_) => u32::MAX as usize,
            None => context_size.saturating_sub(prompt_tokens),
        };
        self.max_tokens.map_or(room, |most| most.get().min(room))
    }
}

/// Counts a request's tokens as they are computed, whether or not anyone reads them. The step waits
/// for each call.
pub trait Meter: Debug + Send + Sync {
    /// A prompt counts once for all its choices, cached or not, unless they may not share it.
    fn charge(&self, prompt_tokens: usize, generated_tokens: usize);
    /// The tokens that the request may still spend, if it has a quota.
    fn balance(&self) -> Option<usize>;
    /// Called once for each answer, however it ends, and before the caller hears of that.
    fn end_answer(&self);
}
