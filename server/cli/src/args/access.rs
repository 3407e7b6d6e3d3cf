//! The flags for administration, pushed policies and tenants' keys.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use penstock_http::{AccessConfig, PolicySource};
use penstock_policy::Policy;

use super::Options;
use super::flag::{Flag, whole};

#[derive(Default)]
pub struct AccessOptions {
    admin_port: Option<u16>,
    admin_key_file: Option<PathBuf>,
    gate_key_file: Option<PathBuf>,
    gateway_key_file: Option<PathBuf>,
    api_keys_dir: Option<PathBuf>,
    policy_state: Option<PathBuf>,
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
    Flag::value(&["--gate-key-file"], "FILE",
        "Keys that may act as any tenant of any held policy. It is read again as it changes.",
        |o, text| set_path(&mut o.access.gate_key_file, text)),
    Flag::value(&["--gateway-key-file"], "FILE",
        "Keys of gateways, for quotas across servers and for hand-offs. It is read again as it changes.",
        |o, text| set_path(&mut o.access.gateway_key_file, text)),
    Flag::value(&["--policy-state"], "FILE",
        "Take policies through the admin port, in place of --policy, and keep them in this file.",
        |o, text| set_path(&mut o.access.policy_state, text)),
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
        ensure!(
            given.admin_key_file.is_none() || given.admin_port.is_some(),
            "--admin-key-file needs --admin-port"
        );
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
        config.gate_key_file.clone_from(&given.gate_key_file);
        config.gateway_key_file.clone_from(&given.gateway_key_file);
        config.api_keys_dir.clone_from(&given.api_keys_dir);
        Ok(config)
    }
}
