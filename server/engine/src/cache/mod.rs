//! What sequences keep between steps, by kind of layer.
//!
//! Each kind has its manager: paged keys and values (latents among them), sliding windows, and
//! recurrent states. The [`Cache`] finds the longest prefix that all of them hold. The paged tree
//! names every prefix, even for a model with no paged layer, so its scopes and its erasures hold for
//! the other kinds too. Only paged blocks can run out.

mod checkpoints;
mod embeddings;
mod format;
mod marks;
mod paged;
mod plan;
mod prefix;
mod recurrent;
mod window;

use penstock_backend::{BlockCopy, BlockId, Chunk, KV_BLOCK_TOKENS, KvCapacity, KvPool, StateId};

pub use self::embeddings::{Asker, EmbeddingCache, EmbeddingKey};
pub use self::format::{KvFormat, Piece};
use self::marks::Marks;
pub use self::marks::PROMPT_TAIL;
use self::paged::{BlockPool, BlockTable, Hit};
pub use self::plan::{CachePlan, Checkpointing};
pub use self::prefix::{CacheScope, Text};
use self::recurrent::{StatePool, StateTable};
use self::window::{WindowPool, WindowTable};
use crate::tiles::{self, PlacedTile};

/// One sequence's part of each pool.
#[derive(Debug, Default)]
pub struct Tables {
    paged: BlockTable,
    window: WindowTable,
    states: StateTable,
    marks: Marks,
}

impl Tables {
    pub fn blocks(&self, pool: KvPool) -> &[BlockId] {
        match pool {
            KvPool::Full => &self.paged.blocks,
            KvPool::Window => &self.window.blocks,
        }
    }

    pub fn paged_blocks(&self) -> usize {
        self.paged.blocks.len()
    }

    /// The place of its recurrent state once it has `computed` tokens.
    pub fn state(&self, computed: usize) -> Option<StateId> {
        self.states.nearest(computed).map(|(_, place)| place)
    }
}

/// What a sequence that is about to run asks for.
pub struct Opening<'a> {
    pub scope: CacheScope,
    /// Its first tokens, which need not run if the cache has them.
    pub reusable: Text<'a>,
    pub length: usize,
    /// Near the end of its prompt.
    pub mark: usize,
    /// Whether it imports all that its last token needs, and so reuses nothing.
    pub imports: bool,
    /// Whether it cannot go on from within a tile.
    pub has_whole_tiles: bool,
}

/// Tables for a new sequence, with what the cache already had of it.
pub struct Opened {
    pub tables: Tables,
    pub cached_tokens: usize,
    /// Must be made before the sequence's first chunk runs.
    pub copies: Vec<BlockCopy>,
}

/// Of the pools for windows and recurrent states.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheUse {
    /// By running requests.
    pub window_blocks_held: usize,
    /// Those that have ever been written, and so take memory.
    pub window_blocks_used: usize,
    pub states_held: usize,
    pub states_used: usize,
    pub checkpoints: usize,
}

#[derive(Debug, Clone, Default)]
pub struct CacheShape {
    pub format: KvFormat,
    pub blocks: usize,
    pub window_blocks: usize,
    pub states: usize,
    pub slots: usize,
    pub checkpoint_distance: Option<usize>,
    /// The capacity of the cache of embeddings.
    pub embedding_rows: usize,
}

impl CacheShape {
    pub fn new(format: KvFormat, kv: KvCapacity, plan: &CachePlan) -> Self {
        let KvCapacity { blocks, window_blocks, states, .. } = kv;
        let (slots, checkpoint_distance) = (plan.slots, plan.distance());
        Self {
            format,
            blocks,
            window_blocks,
            states,
            slots,
            checkpoint_distance,
            embedding_rows: 0,
        }
    }
}

pub struct Cache {
    pub shape: CacheShape,
    pub embeddings: EmbeddingCache,
    paged: BlockPool,
    windows: Option<WindowPool>,
    states: Option<StatePool>,
}

