//! Where the root key comes from. Either way, a new one needs no restart.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use ring::rand::SystemRandom;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::keys::{FEWEST_BYTES, RootKey, hex};
use crate::names::NamespacedName;

const ENTRY: &str = "key";
const REFRESH: Duration = Duration::from_mins(1);

pub enum RootKeySource {
    File(PathBuf),
    Secret(watch::Receiver<Vec<u8>>),
}

impl RootKeySource {
    pub fn file(path: PathBuf) -> Result<Self> {
        let source = Self::File(path);
        source.read().map(|_| source)
    }

    /// The operator makes the key, since a chart that is rendered with no cluster, as by Argo CD,
    /// would make another each time.
    pub async fn secret(
        client: &Client,
        NamespacedName { namespace, name }: NamespacedName,
    ) -> Result<Self> {
        let (api, place) = (
            Api::namespaced(client.clone(), &namespace),
            format!("--root-key-secret {namespace}/{name}"),
        );
        let random = ring::rand::generate::<[u8; FEWEST_BYTES]>(&SystemRandom::new());
        let fresh = hex(&random.map_err(|_| anyhow!("the system gives no random bytes"))?.expose());
        let first = read_or_fill(&api, &name, fresh.into()).await.context(place.clone())?;
        let (current, key) = watch::channel(first);
        tokio::spawn(async move {
            loop {
                sleep(REFRESH).await;
                let held = current.borrow().clone();
                match read_or_fill(&api, &name, held).await {
                    Ok(key) => _ = current.send_replace(key),
                    Err(error) => tracing::warn!("{place}: {error:#}; the key stays as it was"),
                }
            }
        });
        Ok(Self::Secret(key))
    }

    pub fn read(&self) -> Result<RootKey> {
        match self {
            Self::Secret(key) => RootKey::new(&key.borrow()),
            Self::File(path) => {
                let (bytes, path) = (std::fs::read(path), path.display());
                let bytes =
                    bytes.with_context(|| format!("--root-key-file: cannot read {path}"))?;
                RootKey::new(&bytes).with_context(|| format!("--root-key-file: {path}"))
            }
        }
    }
}

async fn read_or_fill(api: &Api<Secret>, name: &str, filling: Vec<u8>) -> Result<Vec<u8>> {
    loop {
        let secret = api.get(name).await?;
        if let Some(ByteString(key)) = secret.data.as_ref().and_then(|data| data.get(ENTRY)) {
            return RootKey::new(key).map(|_| key.clone());
        }
        // Of two replicas that race, one meets a conflict, and reads the other's key.
        let metadata = json!({"resourceVersion": secret.resource_version()});
        let patch = json!({"metadata": metadata, "data": {ENTRY: ByteString(filling.clone())}});
        match api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            written => return Ok(written.map(|_| filling)?),
        }
    }
}
