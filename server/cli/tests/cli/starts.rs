//! Ordinary ways to start a server, and what a model's files then make it do.

mod folders;
mod options;