impl Cache {
    pub fn new(shape: CacheShape) -> Self {
        let states = || StatePool::new(shape.states, shape.slots, shape.checkpoint_distance);
        Self {
            embeddings: EmbeddingCache::new(shape.embedding_rows),
            paged: BlockPool::new(shape.blocks),
            windows: shape.format.window.map(|window| WindowPool::new(window, shape.window_blocks)),
            states: (shape.format.state_bytes > 0).then(states),
            shape,
        }
    }

    pub fn held_blocks(&self) -> usize {
        self.paged.held()
    }

    pub fn free_blocks(&self) -> usize {
        self.paged.free()
    }

    pub fn usage(&self) -> CacheUse {
        let (windows, states) = (self.windows.as_ref(), self.states.as_ref());
        CacheUse {
            window_blocks_held: windows.map_or(0, WindowPool::held),
            window_blocks_used: windows.map_or(0, WindowPool::used),
            states_held: states.map_or(0, StatePool::held),
            states_used: states.map_or(0, StatePool::used),
            checkpoints: states.map_or(0, |states| states.checkpoints.len()),
        }
    }

    /// Returns `None`, and changes nothing, if there are too few paged blocks.
    pub fn open(&mut self, opening: Opening) -> Option<Opened> {
        let Opening { scope, reusable, length, mark, imports, has_whole_tiles } = opening;
        let is_received = imports && !self.shape.format.is_plain();
        let mut hit =
            self.paged.find(scope, if is_received { reusable.first(0) } else { reusable });
        let (cached_tokens, checkpoint) = self.longest_prefix(&hit, reusable, has_whole_tiles);
        // The next text to part from this one may do so a token or two earlier.
        let branch = hit.tokens - hit.tokens % KV_BLOCK_TOKENS;
        // A checkpoint that is due anyway does for one just after it.
        let beyond = self.shape.checkpoint_distance.map(|distance| mark % distance);
        let is_exact = mark >= length - 1;
        let start = if is_received { length - 1 } else { cached_tokens };
        let marks = Marks {
            start,
            picture: reusable.tiles.last().map(PlacedTile::end).filter(|&end| end > start),
            branch: (branch > cached_tokens).then_some(branch),
            prompt: mark
                - beyond.filter(|&it| it < PROMPT_TAIL.min(mark) && !is_exact).unwrap_or(0),
        };
        hit.truncate(cached_tokens);
        let nodes = hit.table.path.nodes.clone();
        let (paged, copy) = self.paged.open(hit, length)?;

        let (mut tables, mut copies) =
            (Tables { paged, marks, ..Tables::default() }, Vec::from_iter(copy));
        if let Some(windows) = &mut self.windows {
            let (table, copy) = windows.open(&nodes, marks);
            tables.window = table;
            copies.extend(copy);
        }
        if let Some((states, place)) = self.states.as_mut().zip(checkpoint) {
            tables.states = states.open(marks, place);
        }
        self.follow_the_tree();
        Some(Opened { tables, cached_tokens, copies })
    }

    /// Finds paged blocks for `length` positions, if there is room for all of them.
    pub fn grow(&mut self, tables: &mut Tables, length: usize) -> bool {
        let fits = self.paged.grow(&mut tables.paged, length);
        self.follow_the_tree();
        fits
    }

    /// Tells `chunk` where its state is. Its last `draft` rows are guesses, and if it `may_be_void`
    /// so are the others. The tables must have [grown](Self::grow) to its end.
    pub fn place(
        &mut self,
        tables: &mut Tables,
        chunk: &mut Chunk,
        draft: usize,
        may_be_void: bool,
    ) {
        self.grow_window(tables, chunk.start + chunk.rows.len());
        chunk.blocks.clone_from(&tables.paged.blocks);
        chunk.window_blocks.clone_from(&tables.window.blocks);
        if let Some(states) = &mut self.states {
            states.plan(&mut tables.states, chunk, (draft, may_be_void), tables.marks);
        }
    }

