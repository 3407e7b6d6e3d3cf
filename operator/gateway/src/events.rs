//! Cuts a server's stream where a client may be left, and notes how far it has come.

use penstock_wire::relay::{Mark, Position};

/// An answer's position, and its text in the header of a resume.
const POSITION_BYTES: usize = 256;

#[derive(Default)]
pub struct Events {
    /// Whether the server follows each group of events with a mark.
    is_marked: bool,
    /// What has come since the last cut.
    pending: Vec<u8>,
    /// Where the event that is not yet whole begins, in `pending`.
    event_start: usize,
    lines: Lines,
    /// The events in `pending`, and those that have been let go. Comments are none.
    unsent: usize,
    pub sent: usize,
    pub delivered: Vec<Position>,
    /// Whether anything but comments has been let go.
    pub has_begun: bool,
    /// The groups of events that took the answer further than it had been.
    pub advances: u64,
    pub last_mark: Option<Mark>,
}

impl Events {
    /// Forgets what the last connection left unfinished.
    pub fn connect(&mut self, is_marked: bool) {
        (self.is_marked, self.pending, self.event_start) = (is_marked, Vec::new(), 0);
        (self.lines, self.last_mark, self.unsent) = (Lines::default(), None, 0);
    }

    /// The memory that it needs to take in so many more bytes.
    pub fn cost(&self, more: usize) -> usize {
        2 * (self.pending.len() + more) + POSITION_BYTES * self.delivered.len()
    }

    /// Gives what may now be delivered, and whether it holds more than comments. The error event of
    /// a stream that has failed is kept back, since another server may go on in its place.
    pub fn push(&mut self, chunk: &[u8]) -> (Vec<u8>, bool) {
        let (mut ready, mut has_news) = (Vec::new(), false);
        self.pending.reserve(chunk.len());
        for (index, &byte) in chunk.iter().enumerate() {
            self.pending.push(byte);
            let Some(has_fields) = self.lines.read(byte, chunk.get(index + 1)) else { continue };
            let (event, is_comment) = (&self.pending[self.event_start..], !has_fields);
            self.unsent += usize::from(has_fields);
            if let Some(mark) = Mark::parse(event).filter(|_| self.is_marked) {
                self.pending.truncate(self.event_start);
                self.note(mark);
                if mark == Mark::Failed {
                    break;
                }
                has_news = true;
            } else if self.is_marked && !(is_comment && self.event_start == 0) {
                self.event_start = self.pending.len();
                continue;
            }
            has_news |= !is_comment;
            self.sent += std::mem::take(&mut self.unsent);
            self.advances += u64::from(!self.is_marked && !is_comment);
            if ready.is_empty() {
                std::mem::swap(&mut ready, &mut self.pending);
            } else {
                ready.append(&mut self.pending);
            }
            self.event_start = 0;
        }
        if self.pending.is_empty() {
            self.pending = Vec::new();
        }
        self.has_begun |= has_news;
        (ready, has_news)
    }

    fn note(&mut self, mark: Mark) {
        self.last_mark = Some(mark);
        let Mark::At(position) = mark else { return };
        match self.delivered.binary_search_by_key(&position.answer, |known| known.answer) {
            Ok(index) => {
                let known = std::mem::replace(&mut self.delivered[index], position);
                self.advances += u64::from(position.updates > known.updates);
            }
            Err(index) => {
                self.delivered.insert(index, position);
                self.advances += 1;
            }
        }
    }

    pub fn is_marked(&self) -> bool {
        self.is_marked
    }

    /// What has not been let go.
    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }
}

/// Finds the blank lines that end events. A line ends with CR, LF or both.
#[derive(Default)]
struct Lines {
    previous: Option<u8>,
    is_in_line: bool,
    /// Whether the event has a line that is not a comment.
    has_fields: bool,
}

impl Lines {
    /// If `byte` ends an event, says whether that had fields. `next` is given if it has come.
    fn read(&mut self, byte: u8, next: Option<&u8>) -> Option<bool> {
        match (self.previous.replace(byte), byte) {
            // A pair that came together ends its line at the LF, and so leaves together.
            (_, b'\r') if next == Some(&b'\n') => self.previous = None,
            (Some(b'\r'), b'\n') => {}
            (_, b'\r' | b'\n') if self.is_in_line => self.is_in_line = false,
            (_, b'\r' | b'\n') => return Some(std::mem::take(&mut self.has_fields)),
            _ => {
                self.has_fields |= !self.is_in_line && byte != b':';
                self.is_in_line = true;
            }
        }
        None
    }
}
