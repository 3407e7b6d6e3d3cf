//! A batch as the tables that the kernels read, all in one upload.
//!
//! A CUDA graph has the tables' addresses built in. So for its steps each table is padded to a size
//! that follows from the graph's rows alone, but for edits, saves and blocks, which share the last.

use std::iter::repeat_n;

use penstock_backend::graph::{AdaptedRows, PositionScale};
use penstock_backend::{Batch, Chunk, Input, KV_BLOCK_TOKENS, Rope, Want};

use crate::cache::POOLS;
use crate::flash::{self, QUERY_TILE_WORDS};
use crate::needs::{Capture, Needs};
use crate::parameters::FLASH_LINES;
use crate::runs::{RUN_WORDS, Runs};
use crate::texts;
use crate::tops::{Answer, EDIT_WORDS, REQUEST_WORDS, Tops};

/// As a position, it marks a row of padding, and as a first part, a row that has none.
const NONE: u32 = -1_i32 as u32;

/// Where a table starts, in bytes, and how many entries it has.
#[derive(Clone, Copy, Default)]
pub struct Table {
    pub offset: u64,
    pub entries: usize,
}

#[derive(Default)]
pub struct Step<'a> {
    pub words: Vec<u32>,
    pub capture: Option<Capture>,
    pub tokens: Table,
    pub positions: Table,
    /// For each pool, where each row's blocks start in `tail`.
    pub tables: [Table; 2],
    /// The edits, then the saves of recurrent states, then the blocks.
    pub tail: Table,
    /// The kernels' `Run`s, and each row's index among them.
    pub runs: Table,
    pub row_runs: Table,
    /// Where each row's parts start, if its attention is spread over thread blocks.
    pub first_parts: Table,
    /// The most segments that such a row can have.
    pub spread_segments: usize,
    /// The most parts of all such rows.
    pub parts: usize,
    /// The rows that want an output; then, counted among those, the ones that want each kind.
    pub kept: Table,
    pub hidden: Table,
    pub with_logits: Table,
    /// The kernels' `TopRequest`s.
    pub tops: Table,
    pub edits: Table,
    /// For each row of logits.
    pub answers: Vec<Answer>,
    pub result_words: usize,
    /// For an encoder.
    pub texts: Table,
    pub text_tiles: Table,
    /// No row has a later one.
    pub last_position: usize,
    /// The first and the last position of each row's tile, if some rows see ahead; and the farthest
    /// that any does.
    pub picture_ends: Option<[Table; 2]>,
    pub most_ahead: usize,
    /// Each run of embedded rows: the first, and their numbers.
    pub embeddings: Vec<(usize, Table)>,
    /// The words before those numbers, which are all that most GPUs need.
    pub table_words: usize,
    turns: Vec<(&'a Rope, Table)>,
    scales: Vec<((usize, AdaptedRows), Table)>,
    query_tiles: Vec<(usize, Table)>,
    position_scales: Vec<(PositionScale, Table)>,
}

impl<'a> Step<'a> {
    pub fn new(batch: &Batch, needs: &'a mut Needs) -> Self {
        let is_taken = |&&(it, _): &&(usize, _)| {
            batch.chunks.iter().any(|chunk| chunk.adapters.get(it).is_some())
        };
        let taken = needs.adapters.iter().filter(is_taken).count();
        // Launching a few adapters directly is quicker than a graph that runs them all.
        let rows =
            needs.bounds.captured_for(batch).filter(|_| [0, needs.adapters.len()].contains(&taken));
        let capture = rows.map(|rows| Capture { rows, is_adapted: taken > 0 });
        Self::build(batch, needs, capture)
    }

    /// All padding, to record a graph with.
    pub fn blank(capture: Capture, needs: &'a mut Needs) -> Self {
        Self::build(&Batch::default(), needs, Some(capture))
    }