    pub fn grow_window(&mut self, tables: &mut Tables, end: usize) {
        self.windows.iter_mut().for_each(|windows| windows.grow(&mut tables.window, end));
    }

    /// The place that an import's recurrent state goes to.
    pub fn receive_state(&mut self, tables: &mut Tables) -> StateId {
        let states = self.states.as_mut().expect("only a recurrent model imports a state");
        states.receive(&mut tables.states, tables.marks.start)
    }

    /// Offers the `computed` tokens to other sequences, and lets go of what they have passed. Returns
    /// how many of them the sequence can go on from: fewer, if its state was not saved after them.
    pub fn advance(&mut self, tables: &mut Tables, computed: Text) -> usize {
        let position = tables.states.nearest(computed.len()).map_or(computed.len(), |it| it.0);
        self.share(tables, computed.first(position - position % KV_BLOCK_TOKENS));
        if let Some(windows) = &mut self.windows {
            windows.advance(&mut tables.window, position, tables.marks);
        }
        if let Some(states) = &mut self.states {
            states.advance(
                &mut tables.states,
                &tables.paged.path,
                computed.first(position),
                tables.marks,
            );
        }
        position
    }

    /// Gives everything back, and remembers the `computed` tokens.
    pub fn close(&mut self, mut tables: Tables, computed: Text) {
        self.share(&mut tables, computed);
        self.windows.iter_mut().for_each(|windows| windows.close(&tables.window, tables.marks));
        if let Some(states) = &mut self.states {
            states.close(&mut tables.states, &tables.paged.path, computed, tables.marks);
        }
        self.paged.close(tables.paged);
    }

    /// Makes sure that nothing is reused for `text`.
    pub fn erase(&mut self, scope: &CacheScope, text: Text) {
        if let Some(states) = &mut self.states {
            let Hit { table, tokens: found } = self.paged.find(scope.clone(), text);
            let along: Vec<_> = states.checkpoints.along(&table.path, text.first(found)).collect();
            for (_, place) in along {
                states.discard(place);
            }
        }
        self.paged.erase(scope, text);
        self.follow_the_tree();
    }

    /// The most of `hit` that every kind of state can go on from, with the checkpoint there.
    fn longest_prefix(
        &self,
        hit: &Hit,
        text: Text,
        has_whole_tiles: bool,
    ) -> (usize, Option<StateId>) {
        let path = &hit.table.path;
        let cut_back = |at| {
            tiles::at(text.tiles, at).filter(|_| has_whole_tiles).map_or(at, |tile| tile.start)
        };
        let has_window = |&(at, _): &(usize, _)| {
            self.windows.as_ref().is_none_or(|it| it.holds(&path.nodes, at))
        };
        let found = if let Some(states) = &self.states {
            let along = states.checkpoints.along(path, text.first(hit.tokens));
            let along = along.filter(|&(at, _)| cut_back(at) == at);
            along.map(|(position, place)| (position, Some(place))).find(has_window)
        } else {
            let block_ends = (1..path.nodes.len()).rev().map(|blocks| blocks * KV_BLOCK_TOKENS);
            [hit.tokens]
                .into_iter()
                .chain(block_ends)
                .map(|at| (cut_back(at), None))
                .find(has_window)
        };
        found.unwrap_or_default()
    }

    fn share(&mut self, tables: &mut Tables, text: Text) {
        let Tables { paged, window, .. } = tables;
        let known = paged.path.nodes.len();
        self.paged.share(paged, text);
        let Some(windows) = &mut self.windows else { return };
        for (index, &node) in paged.path.nodes.iter().enumerate().skip(known) {
            windows.share(window, index, node, self.paged.is_remembered(paged.blocks[index]));
        }
    }

    fn follow_the_tree(&mut self) {
        for node in self.paged.forgotten.drain(..) {
            self.windows.iter_mut().for_each(|windows| windows.forget(node));
            self.states.iter_mut().for_each(|states| states.forget(node));
        }
    }
}
