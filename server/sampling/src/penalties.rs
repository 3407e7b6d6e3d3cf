//! The repeat, frequency and presence penalties.

use penstock_policy::Settings;

use crate::candidates::Candidates;

/// How often each token occurs in the window, kept up as the history grows.
#[derive(Clone)]
pub(crate) struct Penalties {
    window: usize,
    /// Sorted by token, with no zero count.
    counts: Vec<(u32, u32)>,
}

impl Penalties {
    pub fn new(settings: &Settings, history: &[u32]) -> Self {
        let window = settings.repeat_last_n.capacity();
        let mut seen = history[history.len().saturating_sub(window)..].to_vec();
        seen.sort_unstable();
        let counts = seen.chunk_by(u32::eq).map(|run| (run[0], run.len() as u32)).collect();
        Self { window, counts }
    }

    /// Moves the window on by the newest token of `history`.
    pub fn advance(&mut self, history: &[u32]) {
        let Some((&newest, before)) = history.split_last() else { return };
        match self.find(newest) {
            Ok(index) => self.counts[index].1 += 1,
            Err(index) => self.counts.insert(index, (newest, 1)),
        }
        if let Some(Ok(index)) = self.leaving(before).map(|token| self.find(token)) {
            self.counts[index].1 -= 1;
            if self.counts[index].1 == 0 {
                self.counts.remove(index);
            }
        }
    }

    /// The token that leaves the window when one more joins `history`.
    pub fn leaving(&self, history: &[u32]) -> Option<u32> {
        history.len().checked_sub(self.window).map(|position| history[position])
    }

    pub fn counts(&self) -> &[(u32, u32)] {
        &self.counts
    }

    pub fn apply(&self, candidates: &mut Candidates, settings: &Settings) {
        let repeat = settings.repeat_penalty;
        candidates.edit(&self.counts, |logit, count| {
            let scaled = if logit <= 0.0 { logit * repeat } else { logit / repeat };
            scaled - (count as f32 * settings.frequency_penalty + settings.presence_penalty)
        });
    }

    fn find(&self, token: u32) -> Result<usize, usize> {
        self.counts.binary_search_by_key(&token, |&(token, _)| token)
    }
}
