//! etcd, the API server, the controller manager and the scheduler, as plain processes.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures::future::select_all;
use kube::Client;
use kube::core::request::Request;
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::addresses::AddressBlock;
use crate::credentials::{Credentials, Identity};
use crate::ledger::pid_of;
use crate::state::StateFolder;
use crate::text::tail;

const API_SERVER: &str = "kube-apiserver";
const SIGKILL: i32 = rustix::process::Signal::KILL.as_raw();
/// The API server refuses loopback addresses in endpoints, so their controllers could only fail.
const CONTROLLERS: &str =
    "*,-endpoints-controller,-endpointslice-controller,-endpointslice-mirroring-controller";

/// Who and where the members of one cluster are.
pub struct Site {
    pub state: StateFolder,
    pub addresses: AddressBlock,
    pub credentials: Credentials,
    /// Serves and dials for etcd, the API server and the node, and signs service account tokens.
    pub host_identity: Identity,
    api_server: SocketAddr,
    etcd: SocketAddr,
    etcd_peer: SocketAddr,
}

impl Site {
    pub fn create(state: StateFolder) -> Result<Self> {
        let addresses = AddressBlock::claim()?;
        let [api_server, etcd, etcd_peer] = addresses.free_ports()?;
        let credentials = Credentials::create(state.join("credentials"))?;
        let host_identity = credentials.issue("host", None, addresses.host())?;
        let site =
            Self { state, addresses, credentials, host_identity, api_server, etcd, etcd_peer };
        let admin =
            site.credentials.issue("admin", Some("system:masters"), site.addresses.host())?;
        site.write_kubeconfig(&site.state.kubeconfig(), "default", &admin.as_user())?;
        Ok(site)
    }

    pub fn write_kubeconfig(&self, path: &Path, namespace: &str, user: &Value) -> Result<()> {
        self.credentials.write_kubeconfig(path, self.api_server, namespace, user)
    }

    fn etcd_flags(&self) -> Vec<String> {
        let (client, peer) = (self.etcd, self.etcd_peer);
        let mut flags = vec![
            path_flag("data-dir", &self.state.join("etcd")),
            format!("--listen-client-urls=https://{client}"),
            format!("--advertise-client-urls=https://{client}"),
            format!("--listen-peer-urls=https://{peer}"),
            format!("--initial-advertise-peer-urls=https://{peer}"),
            format!("--initial-cluster=default=https://{peer}"),
            "--logger=zap".into(),
            // A cluster is never restarted, so nothing needs to reach the disk.
            "--unsafe-no-fsync".into(),
        ];
        // Whoever can write to etcd can run a pod, so the machine's other users are kept out.
        for side in ["", "peer-"] {
            flags.extend([
                path_flag(&format!("{side}cert-file"), &self.host_identity.certificate),
                path_flag(&format!("{side}key-file"), &self.host_identity.key),
                path_flag(&format!("{side}trusted-ca-file"), &self.credentials.authority_file()),
                format!("--{side}client-cert-auth"),
            ]);
        }
        flags
    }

    fn api_server_flags(&self) -> Vec<String> {
        let Identity { certificate, key } = &self.host_identity;
        let authority = &self.credentials.authority_file();
        vec![
            format!("--bind-address={}", self.api_server.ip()),
            format!("--advertise-address={}", self.api_server.ip()),
            format!("--secure-port={}", self.api_server.port()),
            format!("--service-cluster-ip-range={}", self.addresses.service_range()),
            "--endpoint-reconciler-type=none".into(),
            "--authorization-mode=RBAC".into(),
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
            // With it, a test can stand in for a load balancer's webhook.
            "--feature-gates=MutatingAdmissionPolicy=true".into(),
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true".into(),
            path_flag("tls-cert-file", certificate),
            path_flag("tls-private-key-file", key),
            path_flag("client-ca-file", authority),
            format!("--etcd-servers=https://{}", self.etcd),
            path_flag("etcd-cafile", authority),
            path_flag("etcd-certfile", certificate),
            path_flag("etcd-keyfile", key),
            format!("--service-account-issuer=https://{}", self.api_server),
            path_flag("service-account-key-file", certificate),
            path_flag("service-account-signing-key-file", key),
            // The default is to dial a node by its host name, which would leave loopback.
            "--kubelet-preferred-address-types=InternalIP".into(),
            path_flag("kubelet-certificate-authority", authority),
            path_flag("kubelet-client-certificate", certificate),
            path_flag("kubelet-client-key", key),
        ]
    }