    fn build(batch: &Batch, needs: &'a mut Needs, capture: Option<Capture>) -> Self {
        let mut step = Self { capture, ..Self::default() };
        let chunks: Vec<_> = batch.chunks.iter().filter(|chunk| !chunk.rows.is_empty()).collect();
        let positions = || chunks.iter().flat_map(|it| it.start..it.start + it.rows.len());
        step.last_position = match capture {
            Some(_) => needs.bounds.limits.context - 1,
            None => positions().max().unwrap_or(0),
        };
        step.positions = step.add(1, NONE, positions().map(|position| position as u32));
        let tokens = batch.rows().map(|row| match row.input {
            Input::Token(id) => id,
            Input::BestOf { output } => !(output as u32),
        });
        step.tokens = step.add(1, 0, tokens);
        let edits = step.add_outputs(batch, needs.vocabulary);
        step.add_adapters(batch, &needs.adapters);
        step.add_query_tiles(&chunks, needs);
        for &scale in &needs.position_scales {
            let table = step.add(1, 0, positions().map(|position| scale.at(position).to_bits()));
            step.position_scales.push((scale, table));
        }
        if needs.sees_whole_pictures {
            step.add_picture_ends(&chunks);
        }
        let pools = 1 + usize::from(needs.has_window_pool);
        for turns in &mut needs.turns {
            let mut words = Vec::new();
            for chunk in &chunks {
                (0..chunk.rows.len()).for_each(|row| turns.write(chunk.place(row), &mut words));
            }
            let table = step.add(turns.width(), 0, words.into_iter());
            step.turns.push((&turns.rope, table));
        }
        if needs.is_encoder {
            step.texts = step.add(0, 0, texts::texts(&chunks));
            step.text_tiles = step.add(0, 0, texts::tiles(&chunks));
        }
        step.add_tail(edits, &chunks, pools, needs.states.is_some());
        step.table_words = step.words.len();
        step.add_embeddings(&chunks, needs.embedding_width);
        step
    }

    fn add_picture_ends(&mut self, chunks: &[&Chunk]) {
        let tiles = chunks.iter().flat_map(|chunk| &chunk.embeddings);
        self.most_ahead = tiles.map(|tile| tile.rows.len() - 1).max().unwrap_or(0);
        let by_row = || chunks.iter().flat_map(|it| (0..it.rows.len()).map(|row| it.tile_at(row)));
        self.picture_ends = (self.most_ahead > 0).then(|| {
            let firsts = self.add(0, 0, by_row().map(|tile| tile.start as u32));
            [firsts, self.add(0, 0, by_row().map(|tile| tile.end as u32 - 1))]
        });
    }

    fn add_embeddings(&mut self, chunks: &[&Chunk], width: usize) {
        let mut first_row = 0;
        for chunk in chunks {
            for tile in &chunk.embeddings {
                let table = self.add(0, 0, tile.taken(width).iter().map(|it| it.to_bits()));
                self.embeddings.push((first_row + tile.rows.start, table));
            }
            first_row += chunk.rows.len();
        }
    }

    /// Returns the words of the edits, which come later.
    fn add_outputs(&mut self, batch: &Batch, vocabulary: usize) -> Vec<u32> {
        let wanting = (0..).zip(batch.rows()).filter(|(_, row)| row.want.is_some());
        self.kept = self.add(1, 0, wanting.map(|(index, _)| index));
        let outputs = |hidden| {
            (0..).zip(batch.wants()).filter(move |(_, want)| (*want == Want::Hidden) == hidden)
        };
        self.hidden = self.add(0, 0, outputs(true).map(|(output, _)| output));
        self.with_logits = self.add(1, 0, outputs(false).map(|(output, _)| output));
        let Tops { requests, edits, answers, result_words } = Tops::new(batch, vocabulary);
        let table = self.add(REQUEST_WORDS, 0, requests.into_iter());
        self.tops = Table { entries: table.entries / REQUEST_WORDS, ..table };
        (self.answers, self.result_words) = (answers, result_words);
        edits
    }

    fn add_adapters(&mut self, batch: &Batch, adapters: &[(usize, AdaptedRows)]) {
        for &(adapter, rows) in adapters {
            let scales = || batch.adapter_scales(adapter, rows);
            let is_taken = scales().any(|scale| scale.is_some());
            if self.capture.map_or(is_taken, |capture| capture.is_adapted) {
                let table = self.add(1, 0, scales().map(|scale| scale.unwrap_or(0.0).to_bits()));
                self.scales.push(((adapter, rows), table));
            }
        }
    }

