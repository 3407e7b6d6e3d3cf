//! The engine on tiny models, through its public handle.

mod adapters;
mod determinism;
mod embeddings;
mod kinds;
mod lifecycle;
mod pictures;
mod scores;
mod slow_draws;
mod support;
mod transfers;
mod watched;
