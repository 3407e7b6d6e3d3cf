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
}

impl Defaults {
    /// The image of a server and its gate, if the spec names none.
    pub fn image_for(&self, spec: &InferenceServiceSpec) -> &String {
        spec.gpus().and(self.cuda_image.as_ref()).unwrap_or(&self.image)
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
