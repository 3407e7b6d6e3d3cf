//! The CPU's own promise: the twin's bits, on every instruction set. What every device must do is
//! in `suite/`.

mod demands;
mod determinism;
mod encoder;
mod encoder_twin;
mod fixtures;
mod hybrid;
mod operands;
mod samples;
mod sequences;
mod tower_fixtures;
mod towers;
mod twin;
mod types;
mod views;
