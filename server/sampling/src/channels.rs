//! Follows the [messages](penstock_policy::harmony) of an answer that has channels.

use penstock_policy::Markup;
use penstock_policy::harmony::{END, Header, Message};

/// The message that is being read, once its header is over.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Channels(Option<Body>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Body {
    Text,
    Reasoning,
    /// It ends the answer.
    Call,
}

impl Channels {
    /// Once a byte is added to `undecided`: how many of those are text, and how many then are not.
    pub fn read(&mut self, undecided: &[u8], markup: &Markup) -> (usize, usize) {
        let all = undecided.len();
        let body = match self.0 {
            Some(body) => body,
            None => match Header::read(undecided, &markup.names) {
                Header::Possible | Header::Begun => return (0, 0),
                Header::Absent => *self.0.insert(Body::Text),
                // It stays in the content, and is not spared.
                Header::Whole(_, Message::Reasoning) if markup.reasoning.is_none() => {
                    *self.0.insert(Body::Text)
                }
                // Its header never ended, and the message is over already.
                Header::Whole(..) if undecided.ends_with(END.as_bytes()) => return (0, all),
                Header::Whole(length, message) => {
                    self.0 = Some(match message {
                        Message::Text => Body::Text,
                        Message::Reasoning => Body::Reasoning,
                        Message::Call(_) => Body::Call,
                    });
                    return (0, length);
                }
            },
        };
        let is_begun = |length: &usize| undecided.ends_with(&END.as_bytes()[..*length]);
        let of_end = (1..=END.len()).rfind(is_begun).unwrap_or(0);
        let ended = if of_end == END.len() { of_end } else { 0 };
        self.0.take_if(|body| ended > 0 && *body != Body::Call);
        match body {
            Body::Text => (all - of_end, ended),
            Body::Reasoning => (0, all - of_end + ended),
            Body::Call => (0, all),
        }
    }

    /// Whether `undecided` is text, if the answer ends with it.
    pub fn ends_with_text(self, undecided: &[u8]) -> bool {
        self.0.map_or_else(|| Header::read(undecided, &[]) != Header::Begun, |it| it == Body::Text)
    }
}
