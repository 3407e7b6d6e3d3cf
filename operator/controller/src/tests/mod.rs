//! The planner against a simulated cluster. Tests that need an API server are in `e2e/`.

mod children;
mod cluster;
mod comparison;
mod deadline;
mod faults;
mod files;
mod gate;
mod gateways;
mod gpus;
mod models;
mod policies;
mod promises;
mod property;
mod replace;
mod revisions;
mod rollout;
mod sim;
mod steering;
mod stored;
mod traffic;
