//! One request's view of the server.

use std::ops::Deref;
use std::sync::Arc;

use crate::access::Caller;
use crate::relay::Relay;
use crate::service::Service;

/// Admission makes it, and routes take it from the request's extensions.
#[derive(Clone)]
pub struct Context {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub relay: Relay,
}

impl Deref for Context {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
