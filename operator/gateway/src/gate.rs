//! The gate's way to the pod that it judges.
//!
//! Its requests take the same code as any caller's, in a second gateway with that one server. So they
//! wake nothing, and are in no quota, canary or metric.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::HeaderMap;
use penstock_policy::{KeyId, presented_key};
use penstock_traffic::{Assignment, Destination, GateRoute};

use crate::access::KeyFiles;
use crate::caller::{Caller, Identity};
use crate::error::Refusal;
use crate::gateway::{Gateway, Settings};
use crate::sync::lock;
use crate::upstream::Upstream;

pub struct Gate {
    pub gateway: Arc<Gateway>,
    route: Mutex<GateRoute>,
}

impl Gate {
    pub fn start(settings: Settings) -> Arc<Self> {
        let key_files = KeyFiles { gateway: settings.key_files.gateway, ..KeyFiles::default() };
        let gateway = Gateway::start(Settings { key_files, ..settings });
        Arc::new(Self { gateway, route: Mutex::default() })
    }

    /// Assigns both this and `others`, or neither.
    pub fn assign_with(&self, others: &Gateway, assignment: &Assignment) -> Result<()> {
        let route = assignment.gate.clone().unwrap_or_default();
        let target = route.target.clone().map(|url| Destination { url, ..Destination::default() });
        target.as_ref().map(Upstream::new).transpose()?;
        let mut current = lock(&self.route);
        others.assign(assignment)?;
        let upstreams = target.into_iter().collect();
        self.gateway.assign(&Assignment { upstreams, ..Assignment::default() })?;
        *current = route;
        Ok(())
    }

    pub fn target(&self) -> Option<String> {
        lock(&self.route).target.clone()
    }

    /// Nothing for any other caller. The gate never gets a serving pod, which it would take for the
    /// candidate.
    pub fn admit(&self, headers: &HeaderMap) -> Option<Result<Caller, Refusal>> {
        let key = KeyId::of(presented_key(headers));
        let route = lock(&self.route);
        (route.key_id == key.to_string()).then(|| match route.target {
            Some(_) => Ok(self.gateway.callers.get(Identity::Key(key))),
            None => Err(Refusal::Busy("The gateway has no pod for the gate to judge".into())),
        })
    }
}
