//! What a picture becomes in a prompt.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use penstock_picture::Size;

use super::sizing::Plan;
use crate::error::excerpt;
use crate::tokenizer::{TokenId, Tokenizer};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// All of them, with the marks around and between the tiles. A tile's rows have a placeholder.
    pub tokens: Vec<u32>,
    pub tiles: Vec<Tile>,
    /// The most memory that [`Vision::patches`] takes beside its input, its result included.
    pub patches_cost: usize,
}

/// The embeddings of one run of the tower.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tile {
    /// Among the layout's tokens.
    pub rows: Range<usize>,
    /// Present if the decoder rotates by rows and columns. For a tile that starts at position `p`,
    /// row `r` then has the place `[p, p + r / width, p + r % width]`, and the token after the tile
    /// has the position `p + max(width, height)`.
    pub grid: Option<Size>,
}

/// The text that a family's processor puts around a picture.
#[derive(Debug)]
pub(super) struct Marks {
    /// What the chat template writes.
    pub spelling: String,
    /// What stands for the whole picture, with its placeholder once.
    text: String,
    pub placeholder: TokenId,
    tokenizer: Arc<Tokenizer>,
}

impl Marks {
    /// `marks` are the tokens that start a picture, stand for its rows, and end it. `label` follows
    /// the first, and need not be a token.
    pub fn new(
        tokenizer: &Arc<Tokenizer>,
        marks @ [start, placeholder, end]: [&str; 3],
        label: &str,
    ) -> Result<Self, String> {
        let id = |mark: &str| match tokenizer.encode(mark, false, true)[..] {
            [id] if tokenizer.token_bytes(id) == mark.as_bytes() => Ok(id),
            _ => Err(format!("needs the token {}, which the model lacks", excerpt(mark))),
        };
        marks.into_iter().try_for_each(|mark| id(mark).map(drop))?;
        if placeholder == start || placeholder == end {
            return Err(format!("has the token {} for two marks", excerpt(placeholder)));
        }
        Ok(Self {
            spelling: placeholder.into(),
            text: [start, label, placeholder, end].concat(),
            placeholder: id(placeholder)?,
            tokenizer: tokenizer.clone(),
        })
    }

    /// For a template that writes the marks too.
    pub fn spelled_whole(self) -> Self {
        Self { spelling: self.text.clone(), ..self }
    }

    /// `grid` counts the embeddings of each tile.
    pub fn layout(&self, plan: &Plan, grid: Size, rotates: bool, patches_cost: usize) -> Layout {
        let (mut tokens, mut tiles) = (Vec::new(), Vec::new());
        for token in self.tokenizer.encode(&format!("{}{}", plan.labels, self.text), false, true) {
            if token == self.placeholder {
                let rows = tokens.len()..tokens.len() + grid.area();
                tokens.extend(repeat_n(token, rows.len()));
                tiles.push(Tile { rows, grid: rotates.then_some(grid) });
            } else {
                tokens.push(token);
            }
        }
        Layout { tokens, tiles, patches_cost }
    }
}
