//! A device that draws takes the token that the host's sampler takes from all logits.

use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::draw::{Draw, Edit};
use penstock_backend::{Batch, Chunk, GraphBuilder, Input, KvType, Output, Outputs};
use penstock_policy::Settings;
use penstock_sampling::{DeviceDraw, Sampler, SamplingError, Vocabulary, VocabularyData};
use serde_json::json;

use crate::Subject;
use crate::fixtures::{batch, chunk, floats};
use crate::serving::{new_sampler, settings};
use crate::subject::Loaded;

/// The logits after the last token are padding.
const TOKENS: u32 = 590;
const WIDTH: usize = 600;
/// Prompts, biases and high logits favour these, so that the edits decide draws.
const COMMON: u32 = 12;

fn vocabulary() -> Arc<Vocabulary> {
    let data = VocabularyData {
        pieces: (0..TOKENS).map(|id| id.to_string().into_bytes()).collect::<Vec<_>>(),
        control_tokens: Vec::new(),
        end_tokens: vec![1],
        suppressed_tokens: Vec::new(),
    };
    Arc::new(Vocabulary::new(data, |_, _| Vec::new()).unwrap())
}

/// A model whose logits after a token are that token's row.
fn load(subject: &Subject, rows: &[Vec<f32>]) -> Loaded {
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(floats([WIDTH, WIDTH], &rows.concat()));
    let kept = graph.keep_output_rows(embedded).unwrap();
    subject.load(&graph.finish(kept).unwrap(), KvType::F16)
}

/// Smooth, or full of ties, or of neighbouring floats. Some rows are nearly all masked.
fn random_logits(rng: &mut Rng) -> Vec<f32> {
    let (kind, masked) = (rng.u8(..5), [0.0, 0.0, 0.1, 0.97][rng.usize(..4)]);
    let logit = |token| match rng.f32() * 8.0 - if token < COMMON { 2.0 } else { 4.0 } {
        _ if token >= TOKENS => 99.0,
        _ if token >= COMMON && rng.f32() < masked => f32::NEG_INFINITY,
        value if kind == 0 => value.round(),
        value if kind == 1 => f32::from_bits((value.round() + 0.9).to_bits() + rng.u32(..4)),
        value if kind == 2 => value * 20.0 - 70.0,
        value => value,
    };
    (0..WIDTH as u32).map(logit).collect()
}

/// Any chain that a device can run.
fn random_settings(rng: &mut Rng) -> Settings {
    let mut chain = *b"kepmt";
    match rng.u8(..4) {
        0 | 1 => chain.swap(0, 1),
        2 => rng.shuffle(&mut chain[1..]),
        _ => chain = rng.choice([*b"emkpt", *b"ektmp", *b"ktpep"]).unwrap(),
    }
    let (seed, biased) = (rng.u32(..1 << 30), rng.u32(2..COMMON));
    let mut pick = |values: &[f64]| values[rng.usize(..values.len())];
    settings(&json!({
        "samplers": std::str::from_utf8(&chain).unwrap(), "seed": seed,
        "temperature": pick(&[0.0, 1e-39, 0.3, 0.7, 0.7, 1.0, 1.7, 3.0]),
        "top_k": pick(&[1.0, 2.0, 20.0, 20.0, 40.0, 40.0, 129.0, 256.0]),
        "top_p": pick(&[0.0, 0.8, 0.95, 0.9999, 1.0]), "min_p": pick(&[0.0, 0.0, 0.05, 0.05, 1.0]),
        "min_keep": pick(&[0.0, 0.0, 0.0, 3.0, 300.0]), "ignore_eos": seed % 3 == 0,
        "repeat_last_n": pick(&[0.0, 1.0, 2.0, 5.0, 64.0, 1e6]),
        "repeat_penalty": pick(&[0.5, 1.0, 1.1, 3.0]), "presence_penalty": pick(&[0.0, 1.5, -2.0]),
        "frequency_penalty": pick(&[0.0, 0.0, 0.3, -0.7]),
        "logit_bias": [[biased, pick(&[0.0, -3.0, 1.3])], [TOKENS - 1, pick(&[0.0, 5.0])]],
    }))
}

