//! Carries the stand-in's outputs to a machine that has no compiler for it.
//!
//! `PENSTOCK_RECORD` names a folder to write them to, and `PENSTOCK_EXPECT` one to compare them
//! with. Each holds a folder for each way of rounding.

use std::path::PathBuf;

use crate::probe::Card;

fn rounding_of(capability: i32) -> Option<&'static str> {
    match capability {
        80..90 => Some("ampere"),
        90 => Some("hopper"),
        _ => None,
    }
}

/// The outputs have `words_per_case` for each case, and no NaN with a payload. They have passed a
/// check of their own, so where the card's rounding is not known, a difference is only reported.
pub fn record_or_compare(card: &Card, instruction: &str, outputs: &[u32], words_per_case: usize) {
    let rounding = rounding_of(card.capability());
    let file_in = |variable| {
        let folder = PathBuf::from(std::env::var_os(variable)?);
        Some(folder.join(rounding.unwrap_or("hopper")).join(format!("{instruction}.bin")))
    };
    if let Some(file) = file_in("PENSTOCK_RECORD") {
        assert!(card.is_stand_in() && rounding.is_some(), "record on the stand-in, as 80 or 90");
        let bytes: Vec<u8> = outputs.iter().flat_map(|word| word.to_le_bytes()).collect();
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, bytes).unwrap();
    }
    let recorded = file_in("PENSTOCK_EXPECT").map(|file| {
        let bytes = std::fs::read(&file).unwrap_or_else(|it| panic!("{}: {it}", file.display()));
        assert_eq!(bytes.len(), 4 * outputs.len(), "{} is from other tests", file.display());
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect::<Vec<_>>()
    });
    let expected = recorded.as_deref().unwrap_or(outputs);
    let cases = outputs.chunks(words_per_case).zip(expected.chunks(words_per_case));
    // The line may follow the test's name, which has no line break after it.
    println!(
        "\n{{\"instruction\":\"{instruction}\",\"cases\":{},\"rounding\":\"{}\",\"compared\":{},\"differing\":{}}}",
        cases.len(),
        rounding.unwrap_or("unknown"),
        recorded.is_some(),
        cases.filter(|(found, expected)| found != expected).count()
    );
    if rounding.is_some() {
        assert_same(instruction, outputs, expected, words_per_case);
    }
}

pub fn assert_same(instruction: &str, found: &[u32], expected: &[u32], words_per_case: usize) {
    assert_eq!(found.len(), expected.len());
    if let Some(at) = (0..found.len()).find(|&at| found[at] != expected[at]) {
        let (case, word) = (at / words_per_case, at % words_per_case);
        panic!(
            "{instruction}: case {case}, word {word} is {:#010x}, not {:#010x}",
            found[at], expected[at]
        );
    }
}

/// For an instruction whose every bit is specified.
pub fn check_exactly(
    card: &Card,
    instruction: &str,
    found: &[u32],
    expected: &[u32],
    words: usize,
) {
    assert_same(instruction, found, expected, words);
    record_or_compare(card, instruction, found, words);
}
