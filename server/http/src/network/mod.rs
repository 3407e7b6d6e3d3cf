//! How requests reach the routes: the port's settings, TLS, CORS and the path prefix.

mod config;
mod cors;
mod error;
mod prefix;
mod tls;

pub use config::NetworkConfig;
pub use cors::Cors;
pub use error::NetworkError;
pub use prefix::PathPrefix;
pub use tls::Tls;
