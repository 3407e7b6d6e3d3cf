//! What a chat template marks in an answer, beside the answer proper.

/// The server takes it from the template. No request field can change it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Markup {
    /// The tags that open and end a reasoning block.
    pub reasoning: Option<(&'static str, &'static str)>,
    /// A call begins with one of these and a name. A space stands for any white space, or none.
    pub call_openings: &'static [&'static str],
    /// The functions that may be called.
    pub names: Vec<String>,
    /// If not, a call counts only at the start of the answer proper. If so, the first opening also
    /// ends a reasoning block.
    pub calls_anywhere: bool,
    /// Whether the answer is [messages with headers](crate::harmony), which then say what each is.
    pub has_channels: bool,
}

impl Markup {
    /// The start of a call that ends a reasoning block which is still open.
    pub fn opening_in_reasoning(&self) -> Option<&'static str> {
        let may_call = self.calls_anywhere && !self.has_channels && !self.names.is_empty();
        self.call_openings.first().copied().filter(|_| may_call)
    }
}
