//! Whether a picture reaches a model that takes them.
//!
//! The model need not understand it. Two pictures of one size give it slightly different odds, and
//! biases half-way between those make it write one token for the first and another for the second.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::draw::Draw;
use crate::fields::{Fields, Token};
use crate::outcome::{CheckError, Outcome};
use crate::route::{Generation, Route, one_message};
use crate::subject::Subject;

const QUESTION: &str = "What is this?";
/// A strip, since a model that cuts pictures into tiles makes the fewest of one.
const WIDTH: u32 = 256;
const HEIGHT: u32 = 64;
/// The top half and the bottom half of each picture.
const COLORS: [[[u8; 3]; 2]; 2] = [[[220, 20, 20], [255, 255, 255]], [[0, 0, 0], [20, 90, 240]]];
const CANDIDATES: usize = 16;
/// It lifts a token above all others, and leaves its logit four decimal places.
const LIFT: f64 = 256.0;
/// The least change of log-odds that decides a draw safely.
const LEAST_CHANGE: f64 = 1e-3;

pub(super) fn reach_the_model(subject: &Subject) -> Outcome {
    if subject.props["modalities"]["vision"] != true {
        return Err(CheckError::Skipped);
    }
    let pictures = COLORS.map(png);
    let [first, second] = [odds(subject, &pictures[0])?, odds(subject, &pictures[1])?];
    let again = odds(subject, &pictures[0])?;
    let noise = Contrast::of(&first, &again).map_or(0.0, |contrast| contrast.change);
    if noise > 0.0 && subject.is_batch_invariant() {
        let exchange = again.exchange.described("with a picture that it was sent before");
        return Err(exchange.fail("the same odds", format!("log-odds that differ by {noise:.2e}")));
    }
    let Some(contrast) = Contrast::of(&first, &second).filter(|it| it.change > 0.0) else {
        let exchange = second.exchange.described("with another picture");
        return Err(exchange.fail("other odds for the first token", "the same ones"));
    };
    if contrast.change < LEAST_CHANGE.max(8.0 * noise) {
        return Err(CheckError::Unproved("two pictures change the model's odds too little".into()));
    }

    let fields = subject.neutral().set("temperature", 0).set("logit_bias", json!(contrast.biases));
    let mut routes = vec![Route::Chat];
    routes.extend(subject.text_only_routes(Route::Chat));
    for route in &routes {
        for (picture, (token, _)) in pictures.iter().zip(contrast.biases) {
            let answer = route.send(&subject.client, &asking(*route, picture), fields.clone())?;
            let piece = subject.plain.iter().find(|piece| piece.id == token);
            let expected = piece.map_or("", |piece| piece.text.trim());
            if answer.text.trim() == expected {
                continue;
            }
            if answer.text.is_empty() && *route == Route::Chat {
                return Err(CheckError::Unproved("the first token is no part of the text".into()));
            }
            let expected = format!("{expected:?}, which only this picture leads to");
            return Err(answer.exchange.fail(expected, format!("{:?}", answer.text)));
        }
    }
    let paths: Vec<_> = routes.iter().map(|route| route.path()).collect();
    Ok(format!("each of two pictures decides a token, on {}", paths.join(", ")))
}

/// An answer with the model's odds among a few plain tokens.
fn odds(subject: &Subject, picture: &str) -> Outcome<Generation> {
    let lifted: Vec<_> = subject.plain.iter().take(CANDIDATES).map(|it| (it.id, LIFT)).collect();
    let fields = subject.neutral().set("logit_bias", json!(lifted)).reporting(CANDIDATES);
    let input = asking(Route::Chat, picture);
    Route::Chat.send(&subject.client, &input, fields).or_else(|error| {
        if matches!(error, CheckError::Failed(_)) && overflows(subject, &input)? {
            let reason = format!("{} tokens hold no picture", subject.context);
            return Err(CheckError::Unproved(reason));
        }
        Err(error)
    })
}

fn overflows(subject: &Subject, input: &Value) -> Outcome<bool> {
    let body = Route::Chat.body(input, Fields::default().set("n_predict", 1));
    let exchange = subject.client.send(Route::Chat.path(), Some(&body))?;
    Ok(exchange.json["error"]["type"] == "exceed_context_size_error")
}

/// The two tokens whose odds against each other differ most between two answers.
struct Contrast {
    /// In log-odds.
    change: f64,
    /// Under these, each answer would be the token at its own place.
    biases: [(Token, f64); 2],
}

impl Contrast {
    fn of(first: &Generation, second: &Generation) -> Option<Self> {
        let draws: [&Draw; 2] = [first.draws.first()?, second.draws.first()?];
        let logs = |token: Token| draws.map(|draw| draw.probability(token).ln());
        let change = |token: Token| logs(token)[0] - logs(token)[1];
        let tokens = || draws[0].probabilities.keys().copied().filter(|&it| change(it).is_finite());
        let order = |a: &Token, b: &Token| change(*a).total_cmp(&change(*b));
        let pair = [tokens().max_by(order)?, tokens().min_by(order)?];
        Some(Self {
            change: change(pair[0]) - change(pair[1]),
            biases: pair.map(|token| (token, LIFT - f64::midpoint(logs(token)[0], logs(token)[1]))),
        })
    }
}

/// One user's message, as the route's clients send a picture.
fn asking(route: Route, picture: &str) -> Value {
    let url = format!("data:image/png;base64,{picture}");
    let mut input = one_message(QUESTION);
    input["messages"][0]["content"] = match route {
        Route::Messages => json!([
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": picture}},
            {"type": "text", "text": QUESTION},
        ]),
        Route::Responses => json!([
            {"type": "input_image", "image_url": url},
            {"type": "input_text", "text": QUESTION},
        ]),
        _ => json!([
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": QUESTION},
        ]),
    };
    input
}

/// In base64.
fn png(halves: [[u8; 3]; 2]) -> String {
    let pixels = halves.map(|color| color.repeat((WIDTH * HEIGHT / 2) as usize)).concat();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, WIDTH, HEIGHT);
    encoder.set_color(png::ColorType::Rgb);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels));
    written.expect("memory takes every write");
    BASE64_STANDARD.encode(file)
}
