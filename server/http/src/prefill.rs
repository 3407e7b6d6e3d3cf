//! Leaves out of an answer the start that its client wrote.

use std::collections::VecDeque;

use penstock_chat::{BlockKind, Parser, Piece, Transcript};

/// What a parser has yet to give of the prefill: each block, and how many of its bytes.
///
/// A parser holds back an end that may be markup, such as a space, until the model has written more.
#[derive(Default)]
pub struct Prefill(VecDeque<(BlockKind, usize)>);

impl Prefill {
    /// `parser` has been given none of the model's text.
    pub fn of(parser: &Parser) -> Self {
        let alone: Transcript = parser.clone().finish("").into_iter().collect();
        Self(alone.blocks.into_iter().map(|block| (block.kind, block.text.len())).collect())
    }

    /// What is left of the parser's next piece. A call is of no use in part, so it stays whole.
    pub fn strip(&mut self, mut piece: Piece) -> Option<Piece> {
        let (kind, text) = match &mut piece {
            Piece::Reasoning(text) => (BlockKind::Reasoning, text),
            Piece::Content(text) => (BlockKind::Content, text),
            Piece::Call { .. } => {
                self.skip_to(|kind| matches!(kind, BlockKind::Call { .. }));
                self.0.pop_front();
                return Some(piece);
            }
            Piece::Arguments(_) => return Some(piece),
        };
        if let Some((_, left)) = self.skip_to(|other| *other == kind) {
            let hidden = text.floor_char_boundary(*left);
            text.drain(..hidden);
            *left = if text.is_empty() { *left - hidden } else { 0 };
        }
        (!text.is_empty()).then_some(piece)
    }

    /// What is skipped has been given already, or proved to be markup.
    fn skip_to(&mut self, is_it: impl Fn(&BlockKind) -> bool) -> Option<&mut (BlockKind, usize)> {
        while self.0.pop_front_if(|(kind, _)| !is_it(kind)).is_some() {}
        self.0.front_mut()
    }
}
