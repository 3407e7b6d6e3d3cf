//! The pod that a gate judges, and its way there.

use std::net::SocketAddr;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::{InferenceServiceStatus, Verdict, labels};

use super::jobs;
use crate::objects::{address_of, is_ready, named};
use crate::render;
use crate::revision::Revision;
use crate::world::World;

pub fn url_of(pod: &Pod) -> Option<String> {
    Some(format!("http://{}", SocketAddr::new(address_of(pod)?, render::PORT as u16)))
}

/// The Job knows only an address, and a pod that has gone may have left it to another.
pub fn of_job<'a>(world: &'a World, job: &Job) -> Option<&'a Pod> {
    let uid = job.annotations().get(render::TARGET);
    world.servers().find(|pod| pod.metadata.uid.as_ref() == uid)
}

/// The pod that a run judges, or would if its Job began now.
pub fn of_run<'a>(world: &'a World, status: &InferenceServiceStatus) -> Option<&'a Pod> {
    let run = status.gate.as_ref().filter(|run| run.verdict == Verdict::Pending)?;
    match named(&world.jobs, &jobs::gate_name(world, status, run)) {
        Some(job) => of_job(world, job),
        None => world.hosts_of(&run.revision).next(),
    }
}

/// The pod for a new Job, and the URL to call: a gateway's, if callers will go through one.
pub fn for_new_job<'a>(world: &'a World, wanted: &Revision) -> Option<(&'a Pod, String)> {
    let pod = world.hosts_of(&wanted.name).next()?;
    let url = url_of(pod)?;
    if wanted.declared.spec.needed_gateway().is_none() {
        return Some((pod, url));
    }
    let leads_there = |gateway: &&Pod| {
        let report = world.gateway_reports.get(&gateway.name_any());
        report.into_iter().flatten().any(|it| it.gate_target.as_ref() == Some(&url))
    };
    let gateway = world.live(labels::GATEWAY).filter(|it| is_ready(it)).find(leads_there)?;
    Some((pod, url_of(gateway)?))
}
