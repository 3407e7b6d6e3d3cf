//! Tests that need a cluster. They share one, and each has a namespace of its own.

mod autoscaling;
mod clients;
mod comparison;
mod day_two;
mod demo;
mod faults;
mod harness;
mod lifecycle;
mod node;
mod operations;
mod pictures;
mod platform;
mod plugin;
mod policy_latency;
mod recovery;
mod rollout;
mod scarcity;
mod service;
mod soak;
mod sources;
mod specs;
mod tenants;
