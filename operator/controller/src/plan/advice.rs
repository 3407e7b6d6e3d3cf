//! The way out of a program's error, in the words of the resource. The program knows only flags.

use penstock_api::annotations::RERUN_GATE;

const REWORDED: [(&str, &str); 6] = [
    (
        "set HF_HOME to a writable folder",
        "set spec.pod.fsGroup to a group that may write to the claim",
    ),
    (
        "allow more memory, or use a smaller model or --quantize",
        "raise the memory in spec.pod.resources, or use a smaller model or spec.model.quantize",
    ),
    ("give -c ", "set spec.model.contextSize and spec.server.kvTokens to "),
    ("with --chat-template-file", "with --chat-template-file in spec.server.args"),
    ("--require-pictures: ", "spec.pictures.enabled: "),
    ("--mmproj names none", "spec.model.projector names none"),
];

pub fn pin_again() -> String {
    format!(
        "Put the old bytes back, or give the annotation {RERUN_GATE} a new value to pin and gate the new ones."
    )
}

/// Whether an error says that a source no longer holds its pinned bytes.
pub fn is_overwritten(error: &str) -> bool {
    ["its bytes have changed", "arrived with the wrong digest"].iter().any(|it| error.contains(it))
}

pub fn reword(error: &str) -> String {
    let error = REWORDED.iter().fold(error.to_owned(), |text, (old, new)| text.replace(old, new));
    if is_overwritten(&error) { format!("{error}. {}", pin_again()) } else { error }
}