    fn controller_manager_flags(&self) -> Result<Vec<String>> {
        let mut flags = self.client_flags("kube-controller-manager")?;
        flags.extend([
            format!("--controllers={CONTROLLERS}"),
            "--use-service-account-credentials".into(),
            "--horizontal-pod-autoscaler-sync-period=2s".into(),
            "--kube-api-qps=200".into(),
            "--kube-api-burst=400".into(),
            path_flag("root-ca-file", &self.credentials.authority_file()),
            path_flag("flex-volume-plugin-dir", &self.state.join("volume-plugins")),
        ]);
        Ok(flags)
    }

    /// Flags for a component that listens nowhere, and has only the rights that RBAC gives it.
    fn client_flags(&self, program: &str) -> Result<Vec<String>> {
        let user = format!("system:{program}");
        let identity = self.credentials.issue(&user, None, self.addresses.host())?;
        let kubeconfig = self.state.join(format!("credentials/{program}.kubeconfig"));
        self.write_kubeconfig(&kubeconfig, "kube-system", &identity.as_user())?;
        Ok(vec![
            path_flag("kubeconfig", &kubeconfig),
            "--secure-port=0".into(),
            "--leader-elect=false".into(),
        ])
    }
}

fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

pub struct ControlPlane<'a> {
    site: &'a Site,
    tools: PathBuf,
    running: Vec<(&'static str, Child)>,
}

impl<'a> ControlPlane<'a> {
    /// Returns once the API server is ready and the other components have been started.
    pub async fn start(site: &'a Site, tools: PathBuf, client: &Client) -> Result<Self> {
        let mut this = Self { site, tools, running: Vec::new() };
        this.spawn("etcd", site.etcd_flags())?;
        this.spawn(API_SERVER, site.api_server_flags())?;
        tokio::select! {
            error = this.failure() => return Err(error),
            () = api_server_ready(client) => {}
        }
        this.spawn("kube-controller-manager", site.controller_manager_flags()?)?;
        this.spawn("kube-scheduler", site.client_flags("kube-scheduler")?)?;
        Ok(this)
    }

    /// Waits until a component ends, which none should, and says why it did. An API server that
    /// is killed is started again, so that a test can cause an outage.
    pub async fn failure(&mut self) -> Error {
        let (program, status) = loop {
            let exits = self.running.iter_mut().map(|(_, child)| Box::pin(child.wait()));
            let (status, index, _) = select_all(exits).await;
            let (program, _) = self.running.remove(index);
            let was_killed = status.as_ref().is_ok_and(|it| it.signal() == Some(SIGKILL));
            if program != API_SERVER || !was_killed {
                break (program, status);
            }
            if let Err(error) = self.spawn(API_SERVER, self.site.api_server_flags()) {
                return error;
            }
        };
        let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = self.site.state.log(program);
        anyhow!("{program} ended ({how}). {} ends:\n{}", log.display(), tail(&log, 10))
    }

    fn spawn(&mut self, program: &'static str, flags: Vec<String>) -> Result<()> {
        let log = File::create(self.site.state.log(program))?;
        let child = Command::new(self.tools.join(program))
            .args(flags)
            // No proxy, and no ETCD_* setting meant for another etcd.
            .env_clear()
            // A test's cluster has memory to spare, and shares its few cores.
            .env("GOGC", "300")
            .current_dir(self.site.state.path())
            .stdin(self.site.addresses.share()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .with_context(|| format!("could not start {program} from {}", self.tools.display()))?;
        self.site.state.ledger().record(program, pid_of(&child))?;
        self.running.push((program, child));
        Ok(())
    }
}

async fn api_server_ready(client: &Client) {
    loop {
        let request = Request::new("").get("readyz", &kube::api::GetParams::default());
        if client.request_text(request.expect("a fixed path is valid")).await.is_ok() {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
