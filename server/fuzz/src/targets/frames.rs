//! A hand-off is refused, or else its samplers draw, and can be handed off again.

use penstock_http::HandoffFrame;
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::{Sampler, SamplerFrame};
use serde_json::{Value, json};

use crate::Target;
use crate::fixtures::{SERVED, compile, draw, request_words, sealed};

pub const TARGET: Target = Target { run, seeds, words: request_words };

fn run(bytes: &[u8]) -> bool {
    drop(HandoffFrame::decode(bytes));
    // A head alone is given its length, which would not survive an insertion.
    let whole = if bytes.starts_with(b"{") { framed(bytes) } else { bytes.to_vec() };
    let Ok(frame) = HandoffFrame::decode(&sealed(&whole)) else { return false };
    let restore = |frame: &SamplerFrame| {
        Sampler::from_frame(frame, &compile(frame.settings().clone(), &SERVED.0)?).ok()
    };
    frame.parts.iter().all(|part| {
        let Some(mut first) = restore(&part.sampler) else { return false };
        let mut second = restore(&first.frame()).unwrap();
        assert_eq!(draw(&mut first, 4), draw(&mut second, 4));
        true
    })
}

fn framed(head: &[u8]) -> Vec<u8> {
    let numbers = [1, head.len() as u32].map(u32::to_le_bytes);
    [b"PENHAND\n", numbers.as_flattened(), head, &[0; 8]].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let head = |fields: Value| {
        let layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
        let settings = Settings::default().with(&layer).unwrap();
        let mut sampler =
            Sampler::new(&compile(settings, &SERVED.0).unwrap(), &[70, 71, 70], 0).unwrap();
        draw(&mut sampler, 3);
        let answers = [json!({"sampler": sampler.frame(), "kv_bytes": 8})];
        json!({"fingerprint": "a", "answers": answers}).to_string().into_bytes()
    };
    vec![
        head(json!({"seed": 1, "xtc_probability": 0.5, "dry_multiplier": 1, "n_probs": 2})),
        head(json!({"seed": 1, "mirostat": 1, "repeat_penalty": 1.5})),
        head(json!({"seed": 1, "samplers": "ka", "adaptive_target": 0.3})),
        framed(&head(json!({"seed": 1, "mirostat": 2, "grammar": "root ::= [a-z]+"}))),
    ]
}
