//! One request's view of the server.

use std::ops::Deref;
use std::sync::Arc;

use penstock_engine::Pooling;
use penstock_wire::Bounds;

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

impl Context {
    pub fn bounds(&self) -> Bounds<'_> {
        Bounds {
            embedding_width: self.embedding_width(),
            prefills: self.config.chat.prefill_assistant,
            time: self.relay.created(),
            takes_pictures: self.vision.is_some(),
            media_marker: &self.config.media.marker,
        }
    }

    /// How many numbers an embedding has.
    pub fn embedding_width(&self) -> usize {
        let is_pooled = self.config.embeddings.is_some_and(|it| it.pooling != Pooling::None);
        let projected = self.model.retrieval.projected_width().filter(|_| is_pooled);
        projected.unwrap_or(self.model.embedding_width)
    }

    /// The type of the model's weights, as llama-server words it.
    pub fn file_type(&self) -> String {
        let name = format!("{:?}", self.model.weight_type);
        if name == "F32" { "all F32".into() } else { name }
    }

    /// The model's name, as this caller is told it.
    pub fn name(&self) -> &str {
        if self.caller.sees_paths() { self.full_name() } else { self.short_name() }
    }
}

impl Deref for Context {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
