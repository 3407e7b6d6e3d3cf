//! The tables of a step that only an encoder reads. Each chunk is a whole text, or a pair of texts.

use penstock_backend::Chunk;

/// The rows and the size of a `TextTile` in `kernels/encoder.cu`.
pub const ENCODER_QUERIES: usize = 32;
pub const TILE_WORDS: usize = 3;
/// The most words in both tables, for each row.
pub const WORDS_EACH_ROW: usize = 1 + TILE_WORDS;

/// For each row, 1 if it is in the second text of a pair.
pub fn texts<'a>(chunks: &'a [&Chunk]) -> impl Iterator<Item = u32> + 'a {
    chunks.iter().flat_map(|chunk| {
        let second = chunk.second_text.unwrap_or(usize::MAX);
        (0..chunk.rows.len()).map(move |position| u32::from(position >= second))
    })
}

pub fn tiles<'a>(chunks: &'a [&Chunk]) -> impl Iterator<Item = u32> + 'a {
    let mut end = 0;
    chunks.iter().flat_map(move |chunk| {
        let (row, length) = (end, chunk.rows.len() as u32);
        end += length;
        tiles_of(row, length)
    })
}

/// Those of one sequence that starts at `row`.
pub fn tiles_of(row: u32, length: u32) -> impl Iterator<Item = u32> {
    (0..length).step_by(ENCODER_QUERIES).flat_map(move |first| [row, length, first])
}
