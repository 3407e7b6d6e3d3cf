//! How a decoder treats the rows that a tower gives it.

use penstock_backend::PictureSight;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TowerKind {
    Gemma4,
    Gemma4Unified,
    Idefics3,
    Qwen3_5,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PictureRows {
    LikeText,
    /// Interleaved M-RoPE: of each three pairs, the second turns by a picture's row and the third by
    /// its column, until so many have.
    OnGrid {
        row_pairs: usize,
        column_pairs: usize,
    },
    /// The rows of a picture all see each other, whatever the window.
    Whole,
    /// They see the later ones too, but only in the layers that have a window.
    AheadInWindows,
}

impl PictureRows {
    pub(super) fn sight(self, has_window: bool) -> PictureSight {
        match self {
            Self::Whole => PictureSight::Whole,
            Self::AheadInWindows if has_window => PictureSight::Ahead,
            _ => PictureSight::Causal,
        }
    }

    /// Those of a rotation with so many pairs.
    pub(super) fn axes(self, pairs: usize) -> Vec<u8> {
        let Self::OnGrid { row_pairs, column_pairs } = self else { return Vec::new() };
        let axis = |pair: usize| match pair % 3 {
            1 if pair / 3 < row_pairs => 1,
            2 if pair / 3 < column_pairs => 2,
            _ => 0,
        };
        (0..pairs).map(axis).collect()
    }
}
