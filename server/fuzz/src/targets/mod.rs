pub mod flags;
pub mod frames;
pub mod gguf;
pub mod policy;
pub mod requests;
pub mod slots;
pub mod stops;
pub mod tool_calls;
