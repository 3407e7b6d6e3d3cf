//! The flags for administration, pushed policies and tenants' keys.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use penstock_http::{AccessConfig, Advertisement, PolicySource};
use penstock_policy::Policy;

use super::Options;
use super::flag::{Flag, parsed, whole};

#[derive(Default)]
pub struct AccessOptions {
    admin_port: Option<u16>,
    admin_key_file: Option<PathBuf>,
    metrics_key_file: Option<PathBuf>,
    gate_key_file: Option<PathBuf>,
    gateway_key_file: Option<PathBuf>,
    pub api_keys_dir: Option<PathBuf>,
    policy_state: Option<PathBuf>,
    promoted_policy: Option<PathBuf>,
    advertised_ip: Option<IpAddr>,
    revision: Option<String>,
}

#[rustfmt::skip]
pub const ACCESS: &[Flag] = &[
    Flag::value(&["--api-keys-dir"], "DIR",
        "The tenants' keys, in place of the policy's apiKeysDir: a file for each, one key a line.",
        |o, text| set_path(&mut o.access.api_keys_dir, text)),
    Flag::value(&["--admin-port"], "PORT",
        "A second port, for /metrics with each tenant's series, and for /admin; 0 picks a free one.",
        |o, text| {
            o.access.admin_port = Some(whole(text, 0, u16::MAX.into())? as u16);
            Ok(())
        }),
    Flag::value(&["--admin-key-file"], "FILE",
        "Keys for /admin, one a line. It is read again as it changes.",
        |o, text| set_path(&mut o.access.admin_key_file, text)),
    Flag::value(&["--metrics-key-file"], "FILE",
        "Keys that may read the tenants' series on the admin port, as the admin's may.",
        |o, text| set_path(&mut o.access.metrics_key_file, text)),
    Flag::value(&["--gate-key-file"], "FILE",
        "Keys that may act as any tenant of any held policy. It is read again as it changes.",
        |o, text| set_path(&mut o.access.gate_key_file, text)),
    Flag::value(&["--gateway-key-file"], "FILE",
        "Keys of gateways, for quotas across servers and for hand-offs. It is read again as it changes.",
        |o, text| set_path(&mut o.access.gateway_key_file, text)),
    Flag::value(&["--policy-state"], "FILE",
        "Take policies through the admin port, in place of --policy, and keep them in this file.",
        |o, text| set_path(&mut o.access.policy_state, text)),
    Flag::value(&["--promoted-policy"], "FILE",
        "With --policy-state, a file that holds the active policy whether or not it is pushed.",
        |o, text| set_path(&mut o.access.promoted_policy, text)),
    Flag::value(&["--advertise-ip"], "IP",
        "The pod's own address. Gateways learn it on the admin port, and an endpoint picker may read load gauges there.",
        |o, text| parsed(&mut o.access.advertised_ip, text)),
    Flag::value(&["--revision"], "NAME",
        "With --advertise-ip, what gateways are told that it runs. Streams move only within one.",
        |o, text| parsed(&mut o.access.revision, text)),
];

fn set_path(place: &mut Option<PathBuf>, text: &str) -> Result<()> {
    ensure!(!text.is_empty(), "the path is empty");
    *place = Some(text.into());
    Ok(())
}

impl AccessOptions {
    /// `policy` is what `--policy` held.
    pub fn config(options: &Options, policy: &Policy) -> Result<AccessConfig> {
        let given = &options.access;
        let has_port = given.admin_port.is_some();
        for (flag, is_given, needed, is_met) in [
            ("--admin-key-file", given.admin_key_file.is_some(), "--admin-port", has_port),
            ("--metrics-key-file", given.metrics_key_file.is_some(), "--admin-port", has_port),
            (
                "--promoted-policy",
                given.promoted_policy.is_some(),
                "--policy-state",
                given.policy_state.is_some(),
            ),
            (
                "--revision",
                given.revision.is_some(),
                "--advertise-ip",
                given.advertised_ip.is_some(),
            ),
        ] {
            ensure!(!is_given || is_met, "{flag} needs {needed}");
        }
        ensure!(
            options.slot_limit.is_none() || options.slot_folder.is_some(),
            "--slot-save-limit needs --slot-save-path"
        );
        let prompts = &options.extras.prompt_log;
        ensure!(
            prompts.limit.is_none() || prompts.folder.is_some(),
            "--log-prompts-limit needs --log-prompts-dir"
        );
        let mut config = AccessConfig::default();
        if let Some(state) = &given.policy_state {
            ensure!(options.policy.is_none(), "--policy-state replaces --policy; give one of them");
            ensure!(
                given.admin_key_file.is_some(),
                "--policy-state needs --admin-port and --admin-key-file, or no policy can arrive"
            );
            let state = std::path::absolute(state)?;
            let has_folder = state.parent().is_some_and(std::path::Path::is_dir) && !state.is_dir();
            ensure!(has_folder, "--policy-state: {} is no file in a folder", state.display());
            config.policy = PolicySource::Pushed(state);
        } else if let Some(path) = &options.policy {
            config.policy = PolicySource::File(path.into(), policy.clone().into());
        } else {
            ensure!(given.api_keys_dir.is_none(), "--api-keys-dir needs a policy with tenants");
        }
        config.api_keys.clone_from(&options.api_keys);
        config.admin_port = given.admin_port;
        config.admin_key_file.clone_from(&given.admin_key_file);
        config.metrics_key_file.clone_from(&given.metrics_key_file);
        config.promoted_policy.clone_from(&given.promoted_policy);
        let (port, revision) =
            (options.network.config()?.port, given.revision.clone().unwrap_or_default());
        config.advertisement =
            given.advertised_ip.map(|ip| Advertisement { address: (ip, port).into(), revision });
        config.gate_key_file.clone_from(&given.gate_key_file);
        config.gateway_key_file.clone_from(&given.gateway_key_file);
        config.api_keys_dir.clone_from(&given.api_keys_dir);
        Ok(config)
    }
}
