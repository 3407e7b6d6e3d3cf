//! The byte-level BPE vocabulary of every tiny model: three control tokens, the 256 bytes in
//! order, then a token for each merge.

use std::sync::LazyLock;

pub const END_OF_TEXT: u32 = 0;
/// Also the BOS token, which is not added to prompts.
pub const IM_START: u32 = 1;
/// Also the EOS token.
pub const IM_END: u32 = 2;
pub(crate) const CONTROL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

/// Each of these is one token when a space comes before it.
pub const WORDS: [&str; 40] = [
    "the", "of", "and", "to", "in", "is", "it", "on", "as", "at", "water", "wheel", "gate", "flow",
    "river", "mill", "pipe", "valve", "turns", "runs", "falls", "opens", "slow", "fast", "cold",
    "deep", "one", "two", "three", "four", "five", "six", "seven", "eight", "red", "green", "blue",
    "day", "night", "stone",
];

/// Tokens that start with no space. The last has several bytes to a character.
const FRAGMENTS: [&str; 8] = ["ing", "er", "ll", "user", "!!", "12", "\n\n", "é"];

pub const CHAT_TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}\
    {% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/// As [`CHAT_TEMPLATE`], and it also takes tools, and parts. It writes `picture` for a picture.
pub fn chat_template_with_parts(picture: &str) -> String {
    "{% if tools %}{{ '<|im_start|>system\\n' }}{{ tools | tojson }}{{ '<|im_end|>\\n' }}{% endif %}\
     {% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}\
     {% if message['content'] is string %}{{ message['content'] }}\
     {% elif message['content'] %}{% for part in message['content'] %}\
     {% if part['type'] == 'image' %}PICTURE{% else %}{{ part['text'] }}{% endif %}\
     {% endfor %}{% endif %}\
     {% for call in message['tool_calls'] or [] %}{% set f = call['function'] %}\
     <tool_call>{\"name\": \"{{ f.name }}\", \"arguments\": {{ f.arguments | tojson }}}</tool_call>\
     {% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}\
     {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
        .replace("PICTURE", picture)
}

/// Each merge adds one byte to an earlier token.
static TOKENS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut tokens: Vec<Vec<u8>> = CONTROL.map(Vec::from).into();
    tokens.extend((0..=u8::MAX).map(|byte| vec![byte]));
    let words = WORDS.iter().map(|word| format!(" {word}"));
    for word in words.chain(FRAGMENTS.map(String::from)) {
        for length in 2..=word.len() {
            let prefix = word.as_bytes()[..length].to_vec();
            if !tokens.contains(&prefix) {
                tokens.push(prefix);
            }
        }
    }
    tokens
});

/// Each token's bytes, in order of id.
pub fn tokens() -> &'static [Vec<u8>] {
    &TOKENS
}

/// The id of the token whose text is exactly `text`.
pub fn id(text: &str) -> u32 {
    let id = tokens().iter().position(|token| token == text.as_bytes());
    id.unwrap_or_else(|| panic!("{text:?} is not one token")) as u32
}

/// Whether the token is visible ASCII or spaces. Tiny models much prefer these.
pub(crate) fn is_printable(id: usize) -> bool {
    let is_text = |token: &Vec<u8>| token.iter().all(|byte| (b' '..=b'~').contains(byte));
    id >= CONTROL.len() && tokens().get(id).is_some_and(is_text)
}

/// The tokens as model files spell them.
pub(crate) fn spellings() -> Vec<String> {
    tokens().iter().map(|token| spell(token)).collect()
}

/// The spellings and merges of a vocabulary whose one word is an empty line.
pub(crate) fn bytes_alone() -> (Vec<String>, Vec<String>) {
    let mut spellings = spellings();
    spellings.truncate(CONTROL.len() + 256);
    spellings.push(spell(b"\n\n"));
    (spellings, vec![format!("{0} {0}", spell(b"\n"))])
}

/// The numbered words that fill a large model's vocabulary up to `size`.
pub(crate) fn words(size: usize) -> impl Iterator<Item = String> {
    (tokens().len()..size).map(|id| format!("Ġw{id}"))
}

/// A merge for nearly each of those words, as a real vocabulary has. They never apply, since digits
/// are words of their own.
pub(crate) fn word_merges(size: usize) -> impl Iterator<Item = String> {
    (10 * tokens().len()..size).map(|id| format!("Ġw{} {}", id / 10, id % 10))
}

pub(crate) fn merges() -> Vec<String> {
    let merge = |token: &Vec<u8>| {
        let (left, right) = token.split_at(token.len() - 1);
        format!("{} {}", spell(left), spell(right))
    };
    tokens()[CONTROL.len() + 256..].iter().map(merge).collect()
}

/// GPT-2's alphabet: a byte that is not visible is spelled U+0100 plus its rank among such bytes.
fn spell(bytes: &[u8]) -> String {
    let is_visible = |byte: u8| byte.is_ascii_graphic() || (byte > 0xA0 && byte != 0xAD);
    let letter = |&byte: &u8| {
        if is_visible(byte) {
            return char::from(byte);
        }
        let rank = (0..byte).filter(|&lower| !is_visible(lower)).count();
        char::from_u32(0x100 + rank as u32).expect("it is a Latin letter")
    };
    bytes.iter().map(letter).collect()
}
