//! The tests under `gpu::` need a driver, so they are ignored. `make test-gpu` runs them on NVIDIA's,
//! and the tests in `stand_in.rs` run them in a new process that finds the stand-in.

mod compiler;
mod gpu;
mod instructions;
mod large;
mod machine_code;
mod patterns;
mod precompile;
mod probe;
mod released;
mod stand_in;
mod support;
mod sweep;
mod tiling;
mod towers;
mod traffic;
mod transfers;
mod trial;
mod turns;
mod twins;
