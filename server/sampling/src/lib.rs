//! Turns logits into tokens, and tokens into released text. No tensors and no I/O.
//!
//! A request's settings are compiled once, as [`CompiledSettings`]. A [`Sampler`] serves one of its
//! answers. It owns its history and records each token that it draws, so no loop can sample against
//! a stale one.

mod bans;
mod block;
mod breakers;
mod candidate;
mod candidates;
mod chain;
mod channels;
mod compiled;
mod device;
mod dry;
mod error;
mod filters;
mod frame;
mod grammar;
mod infill;
mod json_size;
mod markup;
mod math;
mod penalties;
mod pieces;
mod probabilities;
mod random;
mod reasoning;
mod sampler;
mod scan;
mod selector;
mod stop;
mod stop_strings;
mod vocabulary;

pub use compiled::CompiledSettings;
pub use device::DeviceDraw;
pub use error::SamplingError;
pub use frame::SamplerFrame;
pub use grammar::check_grammar;
pub use pieces::Pieces;
pub use probabilities::{Probabilities, ProbabilityScale, Score};
pub use sampler::{Sample, Sampler};
pub use stop::{Piece, Release, StopMatcher};
pub use vocabulary::{Vocabulary, VocabularyData};
