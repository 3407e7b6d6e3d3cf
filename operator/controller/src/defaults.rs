//! What the operator's command line says of the pods that it makes.

use penstock_api::InferenceServiceSpec;

/// The operator's own settings. They reach new pod settings only.
#[derive(Clone, Debug)]
pub struct Defaults {
    pub image: String,
    pub cuda_image: Option<String>,
    pub listen: Listen,
    /// For gateways. A server's is among its flags.
    pub log_format: penstock_process::log::Format,
    /// Whether the cluster gives each pod an `fsGroup`, and refuses any other, as OpenShift does.
    #[expect(clippy::doc_markdown, reason = "it is a product's name")]
    pub assigns_fs_group: bool,
}

impl Defaults {
    /// The image of a server and its Jobs, before it is pinned.
    pub fn image_for<'a>(&'a self, spec: &'a InferenceServiceSpec) -> &'a String {
        let for_gpus = spec.gpus().and(self.cuda_image.as_ref());
        spec.pod.image.as_ref().or(for_gpus).unwrap_or(&self.image)
    }
}

/// Where a server listens. These are words and not addresses, because the local cluster turns a
/// wildcard among the operator's arguments into the address of the operator's own pod.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Listen {
    /// On every IPv4 address
    #[default]
    AllIpv4,
    /// On every IPv6 address
    AllIpv6,
    /// On the pod's own IP alone, which `kubectl port-forward` cannot reach
    PodIp,
}

impl Listen {
    pub fn host(self) -> &'static str {
        match self {
            Self::AllIpv4 => "0.0.0.0",
            Self::AllIpv6 => "::",
            Self::PodIp => "$(POD_IP)",
        }
    }
}
