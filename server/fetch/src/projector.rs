//! Which of a source's projectors goes with a model.

use std::cmp::Reverse;

use crate::names::{is_gguf, is_later_part, is_projector};

/// For a model whose name does not tell, and for no model.
const USUAL_BITS: u32 = 16;
/// Words that tell no projector from another.
const COMMON_WORDS: [&str; 3] = ["mmproj", "model", "gguf"];

/// The one in the nearest folder, then with the likest name, then with the nearest count of bits.
pub(crate) fn best<'a>(files: impl IntoIterator<Item = &'a str>, model: &str) -> Option<&'a str> {
    let (own_words, own_bits) = (words(model), bits(model));
    let rank = |file: &&'a str| {
        let shared = folders(file).zip(folders(model)).take_while(|(a, b)| a == b).count();
        let is_foreign = |word: &&String| {
            !own_words.contains(word)
                && !COMMON_WORDS.contains(&&***word)
                && bits_of(word).is_none()
        };
        let foreign = words(file).iter().filter(is_foreign).count();
        (Reverse(shared), folders(file).count(), foreign, bits(file).abs_diff(own_bits), *file)
    };
    let is_one = |file: &&str| is_gguf(file) && is_projector(file) && !is_later_part(file);
    files.into_iter().filter(is_one).min_by_key(rank)
}

/// That of `model`, unless it is a projector itself.
pub(crate) fn of<'a>(model: &str, files: &'a [String]) -> Option<&'a str> {
    best(files.iter().map(String::as_str), model).filter(|_| !is_projector(model))
}

fn folders(file: &str) -> impl Iterator<Item = &str> {
    file.rsplit_once('/').into_iter().flat_map(|(folder, _)| folder.split('/'))
}

fn words(file: &str) -> Vec<String> {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    name.split(['-', '.']).map(Into::into).collect()
}

fn bits(file: &str) -> u32 {
    words(file).iter().rev().find_map(|word| bits_of(word)).unwrap_or(USUAL_BITS)
}

/// Of a word such as `q4_k_m` or `bf16`.
fn bits_of(word: &str) -> Option<u32> {
    let kinds = ["q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"];
    kinds.iter().find_map(|kind| word.strip_prefix(kind)?.split('_').next()?.parse().ok())
}
