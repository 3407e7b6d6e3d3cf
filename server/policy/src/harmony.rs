//! Harmony, in which gpt-oss answers with several messages. Each has a header that names its channel
//! and perhaps a recipient: `<|start|>assistant<|channel|>commentary to=functions.f<|message|>`.

pub const ROLE: &str = "<|start|>assistant";
pub const ANALYSIS: &str = "<|channel|>analysis<|message|>";
pub const COMMENTARY: &str = "<|channel|>commentary<|message|>";
pub const FINAL: &str = "<|channel|>final<|message|>";
/// It ends a header.
pub const BODY: &str = "<|message|>";
/// It ends a message, and not the answer.
pub const END: &str = "<|end|>";
pub const MARKERS: [&str; 5] = ["<|start|>", CHANNEL, "<|constrain|>", BODY, END];

const CHANNEL: &str = "<|channel|>";
const RECIPIENT: &str = "to=functions.";
/// The prompt has the role of the first message, so its header may begin further on.
const STARTS: [&str; 3] = ["<|start|>", CHANNEL, "to="];
const MAX_HEADER_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Absent,
    /// More text could make it one.
    Possible,
    /// Its first marker is whole, so it is no text even if the answer ends here.
    Begun,
    /// With its length.
    Whole(usize, Message),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    Reasoning,
    Text,
    /// It holds the index of the function.
    Call(usize),
}

impl Header {
    /// Reads the start of a message. One to a recipient that is none of `names` is no call.
    pub fn read(text: &[u8], names: &[String]) -> Self {
        let window = &text[..text.len().min(MAX_HEADER_BYTES)];
        let rest = window.trim_ascii_start();
        let starts = STARTS.map(str::as_bytes);
        if !starts.iter().any(|start| rest.starts_with(start) || start.starts_with(rest)) {
            return Self::Absent;
        }
        let body = after(window, BODY);
        let header = &window[..window.len() - body.map_or(0, <[u8]>::len)];
        match (after(header, END), body) {
            (Some(next), _) => Self::unended(&header[..header.len() - next.len()]),
            (None, Some(_)) => Self::Whole(header.len(), Message::of(header, names)),
            _ if window.len() == MAX_HEADER_BYTES => Self::unended(window),
            _ if starts[..2].iter().any(|start| rest.starts_with(start)) => Self::Begun,
            _ => Self::Possible,
        }
    }

    /// gpt-oss sometimes leaves out [`BODY`], and writes on from the channel's marker or its name.
    /// Only the final channel is meant for the user.
    pub fn unended(message: &[u8]) -> Self {
        let Some(rest) = after(message, CHANNEL) else { return Self::Absent };
        let (text, kind) = match rest.strip_prefix(b"final") {
            Some(text) => (text, Message::Text),
            None => (rest.strip_prefix(b"analysis").unwrap_or(rest), Message::Reasoning),
        };
        Self::Whole(message.len() - text.len(), kind)
    }
}

impl Message {
    fn of(header: &[u8], names: &[String]) -> Self {
        let recipient = after(header, RECIPIENT).unwrap_or_default();
        let is_called = |(_, name): &(usize, &String)| {
            matches!(recipient.strip_prefix(name.as_bytes()), Some([b' ' | b'<', ..]))
        };
        match names.iter().enumerate().filter(is_called).max_by_key(|(_, name)| name.len()) {
            Some((index, _)) => Self::Call(index),
            None if after(header, "<|channel|>analysis").is_some() => Self::Reasoning,
            None => Self::Text,
        }
    }
}

/// What follows the first `marker`.
fn after<'a>(text: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    let at = text.windows(marker.len()).position(|it| it == marker.as_bytes())?;
    Some(&text[at + marker.len()..])
}
