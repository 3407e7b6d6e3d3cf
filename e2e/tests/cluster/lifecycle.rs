//! Starting and removing clusters.

use std::fs;
use std::sync::LazyLock;

use penstock_e2e::{Cluster, Options};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Namespace, eventually, program, scratch_folder, shell_pod};

fn is_running(pid: &str) -> bool {
    // A process that has ended but has not been waited for has no command line.
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
fn down_ends_a_crashed_clusters_processes_and_spares_its_neighbour() {
    static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options {
        dir: scratch_folder("crash"),
        nodes: 1,
        gpus: 0,
        share_hf_cache: false,
        tied: true,
    });
    static DOOMED: LazyLock<Cluster> = LazyLock::new(|| Cluster::up(&program(), &OPTIONS).unwrap());
    let neighbour = Namespace::new("neighbour");
    let space = Namespace::within(&DOOMED, "doomed");
    space.apply(&shell_pod("parent", "sleep 600 & echo $!; wait", &json!({}), &json!({})));
    let grandchild = eventually("the pod has a child", || {
        space.try_kubectl(&["logs", "parent"], "").ok().filter(|log| log.ends_with('\n'))
    });
    let second = Cluster::up(&program(), &OPTIONS).err().unwrap().to_string();
    assert!(second.contains("already running"), "{second}");

    let mut pids = vec![grandchild.trim().to_owned()];
    for entry in fs::read_dir(OPTIONS.dir.join("processes")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        match name.split_once('.').unwrap() {
            ("supervisor", pid) => {
                kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
            }
            (_, pid) => pids.push(pid.to_owned()),
        }
    }
    let orphans = pids.iter().filter(|pid| is_running(pid)).count();
    assert!(Cluster::down(&OPTIONS.dir).unwrap());

    assert_eq!(orphans, 6, "four of the control plane, the pod and its child");
    eventually("every process has ended", || {
        (!pids.iter().any(|pid| is_running(pid))).then_some(())
    });
    assert!(!OPTIONS.dir.exists());
    assert_eq!(neighbour.names("nodes"), ["node/process-node"]);
}

#[test]
fn down_refuses_a_folder_that_is_not_a_clusters() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("thesis.txt");
    fs::write(&file, "precious").unwrap();
    let error = Cluster::down(folder.path()).unwrap_err().to_string();
    assert!(error.contains("is not a cluster's folder"), "{error}");
    assert!(file.exists());
}
