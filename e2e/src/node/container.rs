//! The life of one container: start, probes, signals, exit and restart.

use std::fs::{self, File};
use std::future::pending;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated,
};
use rustix::process::{Signal, kill_process, kill_process_group};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::probe::{Health, Probes};
use super::sandbox::Sandbox;
use super::status::{Outcome, now, waiting};
use super::{launch, seconds};
use crate::ledger::pid_of;
use crate::text::tail;

const LEDGER_ROLE: &str = "container";

#[derive(Clone, Copy)]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

/// Runs a container until it will not run again.
pub async fn run(sandbox: &Sandbox, container: &Container, restart: Restart) -> Outcome {
    let name = &container.name;
    // As under a kubelet, the first restart is at once, and later ones wait 10 s and then double.
    let mut back_off = Duration::ZERO;
    loop {
        let Some((child, probes)) = start_when_possible(sandbox, container).await else {
            return Outcome::Failed;
        };
        let ended = attend(sandbox, container, child, probes).await;
        let outcome = if ended.exit_code == 0 { Outcome::Succeeded } else { Outcome::Failed };
        let ended = Some(ContainerState { terminated: Some(ended), ..ContainerState::default() });
        sandbox.update(name, |status| {
            (status.ready, status.started) = (false, Some(false));
            status.state.clone_from(&ended);
        });
        let again = matches!(
            (restart, outcome),
            (Restart::Always, _) | (Restart::OnFailure, Outcome::Failed)
        );
        if !again || sandbox.is_stopping() {
            return outcome;
        }
        sandbox.update(name, |status| {
            let message = format!("back-off {}s restarting failed container", back_off.as_secs());
            if !back_off.is_zero() {
                status.state = Some(waiting("CrashLoopBackOff", Some(message)));
            }
            status.last_state = ended;
        });
        let _ = timeout(back_off, sandbox.told_to_stop()).await;
        back_off = (back_off * 2).clamp(seconds(10), seconds(300));
    }
}

/// Keeps trying, with the reason in the status, since a missing Secret may yet be created.
async fn start_when_possible(sandbox: &Sandbox, container: &Container) -> Option<(Child, Probes)> {
    while !sandbox.is_stopping() {
        match start(sandbox, container).await {
            Ok(started) => return Some(started),
            Err(error) => sandbox.update(&container.name, |status| {
                status.state =
                    Some(waiting("CreateContainerConfigError", Some(format!("{error:#}"))));
            }),
        }
        sleep(seconds(1)).await;
    }
    None
}

async fn start(sandbox: &Sandbox, container: &Container) -> Result<(Child, Probes)> {
    fs::create_dir_all(&sandbox.folder)?;
    let probes = Probes::of(container, sandbox.ip)?;
    let mut command = launch::command(sandbox, container).await?;
    fs::write(launch::termination_log(sandbox, container), "")?;

    let log = log_file(sandbox, container);
    fs::create_dir_all(log.parent().context("the log has no folder")?)?;
    if log.exists() {
        fs::rename(&log, super::logs::previous(&log))?;
    }
    let log = File::options().create(true).append(true).open(log)?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
    let child = command.spawn().with_context(|| {
        let (program, build) = (command.as_std().get_program(), &sandbox.node.build);
        format!("could not run {} from {} or PATH", program.display(), build.display())
    })?;
    sandbox.node.site.state.ledger().record(LEDGER_ROLE, pid_of(&child))?;
    Ok((child, probes))
}

/// Probes a running container, and stops it if it must, until it exits.
async fn attend(
    sandbox: &Sandbox,
    container: &Container,
    mut child: Child,
    probes: Probes,
) -> ContainerStateTerminated {
    let (pid, started_at) = (pid_of(&child), Some(now()));
    sandbox.update(&container.name, |status| {
        let running = Some(ContainerStateRunning { started_at: started_at.clone() });
        status.state = Some(ContainerState { running, ..ContainerState::default() });
        status.restart_count += i32::from(status.last_state.is_some());
    });
    let condemned = async {
        let report = |health| {
            sandbox.update(&container.name, |status| {
                (status.ready, status.started) = (matches!(health, Health::Ready), Some(true));
            });
        };
        let probe = probes.watch(report).await;
        if let Ok(mut log) = File::options().append(true).open(log_file(sandbox, container)) {
            let _ = writeln!(log, "process node: the {probe} probe failed");
        }
    };
    // A signal fails only if its target has just gone, and then the wait below ends.
    let stop = async {
        let grace = tokio::select! {
            () = condemned => seconds(sandbox.spec.termination_grace_period_seconds.unwrap_or(30)),
            () = sandbox.told_to_stop() => Duration::MAX,
        };
        let ask_to_end = async {
            sleep(pre_stop_sleep(container).unwrap_or_default()).await;
            let _ = kill_process(pid, Signal::TERM);
            pending::<()>().await;
        };
        tokio::select! {
            () = ask_to_end => {}
            _ = timeout(grace, sandbox.out_of_grace()) => {}
        }
        let _ = kill_process_group(pid, Signal::KILL);
    };
    let exit = tokio::select! {
        exit = child.wait() => exit,
        () = stop => child.wait().await,
    };
    // A container's other processes end with its first.
    let _ = kill_process_group(pid, Signal::KILL);
    sandbox.node.site.state.ledger().forget(LEDGER_ROLE, pid);

    let exit_code = exit.map_or(128, exit_code);
    ContainerStateTerminated {
        exit_code,
        reason: Some(if exit_code == 0 { "Completed" } else { "Error" }.into()),
        message: termination_message(sandbox, container, exit_code),
        started_at,
        finished_at: Some(now()),
        ..ContainerStateTerminated::default()
    }
}

fn pre_stop_sleep(container: &Container) -> Option<Duration> {
    Some(seconds(container.lifecycle.as_ref()?.pre_stop.as_ref()?.sleep.as_ref()?.seconds))
}

fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// The limits are the kubelet's: 4 kB of the file, or 80 lines and 2 kB of the log.
fn termination_message(sandbox: &Sandbox, container: &Container, exit_code: i32) -> Option<String> {
    let last_bytes = |text: String, count: usize| {
        text[text.ceil_char_boundary(text.len().saturating_sub(count))..].to_owned()
    };
    let mut message =
        last_bytes(tail(&launch::termination_log(sandbox, container), usize::MAX), 4096);
    let falls_back =
        container.termination_message_policy.as_deref() == Some("FallbackToLogsOnError");
    if message.is_empty() && falls_back && exit_code != 0 {
        message = last_bytes(tail(&log_file(sandbox, container), 80), 2048);
    }
    (!message.is_empty()).then_some(message)
}

fn log_file(sandbox: &Sandbox, container: &Container) -> PathBuf {
    sandbox.node.site.state.container_log(&sandbox.namespace, &sandbox.name, &container.name)
}
