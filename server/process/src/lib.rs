//! What the server, the gateway and the operator share as processes: the log, connections and their
//! limits, and shutdown.

mod buffer;
mod connection;
mod exchange;
mod fair;
mod head;
mod listener;
pub mod log;
mod origins;
mod port;
mod shutdown;
mod table;
mod timeouts;

pub use buffer::Buffer;
pub use connection::Handshake;
pub use fair::{FairPermit, FairSemaphore};
pub use listener::{Listener, Socket};
pub use origins::{ForeignOrigin, Origins};
pub use port::{Port, connection_limit};
pub use shutdown::{Running, Signals, Stop};
pub use table::{Claim, ClaimError};
pub use timeouts::Timeouts;
