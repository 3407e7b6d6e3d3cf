//! Turns a container into the command that stands for it.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, path};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Container;
use tokio::process::Command;

use super::sandbox::Sandbox;
use super::substitute::{Mounts, confine, expand};
use super::{environment, volumes};
use crate::images::Images;

/// The user's variables that say how to reach the internet, in either case.
const NETWORK_SETTINGS: [&str; 6] =
    ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE"];

pub async fn command(sandbox: &Sandbox, container: &Container) -> Result<Command> {
    let hooks = container.lifecycle.clone().unwrap_or_default();
    ensure!(
        hooks.post_start.is_none() && hooks.pre_stop.is_none_or(|hook| hook.sleep.is_some()),
        "the process node supports no lifecycle hook but a preStop sleep"
    );
    ensure!(container.restart_policy.is_none(), "the process node does not support sidecars");
    let (program, leading) = (container.command.as_deref().and_then(<[_]>::split_first))
        .context("the process node runs no images, so a container must state its command")?;
    let mounts = mounts(sandbox, container)?;
    let variables = environment::declared(sandbox, container).await?;
    let localize = |text: &str| mounts.map(&confine(text, sandbox.ip));

    let image = container.image.as_deref().unwrap_or_default();
    let programs = Images::of(&sandbox.node.site.state).programs(image);
    let programs = programs.as_ref().unwrap_or(&sandbox.node.build);
    let mut command = Command::new(find_program(programs, &expand(program, &variables)));
    let args = leading.iter().chain(container.args.iter().flatten());
    command.args(args.map(|arg| localize(&expand(arg, &variables))));
    command.current_dir(&sandbox.folder).env_clear();
    command.env("HOME", &sandbox.folder).env("HOSTNAME", &sandbox.name);
    command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    if let Some(volume) = sandbox.spec.volumes.iter().flatten().find(|v| volumes::is_api_access(v))
    {
        command.env("KUBECONFIG", volumes::folder(sandbox, volume).join("kubeconfig"));
    }
    // Only a container with a model cache downloads. The rest talk to loopback, and need no proxy.
    if let Some(home) = variables.get("HF_HOME") {
        command.envs(download_settings());
        share_hub(sandbox, Path::new(&mounts.map(home)))?;
    }
    command.envs(variables.iter().map(|(name, value)| (name, localize(value))));
    Ok(command)
}

pub fn termination_log(sandbox: &Sandbox, container: &Container) -> PathBuf {
    sandbox.folder.join(format!("{}.termination-log", container.name))
}

/// The image's binary of that name, or else whatever the machine has, such as `sh`.
fn find_program(build: &Path, program: &str) -> PathBuf {
    let local = Path::new(program).file_name().map(|name| build.join(name));
    local.filter(|path| path.is_file()).unwrap_or_else(|| program.into())
}

fn mounts(sandbox: &Sandbox, container: &Container) -> Result<Mounts> {
    let mut mounts = Vec::new();
    for mount in container.volume_mounts.iter().flatten() {
        let volume = sandbox.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let folder = volumes::folder(sandbox, volume.context("a mount names no volume")?);
        let source = folder.join(mount.sub_path.as_deref().unwrap_or_default());
        if !source.exists() {
            fs::create_dir_all(&source)?;
        }
        mounts.push((mount.mount_path.clone().into(), source));
    }
    if let Some(path) = &container.termination_message_path {
        mounts.push((path.into(), termination_log(sandbox, container)));
    }
    Ok(Mounts(mounts))
}

fn download_settings() -> BTreeMap<String, String> {
    let passes = |name: &str| {
        let places_the_cache = name == "HF_HOME" || name.ends_with("_CACHE");
        NETWORK_SETTINGS.contains(&name.to_uppercase().as_str())
            || (name.starts_with("HF_") && !places_the_cache)
    };
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| passes(name))
        .collect()
}

/// Where Hugging Face's own clients keep this user's models.
pub fn users_hub_cache() -> Result<PathBuf> {
    let under =
        |name, rest| Some(Path::new(&env::var_os(name).filter(|v| !v.is_empty())?).join(rest));
    let hub = under("HF_HUB_CACHE", "")
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| under("HOME", ".cache/huggingface/hub"))
        .context("there is no Hugging Face cache to share; set HF_HOME")?;
    fs::create_dir_all(&hub).with_context(|| format!("could not create {}", hub.display()))?;
    Ok(path::absolute(hub)?)
}

/// Links the user's cache into one that would die with the pod. A cache on a claim is left alone.
fn share_hub(sandbox: &Sandbox, home: &Path) -> Result<()> {
    let link = home.join("hub");
    if let Some(hub) = &sandbox.node.shared_hub
        && home.starts_with(&sandbox.folder)
        && !link.exists()
    {
        fs::create_dir_all(home)?;
        symlink(hub, link)?;
    }
    Ok(())
}
