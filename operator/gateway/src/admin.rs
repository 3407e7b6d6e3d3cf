//! The port that the operator and Prometheus reach.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use penstock_traffic::{Assignment, STATUS_WAIT};
use penstock_wire::MAX_BODY_BYTES;
use penstock_wire::status::PodStatus;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

use crate::error::Refusal;
use crate::gate::Gate;
use crate::gateway::Gateway;
use crate::public::health;

#[derive(Clone)]
pub struct Admin {
    pub gateway: Arc<Gateway>,
    pub gate: Arc<Gate>,
    pub host: String,
    pub state_file: Option<PathBuf>,
}

pub async fn answer(State(admin): State<Admin>, request: Request) -> Response {
    match (request.method(), request.uri().path()) {
        (&Method::GET, "/health") => health(&admin.gateway),
        (&Method::GET, "/metrics") => admin.metrics(request).await,
        _ => admin.command(request).await.into_response(),
    }
}

impl Admin {
    async fn metrics(self, request: Request) -> Response {
        let gateway = self.gateway.clone();
        let access =
            spawn_blocking(move || self.gateway.settings.key_files.metrics_access(&self.host));
        let access = access.await;
        gateway.metrics.page(access.is_ok_and(|it| it.admits(request.uri(), request.headers())))
    }

    async fn command(self, request: Request) -> Result<Response, Refusal> {
        let (gateway, gate) = (self.gateway.clone(), self.gate.clone());
        gateway.access().admit_admin(request.headers())?;
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/admin/status") => {
                if request.uri().query() == Some("wait") {
                    let _ = timeout(STATUS_WAIT, gateway.demand.wait_for_a_request()).await;
                }
            }
            (&Method::PUT, "/admin/assignment") => {
                let body = to_bytes(request.into_body(), MAX_BODY_BYTES).await;
                let body = body.map_err(|cause| Refusal::broken_body(&cause))?;
                let assigned = spawn_blocking(move || self.assign_and_store(&body)).await;
                let assigned = assigned.map_err(Into::into).flatten();
                assigned.map_err(|cause| Refusal::Invalid(format!("{cause:#}")))?;
            }
            _ => return Err(Refusal::NotFound),
        }
        let status =
            spawn_blocking(move || PodStatus { gate_target: gate.target(), ..gateway.status() });
        Ok(Json(status.await.map_err(|cause| Refusal::Busy(cause.to_string()))?).into_response())
    }

    fn assign_and_store(&self, json: &[u8]) -> Result<()> {
        self.assign(json)?;
        if let Some(path) = &self.state_file
            && let Err(cause) = store(path, json)
        {
            warn!("cannot write --state-file {}: {cause}", path.display());
        }
        Ok(())
    }

    /// Takes up the assignment that an earlier process stored, or else the initial one.
    pub fn restore(&self, initial: Option<&Path>) -> Result<()> {
        if let Some(path) = &self.state_file
            && self.assign_from(path).with_context(|| format!("--state-file {}", path.display()))?
        {
            return Ok(());
        }
        // Failing here would fail every restart, where the operator puts it right.
        if let Some(Err(cause)) = initial.map(|path| self.assign_from(path)) {
            warn!("--initial-assignment: {cause:#}");
        }
        Ok(())
    }

    /// Says whether there is such a file.
    fn assign_from(&self, path: &Path) -> Result<bool> {
        match std::fs::read(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            read => self.assign(&read?).map(|()| true),
        }
    }

    fn assign(&self, json: &[u8]) -> Result<()> {
        let assignment: Assignment = serde_json::from_slice(json).context("not an assignment")?;
        self.gate.assign_with(&self.gateway, &assignment)
    }
}

fn store(path: &Path, json: &[u8]) -> std::io::Result<()> {
    let folder = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(folder.parent().unwrap_or(&folder))?;
    file.write_all(json)?;
    file.persist(path)?;
    Ok(())
}
