//! The official Python clients, unchanged. Their tests are in `compat/clients`.

use penstock_testkit::pictures::{base64, png};

use crate::pictures;
use crate::support::{Copier, Server, python_tests, scripts, templates};

const KEY: &str = "a-key";

#[test]
fn the_openai_and_anthropic_clients_work_and_every_reply_has_their_types() {
    let copier = Copier::new().serve(&["--api-key", KEY, "--chat-template", templates::TAGGED]);
    let scripted = scripts::model().serve(&["--api-key", KEY, "-c", "2048"]);
    let embedder = Copier::new().serve(&["--api-key", KEY, "--embeddings", "--pooling", "mean"]);
    let viewer = pictures::serve(&["--api-key", KEY]);
    let url = |server: &Server| format!("http://{}", server.address);
    python_tests(
        "compat/clients",
        &[
            ("PENSTOCK_URL", &url(&copier)),
            ("PENSTOCK_SCRIPTED_URL", &url(&scripted)),
            ("PENSTOCK_EMBEDDING_URL", &url(&embedder)),
            ("PENSTOCK_VISION_URL", &url(&viewer)),
            ("PENSTOCK_PICTURE", &base64(&png(40, 40, 1))),
            ("PENSTOCK_API_KEY", KEY),
        ],
    );
}
