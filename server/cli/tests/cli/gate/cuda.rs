//! The gate, against a server on the stand-in GPU.

use penstock_testkit::{Encoding, Shape, TinyModel};

use super::{Run, conform};
use crate::gpu::stand_in;
use crate::support::{Server, file, penstock, text};

/// The GPU draws this chain itself.
const POLICY: &str = r#"
sampling: {temperature: 0.7, topK: 20, topP: 0.9, repeatPenalty: 1.1, repeatLastN: 16}
reversePrompts: ["User:"]
"#;

#[test]
#[ignore = "run by `make gpu-gate`"]
fn a_tiny_model_passes() {
    let shape = Shape { context: 256, layers: 1, width: 64, hidden_width: 64, ..Shape::default() };
    let (model, policy) =
        (TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q8_0), file(POLICY));
    let flags = ["--device", "cuda", "--policy", text(&policy)];
    let mut serve = penstock(&["serve", "-m", text(&model), "--metrics"]);
    serve.args(flags).env("LD_LIBRARY_PATH", stand_in());
    let server = Server::start(serve);
    println!("{}", Run::of(conform(&server.address, &flags)).leaves_nothing_unproved().summary);
    let metrics = server.get("/metrics").text;
    assert!(metrics.contains("penstock_draw_mismatches_total 0\n"), "{metrics}");
}
