//! Text that has the shape of a special token, such as `<|im_end|>` or `[INST]`.

const LONGEST: usize = 48;

/// Each once, in order.
pub(crate) fn all_in(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for marker in text.match_indices(['<', '[']).filter_map(|(start, _)| leading(&text[start..])) {
        if !found.contains(&marker) {
            found.push(marker);
        }
    }
    found
}

/// The text, less a marker at its end.
pub(crate) fn without_last(text: &str) -> &str {
    let start = text.rfind(['<', '[']).filter(|&at| leading(&text[at..]) == Some(&text[at..]));
    &text[..start.unwrap_or(text.len())]
}

/// Whether it is unlike the tags that people write in a prompt of their own, such as `<rules>` or `[NAME]`.
pub(crate) fn is_for_a_tokenizer(marker: &str) -> bool {
    ["<|", "<｜"].iter().any(|start| marker.starts_with(start))
        || ["|>", "_of_turn>"].iter().any(|end| marker.ends_with(end))
        || ["<s>", "</s>", "<bos>", "<eos>", "[INST]", "[/INST]"].contains(&marker)
}

fn leading(text: &str) -> Option<&str> {
    let is_tag = text.starts_with('<');
    let is_inside = |letter: char| match letter {
        _ if is_tag => !letter.is_whitespace() && !"<>".contains(letter),
        _ => letter.is_ascii_uppercase() || "/_".contains(letter),
    };
    let end = 1 + text[1..].find(|letter| !is_inside(letter))?;
    let is_closed = text[end..].starts_with(if is_tag { '>' } else { ']' });
    (is_closed && (if is_tag { 2 } else { 4 }..LONGEST).contains(&end)).then(|| &text[..=end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_told_from_other_brackets() {
        let text = "<s>[INST] a < b > [1] [A] <<SYS>> [/INST]<｜User｜>é<|end|><s>[";
        assert_eq!(all_in(text), ["<s>", "[INST]", "<SYS>", "[/INST]", "<｜User｜>", "<|end|>"]);
        assert_eq!([without_last("a<b><|end|>"), without_last("a<b>c")], ["a<b>", "a<b>c"]);
    }
}
