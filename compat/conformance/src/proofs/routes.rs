//! One outcome for a proof that runs on each route.

use crate::outcome::{CheckError, Outcome};
use crate::route::Route;

/// A failure on any route is the outcome. Otherwise it is proved only if proved on all.
pub(crate) fn on_every_route(check: impl Fn(Route) -> Outcome) -> Outcome {
    let (mut shown, mut gaps) = (Vec::new(), Vec::new());
    for route in Route::ALL {
        match check(route) {
            Ok(detail) => shown.push((route, detail)),
            Err(CheckError::Unproved(reason)) => gaps.push((route, reason)),
            Err(error) => return Err(error),
        }
    }
    if gaps.is_empty() {
        return Ok(by_route(&shown));
    }
    let elsewhere = if shown.is_empty() { "" } else { "; proved on the other routes" };
    Err(CheckError::Unproved(by_route(&gaps) + elsewhere))
}

/// Says once what holds on every route, and names the route for the rest.
fn by_route(details: &[(Route, String)]) -> String {
    let common = (details.len() == Route::ALL.len()).then(|| &details[0].1);
    let particular = (details.iter().filter(|(_, detail)| Some(detail) != common))
        .map(|(route, detail)| format!("on {}, {detail}", route.path()));
    common.cloned().into_iter().chain(particular).collect::<Vec<_>>().join("; ")
}