/// Two settings that differ in one number. If `first_token` depends on it, they are a last bit apart,
/// on either side of an edge. A device whose arithmetic is slightly off puts that edge elsewhere.
fn near_tie(rng: &mut Rng, first_token: impl Fn(&Settings) -> u32) -> [Settings; 2] {
    let (base, number) = (random_settings(rng), rng.u8(..5));
    let with = |bits| {
        let mut settings = base.clone();
        *match number {
            0 => &mut settings.top_p,
            1 => &mut settings.min_p,
            2 => &mut settings.frequency_penalty,
            _ => &mut settings.temperature,
        } = f32::from_bits(bits);
        settings
    };
    let [mut low, mut high] = [0.02, 0.99].map(f32::to_bits);
    let token = first_token(&with(low));
    let has_edge = first_token(&with(high)) != token;
    while has_edge && low + 1 < high {
        let middle = low.midpoint(high);
        *if first_token(&with(middle)) == token { &mut low } else { &mut high } = middle;
    }
    [low, high].map(with)
}

fn drawing(input: Input, draw: Draw, with_logits: bool) -> Chunk {
    let mut chunk = chunk(0, &[0], &[0]);
    chunk.rows[0].input = input;
    chunk.ask_to_draw(draw, with_logits);
    chunk
}

fn candidates(output: Option<Output>) -> Vec<(u32, f32)> {
    let Some(Output::Top(top)) = output else { panic!("no top") };
    top.iter().map(|candidate| (candidate.id, candidate.logit)).collect()
}

pub fn random_chains_draw_the_hosts_token_on_both_sides_of_a_near_tie(subject: &Subject) {
    const STEPS: usize = 3;
    let (mut rng, vocabulary) = (Rng::with_seed(1), vocabulary());
    let rows: Vec<_> = (0..WIDTH).map(|_| random_logits(&mut rng)).collect();
    let (mut model, mut edges) = (load(subject, &rows), 0);
    if !model.backend.info().draws {
        return assert_cannot_draw(&mut model);
    }
    let after = |sampler: &Sampler| &rows[*sampler.history().last().unwrap() as usize];
    for _ in 0..50 {
        // For each sequence, a sampler that sees all logits and one that sees the device's top.
        let mut samplers = Vec::new();
        for _ in 0..4 {
            let range = if rng.u8(..8) == 0 { TOKENS } else { COMMON };
            let mut prompt: Vec<_> = (0..rng.u32(..range)).map(|_| rng.u32(..range)).collect();
            prompt.push(rng.u32(..TOKENS));
            let start = |settings: &Settings| new_sampler(settings, &vocabulary, &prompt);
            let first = |settings: &Settings| {
                let mut sampler = start(settings);
                sampler.sample(after(&sampler)).unwrap().token
            };
            let is_edge = |pair: &[Settings; 2]| first(&pair[0]) != first(&pair[1]);
            // Some chains, such as greedy ones, seldom have one, and they are wanted too.
            let pair = (0..6).map(|_| near_tie(&mut rng, first)).find(is_edge);
            edges += usize::from(pair.is_some());
            let pair = pair.unwrap_or_else(|| near_tie(&mut rng, first));
            samplers.extend(pair.map(|settings| (start(&settings), start(&settings))));
        }
        // The sequences change places between steps, and one of them gets all its logits.
        let place = |sequence: usize, step: usize| (sequence + step) % 8;
        let step = |samplers: &[(Sampler, Sampler)], step: usize| -> Batch {
            let mut chunks = vec![chunk(0, &[0], &[0]); 8];
            for (sequence, (_, sampler)) in samplers.iter().enumerate() {
                let DeviceDraw { draw, is_exact } = sampler.device_draw(step > 0).unwrap();
                let input = match step.checked_sub(1) {
                    None => Input::Token(*sampler.history().last().unwrap()),
                    Some(before) => Input::BestOf { output: place(sequence, before) },
                };
                assert!(is_exact);
                chunks[place(sequence, step)] = drawing(input, draw, sequence == 0);
            }
            batch(chunks)
        };
        let mut outputs = Outputs::default();
        model.backend.submit(step(&samplers, 0)).unwrap();
        for index in 0..STEPS {
            if index + 1 < STEPS {
                model.backend.submit(step(&samplers, index + 1)).unwrap();
            }
            model.backend.wait(&mut outputs).unwrap();
            for (sequence, (whole, narrow)) in samplers.iter_mut().enumerate() {
                let (logits, output) = (after(whole), place(sequence, index));
                let token = whole.sample(logits).unwrap().token;
                assert_eq!(
                    outputs.drawn(output),
                    Some(token),
                    "{index}: {:?}",
                    whole.frame().settings()
                );
                if let Some(Output::Logits(found)) = outputs.get(output) {
                    assert!(found == logits, "the logits are not the model's own");
                    narrow.sample(found).unwrap();
                } else {
                    narrow.sample_candidates(candidates(outputs.get(output)).into_iter()).unwrap();
                }
                assert_eq!(narrow.frame(), whole.frame());
            }
        }
    }
    assert!(edges > 100, "only {edges} near ties");
}

