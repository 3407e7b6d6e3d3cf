//! The tables of a step that only recurrent operations read, as `kernels/states.cu` takes them.

use std::iter::repeat_n;

use penstock_backend::Chunk;

/// The size of the kernels' `Run`. One of zeros does nothing.
pub const RUN_WORDS: usize = 5;
/// The most words in both tables, for each row.
pub const WORDS_EACH_ROW: usize = 1 + RUN_WORDS;
pub const SAVE_WORDS: usize = 2;
const NO_STATE: u32 = -1_i32 as u32;

#[derive(Default)]
pub struct Runs {
    pub runs: Vec<u32>,
    /// The index of each row's run.
    pub of_rows: Vec<u32>,
}

impl Runs {
    /// Each row of padding, up to `rows`, is a run that reads and saves no state. The saves go on
    /// the end of `tail`.
    pub fn new(chunks: &[&Chunk], rows: usize, tail: &mut Vec<u32>) -> Self {
        let mut all = Self::default();
        for Chunk { rows, state, saves, .. } in chunks {
            all.push(
                rows.len(),
                [state.unwrap_or(NO_STATE), tail.len() as u32, saves.len() as u32],
            );
            tail.extend(saves.iter().flat_map(|save| [save.rows as u32, save.to]));
        }
        while all.of_rows.len() < rows {
            all.push(1, [NO_STATE, 0, 0]);
        }
        all
    }

    fn push(&mut self, rows: usize, state_and_saves: [u32; 3]) {
        let (index, first_row) = (self.runs.len() / RUN_WORDS, self.of_rows.len());
        self.runs.extend([first_row as u32, rows as u32].into_iter().chain(state_and_saves));
        self.of_rows.extend(repeat_n(index as u32, rows));
    }
}
