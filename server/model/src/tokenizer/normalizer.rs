//! A `tokenizer.json` normalizer, applied without the library's map from each byte back to its
//! source, which takes some fifty times the text.

use std::borrow::Cow;

use tokenizers::normalizers::BertNormalizer;
use tokenizers::{NormalizedString, NormalizerWrapper};
use unicode_normalization_alignments::UnicodeNormalization;

use super::charsmap::Charsmap;

const WINDOW_BYTES: usize = 2048;

#[derive(Default)]
pub(super) struct Normalizer(Vec<Step>);

enum Step {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    Prepend(String),
    Charsmap(Charsmap),
    Replace {
        old: String,
        new: String,
    },
    /// It looks at one character at a time, so a text may be cut anywhere.
    EachCharacter(NormalizerWrapper),
    Whole(NormalizerWrapper),
}

impl Normalizer {
    pub fn new(described: Option<&NormalizerWrapper>) -> Self {
        Self(described.map(steps).unwrap_or_default())
    }

    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(text.into(), |text, step| step.apply(&text).into())
    }

    /// How many times the memory of encoding grows, for the text that grows most.
    pub fn growth(&self) -> usize {
        let of_step = |step: &Step| match step {
            Step::Replace { old, new } => new.len().div_ceil(old.len()).max(1),
            // One character can become eighteen.
            Step::Nfkc | Step::Nfkd => 12,
            Step::Whole(_) => 32,
            Step::Prepend(_) | Step::Charsmap(_) => 1,
            _ => 4,
        };
        // The other steps work on what a table has lengthened.
        let of_table = |step: &Step| if let Step::Charsmap(it) = step { it.growth() } else { 1 };
        let most = self.0.iter().map(of_step).max().unwrap_or(1);
        self.0.iter().map(of_table).fold(most, usize::saturating_mul)
    }
}

impl From<Charsmap> for Normalizer {
    fn from(table: Charsmap) -> Self {
        Self(vec![Step::Charsmap(table)])
    }
}

fn steps(described: &NormalizerWrapper) -> Vec<Step> {
    use NormalizerWrapper as Library;
    vec![match described {
        Library::Sequence(all) => return all.as_ref().iter().flat_map(steps).collect(),
        Library::BertNormalizer(bert) => return bert_steps(*bert),
        Library::NFC(_) => Step::Nfc,
        Library::NFD(_) => Step::Nfd,
        Library::NFKC(_) => Step::Nfkc,
        Library::NFKD(_) => Step::Nfkd,
        Library::Prepend(step) => Step::Prepend(step.prepend.clone()),
        Library::Replace(step) => match serde_json::json!(step)["pattern"]["String"].as_str() {
            Some("") | None => Step::Whole(described.clone()),
            Some(old) => Step::Replace { old: old.into(), new: step.content.clone() },
        },
        Library::StripAccents(_)
        | Library::Lowercase(_)
        | Library::Nmt(_)
        | Library::ByteLevel(_) => Step::EachCharacter(described.clone()),
        Library::StripNormalizer(_) | Library::Precompiled(_) => Step::Whole(described.clone()),
    }]
}

/// Stripping accents starts by sorting them, which is all that spans characters.
fn bert_steps(bert: BertNormalizer) -> Vec<Step> {
    if !bert.strip_accents.unwrap_or(bert.lowercase) {
        return vec![Step::EachCharacter(bert.into())];
    }
    let before = BertNormalizer::new(bert.clean_text, bert.handle_chinese_chars, None, false);
    let after = BertNormalizer::new(false, false, Some(true), bert.lowercase);
    vec![Step::EachCharacter(before.into()), Step::Nfd, Step::EachCharacter(after.into())]
}

impl Step {
    fn apply(&self, mut text: &str) -> String {
        let letter = |(letter, _): (char, isize)| letter;
        match self {
            Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd if text.is_ascii() => text.into(),
            Self::Nfc => text.nfc().map(letter).collect(),
            Self::Nfd => text.nfd().map(letter).collect(),
            Self::Nfkc => text.nfkc().map(letter).collect(),
            Self::Nfkd => text.nfkd().map(letter).collect(),
            Self::Prepend(_) if text.is_empty() => String::new(),
            Self::Prepend(prefix) => [prefix, text].concat(),
            Self::Replace { old, new } => text.replace(old, new),
            Self::Charsmap(table) => table.apply(text),
            Self::Whole(step) => by_library(step, text),
            Self::EachCharacter(step) => {
                let mut result = String::with_capacity(text.len());
                while !text.is_empty() {
                    let window;
                    (window, text) = text.split_at(text.floor_char_boundary(WINDOW_BYTES));
                    result += &by_library(step, window);
                }
                result
            }
        }
    }
}

fn by_library(step: &NormalizerWrapper, text: &str) -> String {
    let mut text = NormalizedString::from(text);
    // Only a pattern that gives up fails, and the text then stays as it is.
    let _ = tokenizers::Normalizer::normalize(step, &mut text);
    text.get().into()
}