pub fn a_broken_logit_is_noticed_under_any_edit(subject: &Subject) {
    let mut rows = vec![vec![1.0; WIDTH]; WIDTH];
    (rows[0][1], rows[1][7], rows[2][500], rows[3][1]) =
        (f32::NAN, f32::NAN, f32::NAN, f32::INFINITY);
    rows[4].fill(f32::NEG_INFINITY);
    let (mut model, vocabulary) = (load(subject, &rows), vocabulary());
    if !model.backend.info().draws {
        return assert_cannot_draw(&mut model);
    }
    for (row, temperature) in (0..5).flat_map(|row| [(row, 0.0), (row, 0.8)]) {
        let fields = json!({"temperature": temperature, "ignore_eos": true, "repeat_penalty": 2});
        let mut sampler = new_sampler(&settings(&fields), &vocabulary, &[7]);
        let draw = sampler.device_draw(false).unwrap().draw;
        let outputs = model.outputs(batch([drawing(Input::Token(row), draw, false)]));
        // A step ahead will have looked this token up.
        assert!(outputs.drawn(0).unwrap() < TOKENS);
        match sampler.sample_candidates(candidates(outputs.get(0)).into_iter()) {
            Err(SamplingError::BadLogit { token, .. }) => {
                assert!(!rows[row as usize][token as usize].is_finite());
            }
            Err(SamplingError::AllMasked) if row == 4 => {}
            other => panic!("row {row} gave {other:?}"),
        }
    }
}

fn plain_draw() -> Draw {
    let sampler = new_sampler(&Settings::default(), &vocabulary(), &[]);
    sampler.device_draw(false).unwrap().draw
}

#[track_caller]
fn assert_refused(model: &mut Loaded, chunk: Chunk, cause: &str) {
    let error = model.backend.submit(batch([chunk])).unwrap_err();
    assert_eq!(error.to_string(), format!("invalid step: {cause}"));
}

fn assert_cannot_draw(model: &mut Loaded) {
    assert_refused(
        model,
        drawing(Input::Token(0), plain_draw(), false),
        "the back end cannot draw",
    );
}

pub fn a_draw_that_does_not_fit_is_refused(subject: &Subject) {
    let mut model = load(subject, &vec![vec![1.0; WIDTH]; WIDTH]);
    if !model.backend.info().draws {
        return assert_cannot_draw(&mut model);
    }
    let edit = |token| Edit { token, bias: 1.0, count: 1 };
    for draw in [
        Draw { top_k: 0, ..plain_draw() },
        Draw { top_k: 257, ..plain_draw() },
        Draw { vocabulary_size: WIDTH + 1, ..plain_draw() },
        Draw { edits: vec![edit(TOKENS)], ..plain_draw() },
        Draw { edits: vec![edit(2), edit(2)], ..plain_draw() },
        Draw { filters: plain_draw().filters.repeat(3), ..plain_draw() },
    ] {
        assert_refused(
            &mut model,
            drawing(Input::Token(0), draw, false),
            "a draw is out of bounds",
        );
    }
    let mut early = drawing(Input::Token(0), plain_draw(), false);
    early.rows.push(early.rows[0]);
    assert_refused(&mut model, early, "a draw goes with its chunk's last row");
}