    fn add_query_tiles(&mut self, chunks: &[&Chunk], needs: &Needs) {
        let spread = flash::spread(chunks, needs.bounds.parts, needs.sees_whole_pictures);
        let mut first_parts = Vec::new();
        for (chunk, first) in chunks.iter().zip(&spread) {
            let (rows, segments) =
                (chunk.rows.len(), flash::segments(chunk.start + chunk.rows.len()));
            first_parts
                .extend((0..rows).map(|row| first.map_or(NONE, |it| (it + row * segments) as u32)));
            if let Some(first) = first {
                self.spread_segments = self.spread_segments.max(segments);
                self.parts = first + rows * segments;
            }
        }
        if self.capture.is_some() {
            self.spread_segments = flash::segments(self.last_position + 1);
            self.parts = needs.bounds.parts;
        }
        self.first_parts = self.add(1, NONE, first_parts.into_iter());
        for &group in &needs.groups {
            let words = flash::query_tiles(chunks, &spread, group).into_iter();
            let table = self.add(group.div_ceil(FLASH_LINES) * QUERY_TILE_WORDS, 0, words);
            self.query_tiles
                .push((group, Table { entries: table.entries / QUERY_TILE_WORDS, ..table }));
        }
    }

    /// Adds the tables that point into the tail, and then the tail.
    fn add_tail(&mut self, edits: Vec<u32>, chunks: &[&Chunk], pools: usize, is_recurrent: bool) {
        let (entries, mut tail) = (edits.len() / EDIT_WORDS, edits);
        if is_recurrent {
            let Runs { runs, of_rows } = Runs::new(chunks, self.tokens.entries, &mut tail);
            let table = self.add(RUN_WORDS, 0, runs.into_iter());
            self.runs = Table { entries: table.entries / RUN_WORDS, ..table };
            self.row_runs = self.add(1, 0, of_rows.into_iter());
        }
        for &pool in &POOLS[..pools] {
            let mut starts = Vec::new();
            for chunk in chunks {
                let used = (chunk.start + chunk.rows.len()).div_ceil(KV_BLOCK_TOKENS);
                starts.extend(repeat_n(tail.len() as u32, chunk.rows.len()));
                tail.extend(&chunk.blocks_in(pool)[..used]);
            }
            self.tables[pool as usize] = self.add(1, 0, starts.into_iter());
        }
        self.tail = self.add(0, 0, tail.into_iter());
        self.edits = Table { entries, ..self.tail };
    }

    /// In a graph's step, `filler` pads the table to `each_row` words for each of its rows.
    fn add(&mut self, each_row: usize, filler: u32, words: impl Iterator<Item = u32>) -> Table {
        let start = self.words.len();
        self.words.extend(words);
        let padded = start + each_row * self.capture.map_or(0, |capture| capture.rows);
        self.words.extend(repeat_n(filler, padded.saturating_sub(self.words.len())));
        Table { offset: 4 * start as u64, entries: self.words.len() - start }
    }

    /// Each row's cosines and sines.
    pub fn turns(&self, rope: &Rope) -> Table {
        self.turns.iter().find(|(known, _)| *known == rope).expect("the graph has this rotation").1
    }

    /// Each row's scale for an adapter, unless the step does not run it.
    pub fn scales(&self, adapter: usize, rows: AdaptedRows) -> Option<Table> {
        self.scales.iter().find(|(known, _)| *known == (adapter, rows)).map(|(_, table)| *table)
    }

    /// Each row's factor for its scores.
    pub fn position_scales(&self, scale: PositionScale) -> Table {
        self.position_scales.iter().find(|it| it.0 == scale).expect("the graph has this scale").1
    }

    pub fn query_tiles(&self, group: usize) -> Table {
        self.query_tiles
            .iter()
            .find(|(known, _)| *known == group)
            .expect("the graph has this group")
            .1
    }
}
