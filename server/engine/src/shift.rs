//! Which tokens go when a context is full and generation is to go on.

use std::ops::Range;

/// The sampler's history is left whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ContextShift {
    /// Leading tokens that always stay, or when absent the prompt. It is capped at four less than
    /// the context.
    pub keep: Option<usize>,
    /// How many of the next tokens go. When absent, half of them.
    pub discard: Option<std::num::NonZeroUsize>,
}

impl ContextShift {
    /// The positions to drop from a full context. The newest token is never among them, and each of the
    /// `pictures` stays or goes whole.
    pub(crate) fn dropped(
        self,
        prompt_tokens: usize,
        context_size: usize,
        pictures: &[Range<usize>],
    ) -> Option<Range<usize>> {
        let split_by = |cut: usize| pictures.iter().find(|it| it.start < cut && cut < it.end);
        let most = context_size.saturating_sub(4);
        let keep = self.keep.unwrap_or(prompt_tokens).min(most);
        let keep = split_by(keep).map_or(keep, |it| if it.end <= most { it.end } else { it.start });
        let rest = context_size - 1 - keep;
        let count = self.discard.map_or(rest / 2, |discard| discard.get().min(rest));
        (count > 0).then(|| keep..split_by(keep + count).map_or(keep + count, |it| it.end))
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;

    #[test]
    fn a_shift_stays_inside_the_context() {
        let dropped = |keep, discard, context| {
            ContextShift { keep: Some(keep), discard: NonZeroUsize::new(discard) }.dropped(
                1,
                context,
                &[],
            )
        };
        assert_eq!(dropped(0, 0, 256), Some(0..127));
        assert_eq!(dropped(10, 5, 256), Some(10..15));
        assert_eq!(dropped(10, 999, 256), Some(10..255));
        assert_eq!(dropped(999, 0, 256), Some(252..253));
        assert_eq!(dropped(0, 0, 2), None);
    }

    #[test]
    fn a_picture_stays_or_goes_whole() {
        let dropped = |keep, discard| {
            ContextShift { keep: Some(keep), discard: NonZeroUsize::new(discard) }.dropped(
                1,
                100,
                &[10..20, 30..40, 90..98],
            )
        };
        assert_eq!(dropped(15, 5), Some(20..25));
        assert_eq!(dropped(10, 21), Some(10..40));
        assert_eq!(dropped(20, 10), Some(20..30));
        assert_eq!(dropped(999, 1), Some(90..98));
    }
}
