mod bans;
mod device;
mod draws;
mod errors;
mod frames;
mod grammars;
mod keywords;
mod lenient;
mod markup;
mod notations;
mod numerals;
mod patterns;
mod properties;
mod reasoning;
mod reference;
mod schemas;
mod stops;
mod unique;

use std::sync::Arc;

use penstock_budget::{Budget, Limits};
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::{CompiledSettings, Sampler, SamplingError, Vocabulary, VocabularyData};
use serde_json::Value;

fn settings(fields: &Value) -> Settings {
    let layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
    Settings::default().with(&layer).unwrap()
}

/// `<end>` ends generation, it and `<call>` are control tokens, and `<never>` is suppressed. Text
/// is tokenized by the longest piece that fits.
fn vocabulary<P: Into<Vec<u8>>>(pieces: impl IntoIterator<Item = P>) -> Arc<Vocabulary> {
    let pieces: Vec<Vec<u8>> = pieces.into_iter().map(Into::into).collect();
    let ids = |names: &[&str]| {
        let named = |piece: &[u8]| names.iter().any(|name| name.as_bytes() == piece);
        (0..).zip(&pieces).filter(|(_, piece)| named(piece)).map(|(id, _)| id).collect()
    };
    let data = VocabularyData {
        control_tokens: ids(&["<end>", "<call>"]),
        end_tokens: ids(&["<end>"]),
        suppressed_tokens: ids(&["<never>"]),
        pieces: pieces.clone(),
    };
    let tokenize = move |text: &str, _| {
        let (mut rest, mut tokens) = (text.as_bytes(), Vec::new());
        while let Some((id, piece)) = (0..)
            .zip(&pieces)
            .filter(|(_, piece)| !piece.is_empty() && rest.starts_with(piece))
            .max_by_key(|(_, piece)| piece.len())
        {
            tokens.push(id);
            rest = &rest[piece.len()..];
        }
        tokens
    };
    Arc::new(Vocabulary::new(data, tokenize).unwrap())
}

/// The eight tokens `a` to `h`.
fn letters() -> Arc<Vocabulary> {
    vocabulary((b'a'..=b'h').map(|letter| [letter]))
}

const LOGITS: [f32; 8] = [1.0, 3.0, 0.5, 2.5, 2.0, -1.0, 1.5, 0.0];

fn sampler(fields: &Value, vocabulary: &Arc<Vocabulary>) -> Result<Sampler, SamplingError> {
    start(&settings(fields), vocabulary, &[])
}

fn start(
    settings: &Settings,
    vocabulary: &Arc<Vocabulary>,
    prompt: &[u32],
) -> Result<Sampler, SamplingError> {
    Sampler::new(&compile(settings, vocabulary)?, prompt, 0)
}

/// Within what one caller of a server may have.
fn compile(
    settings: &Settings,
    vocabulary: &Arc<Vocabulary>,
) -> Result<Arc<CompiledSettings>, SamplingError> {
    let share = Budget::new(Limits::default()).share();
    CompiledSettings::new(settings.clone().into(), vocabulary, share.reservation())
}

fn draw(sampler: &mut Sampler, logits: &[f32], count: usize) -> Vec<u32> {
    (0..count).map(|_| sampler.sample(logits).unwrap().token).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, SamplingError>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
