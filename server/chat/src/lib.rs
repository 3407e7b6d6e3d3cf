//! Tool calls and reasoning, on top of any chat template. No engine and no I/O.
//!
//! A [`ChatFormat`] is what a template was found to do. It turns a request into a [`Turn`]: a
//! prompt, the sampler fields that hold the model to the call syntax, and a [`Parser`] that splits
//! the output into [`Piece`]s.

mod arguments;
mod families;
mod fit;
mod format;
mod grammar;
mod history;
mod order;
mod outline;
mod parameters;
mod parser;
mod pattern;
mod pictures;
mod preamble;
mod probe;
mod prompt;
mod recognition;
mod rules;
mod schema;
mod spelling;
mod syntax;
mod thoughts;
mod transcript;
mod turn;
mod verbatim;

pub use format::ChatFormat;
pub use parser::{Parser, Piece};
pub use pictures::PictureSpan;
pub use transcript::{Block, BlockKind, Change, Transcript};
pub use turn::{ChatDefaults, Turn, TurnError};

/// `length` random letters and digits.
pub fn random_id(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}
