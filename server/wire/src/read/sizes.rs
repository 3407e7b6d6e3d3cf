//! The limits on a body's depth, and on the length of its strings.

use super::error::{ReadError, Reading};

const MAX_NESTING: usize = 120;
/// The keys under which an API has a picture's data.
pub const PICTURE_KEYS: [&str; 8] =
    ["image_url", "url", "data", "base64", "image", "file_data", "blob", "multimodal_data"];

/// Strings under the `spared` keys may have any length. Whether it is JSON at all is the parser's to say.
pub fn check(text: &str, longest_text: usize, spared: &[&str]) -> Reading<()> {
    let (mut depth, mut text_length, mut in_text) = (0_usize, 0, false);
    let (mut string, mut key) = (0..0, "");
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' if text_length > longest_text && !spared.contains(&key) => {
                return Err(ReadError::long_text(text_length, longest_text));
            }
            b'"' => {
                string = if in_text { string.start..at } else { at + 1..at + 1 };
                (text_length, in_text) = (0, !in_text);
            }
            b'\\' if in_text => text_length += usize::from(bytes.next().is_some()),
            _ if in_text => text_length += 1,
            b':' => key = &text[string.clone()],
            b'[' | b'{' if depth == MAX_NESTING => {
                let problem = format!("The request body is nested more than {MAX_NESTING} deep");
                return Err(ReadError::Body(problem));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
