//! The positions from which a later request is likely to go on.
//!
//! Paged keys and values serve any prefix. A window or a recurrent state serves one position, so
//! those are kept where they will be wanted.

/// A chat template may word the last few tokens of a prompt differently in the next turn, so a
/// prompt's mark is this far before its end.
pub const PROMPT_TAIL: usize = 16;

/// Why a state is kept, from the least reason to the best.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// A sequence merely came by.
    #[default]
    Passed,
    /// A prompt or an answer ended there, or a request went on from there.
    Turn,
    /// Texts part there, as after a system prompt.
    Branch,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Marks {
    /// What the sequence did not have to compute.
    pub start: usize,
    /// Where it left the paged cache's text, if it had to start before that.
    pub branch: Option<usize>,
    pub prompt: usize,
    /// The end of its last picture, if it computes that. Another question about it goes on from there.
    pub picture: Option<usize>,
}

impl Marks {
    /// The best first.
    pub fn all(self) -> impl Iterator<Item = (usize, Worth)> {
        let turns = [self.prompt, self.start]
            .into_iter()
            .chain(self.picture)
            .map(|position| (position, Worth::Turn));
        self.branch.map(|position| (position, Worth::Branch)).into_iter().chain(turns)
    }
}
