//! One outcome for a proof that runs on each route.

use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

/// A failure on any route is the outcome. Otherwise it is proved only if proved on all.
pub(crate) fn on_every_route(subject: &Subject, check: impl Fn(Route) -> Outcome) -> Outcome {
    let (routes, mut shown, mut gaps) = (&subject.routes, Vec::new(), Vec::new());
    for &route in routes {
        match check(route) {
            Ok(detail) => shown.push((route, detail)),
            Err(CheckError::Unproved(reason)) => gaps.push((route, reason)),
            Err(error) => return Err(error),
        }
    }
    if gaps.is_empty() {
        return Ok(by_route(&shown, routes.len()));
    }
    let elsewhere = if shown.is_empty() { "" } else { "; proved on the other routes" };
    Err(CheckError::Unproved(by_route(&gaps, routes.len()) + elsewhere))
}

/// Says once what holds on every route, and names the route for the rest.
fn by_route(details: &[(Route, String)], routes: usize) -> String {
    let common = details.first().filter(|_| details.len() == routes).map(|(_, detail)| detail);
    let particular = (details.iter().filter(|(_, detail)| Some(detail) != common))
        .map(|(route, detail)| format!("on {}, {detail}", route.path()));
    common.cloned().into_iter().chain(particular).collect::<Vec<_>>().join("; ")
}
