//! What the server, the gateway and the operator share as processes: the log, listening for
//! connections, and shutdown. It is tested through their binaries.

mod accept;
pub mod log;
mod shutdown;

pub use accept::{Draining, bind_tcp, poll_tcp, serve};
pub use shutdown::{Running, Signals, Stop};
