//! The gate on a model that takes pictures.

use std::sync::OnceLock;

use penstock_testkit::{Encoding, Shape, TempModel, TinyVision};
use serde_json::{Value, json};

use super::compare::{compare, record};
use super::proxy::Request;
use super::{Service, serve};
use crate::support::{assert_mentions, failure, penstock, text};

const ROUTES: [&str; 3] = ["/v1/chat/completions", "/v1/messages", "/v1/responses"];

fn model() -> TempModel {
    TinyVision::random(1).temp_folder(Encoding::F32)
}

fn parts(request: &mut Request) -> &mut Vec<Value> {
    let turns = if request.path == "/v1/responses" { "input" } else { "messages" };
    request.body[turns][0]["content"].as_array_mut().unwrap()
}

#[test]
fn a_picture_that_one_api_loses_or_takes_for_another_fails() {
    let service = Service::of(model(), "sampling: {temperature: 2, repeatPenalty: 1.5}");
    assert_eq!(service.gate_lying(&["pictures"], |_| {}).exits(0).named("proved"), ["pictures"]);
    for route in ROUTES {
        let first = OnceLock::new();
        let stale = service.gate_lying(&["pictures"], move |request| {
            if request.path == route {
                let picture = &mut parts(request)[0];
                *picture = first.get_or_init(|| picture.clone()).clone();
            }
        });
        let lost = service.gate_lying(&["pictures"], move |request| {
            if request.path == route {
                parts(request).remove(0);
            }
        });
        for run in [stale, lost] {
            assert_mentions(&run.exits(1).summary, route);
        }
    }
}

#[test]
fn pictures_are_not_asked_of_a_server_that_takes_none_or_has_no_room() {
    let results = |model, flags| {
        let run = Service::with_flags(model, "{}", flags).gate_lying(&["pictures"], |_| {});
        run.results().get("pictures").map(ToString::to_string)
    };
    assert_eq!(results(model(), &["--no-mmproj"]), None);
    let narrow = TinyVision::random_with(Shape { context: 24, ..Shape::default() }, 1);
    assert_eq!(results(narrow.temp_folder(Encoding::F32), &[]).as_deref(), Some("unproved"));
}

#[test]
fn another_tower_is_never_identical_and_no_replica_may_have_one() {
    let model = model();
    let baseline = record(&serve(&model, &[]));
    for (flags, code, result) in [
        (&[][..], 0, "Identical"),
        (&["--image-max-tokens", "4"], 0, "Similar"),
        (&["--no-mmproj"], 1, "Different"),
    ] {
        let (run, figures) = compare(&serve(&model, flags), text(&baseline), &[]);
        assert_eq!((run.code, &figures["result"]), (code, &json!(result)), "{}", run.report);
    }
    let mut replica = penstock(&["serve", "-m", text(&model), "--image-max-tokens", "4"]);
    replica.args(["--port", "0", "--check-record", text(&baseline)]);
    assert_mentions(&failure(replica), "the vision tower or its settings changed");
}
