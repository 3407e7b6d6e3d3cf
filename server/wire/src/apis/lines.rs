//! A message's content while it is put together: a line for each part, and pictures between them.

use crate::request::{Boundary, ChatMessage};

#[derive(Default)]
pub struct Lines {
    text: Option<String>,
    boundaries: Vec<Boundary>,
    last: Last,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Last {
    #[default]
    Line,
    Part,
    Picture,
}

impl Lines {
    /// What [`Self::add_part`] or [`Self::add_picture`] may take, in a list that doubles.
    pub const PART_BYTES: usize = 6 * size_of::<Boundary>();

    pub fn add(&mut self, line: &str) {
        match &mut self.text {
            Some(text) if self.last == Last::Picture => text.push_str(line),
            Some(text) => text.extend(["\n", line]),
            None => self.text = Some(line.into()),
        }
        self.last = Last::Line;
    }

    /// A part that is plain text. Beside pictures, a template joins those in its own way.
    pub fn add_part(&mut self, text: &str) {
        if self.last == Last::Part {
            self.boundaries.push(Boundary { offset: self.bytes(), picture: None });
        }
        self.add(text);
        self.last = Last::Part;
    }

    pub fn add_picture(&mut self, index: usize) {
        let offset = self.text.get_or_insert_default().len();
        self.boundaries.push(Boundary { offset, picture: Some(index) });
        self.last = Last::Picture;
    }

    pub fn prepend(&mut self, start: &str) {
        self.text = Some([start, self.text.as_deref().unwrap_or_default()].concat());
        self.boundaries.iter_mut().for_each(|boundary| boundary.offset += start.len());
    }

    /// Whether no part was added, not even an empty one.
    pub fn is_empty(&self) -> bool {
        self.text.is_none()
    }

    /// Of its text.
    pub fn bytes(&self) -> usize {
        self.text.as_ref().map_or(0, String::len)
    }

    /// For lines that have no pictures.
    pub fn finish(self) -> String {
        self.text.unwrap_or_default()
    }

    pub fn into_message(self, role: &str) -> ChatMessage {
        let mut message = ChatMessage::new(role, self.text.unwrap_or_default());
        if self.boundaries.iter().any(|boundary| boundary.picture.is_some()) {
            message.boundaries = self.boundaries;
        }
        message
    }

    /// On a new line of the message.
    pub fn append_to(self, message: &mut ChatMessage) {
        let more = self.into_message("");
        if !message.content.is_empty() && !more.content.is_empty() {
            message.content.push('\n');
        }
        let start = message.content.len();
        let moved = |boundary: Boundary| Boundary { offset: start + boundary.offset, ..boundary };
        message.boundaries.extend(more.boundaries.into_iter().map(moved));
        message.content.push_str(&more.content);
    }
}

impl From<String> for Lines {
    fn from(text: String) -> Self {
        Self { text: Some(text), ..Self::default() }
    }
}
