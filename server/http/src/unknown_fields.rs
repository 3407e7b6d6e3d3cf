//! Counts the request fields that are let through unread.

use penstock_wire::routes::{Operation, ROUTES};
use penstock_wire::{DeclaredFields, Fields, body_schema, schemas};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts};

/// How much of one request's names is logged.
const LOGGED_NAMES: usize = 8;
const LOGGED_NAME_BYTES: usize = 64;

/// A field's name is a caller's own text, so it is never a label. Only the log has it.
pub struct UnknownFields {
    declared: DeclaredFields,
    counts: IntCounterVec,
}

impl UnknownFields {
    pub fn new() -> prometheus::Result<Self> {
        let help = "Top-level request fields that the route does not know, and ignored.";
        let options = Opts::new("penstock_unknown_fields_total", help);
        let counts = IntCounterVec::new(options, &["route"])?;
        for route in ROUTES.iter().filter(|route| body_schema(route.operation).is_some()) {
            counts.with_label_values(&route.paths[..1]).reset();
        }
        Ok(Self { declared: DeclaredFields::new(&schemas()), counts })
    }

    pub fn observe(&self, operation: Operation, fields: &Fields) {
        let route = ROUTES.iter().find(|route| route.operation == operation);
        let Some((route, schema)) = route.zip(body_schema(operation)) else { return };
        let (path, count) = (route.paths[0], self.counts.with_label_values(&route.paths[..1]));
        for (index, name) in self.declared.unknown(schema, fields).enumerate() {
            count.inc();
            if index < LOGGED_NAMES {
                let name = &name[..name.floor_char_boundary(LOGGED_NAME_BYTES)];
                tracing::debug!("{path} ignored the unknown field {name:?}");
            }
        }
    }

    pub fn collect(&self) -> Vec<MetricFamily> {
        self.counts.collect()
    }
}
