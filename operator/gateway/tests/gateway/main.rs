//! The real gateway before real servers, and before mocks where a server must misbehave.

mod access;
mod bodies;
mod browsers;
mod canary;
mod clients;
mod discovery;
mod errors;
mod faults;
mod framing;
mod gate;
mod handoff;
mod holding;
mod memory;
mod pictures;
mod requests;
mod resume;
mod routing;
mod sharing;
mod startup;
mod stored;
mod support;
