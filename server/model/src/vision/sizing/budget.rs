//! Gemma 4's: every picture is made as large as a budget of embeddings allows.

use penstock_picture::Size;

use super::plan::{Bounds, MOST_EMBEDDINGS, Plan, Sizing};

/// The largest that the released models were trained on.
const LARGEST_TRAINED: usize = 1120;

#[derive(Debug)]
pub struct Budget {
    /// The pixels along a side of what gives one embedding.
    span: usize,
    own: usize,
    highest: usize,
    embeddings: usize,
}

impl Budget {
    /// `reach` is how many embeddings in a line have a position.
    pub fn new(span: usize, own: usize, reach: usize) -> Self {
        let highest = reach.clamp(LARGEST_TRAINED, MOST_EMBEDDINGS);
        Self { span, own, highest, embeddings: own }
    }
}

impl Sizing for Budget {
    fn bound(&mut self, bounds: Bounds) -> Result<(), String> {
        bounds.check(1..=self.highest, self.highest)?;
        self.embeddings = bounds.max.unwrap_or(self.own.max(bounds.min.unwrap_or(0)));
        Ok(())
    }

    fn most_in_tile(&self) -> usize {
        self.embeddings
    }

    fn plan(&self, size: Size) -> Result<Plan, String> {
        let Self { span, embeddings, .. } = *self;
        let factor = ((embeddings * span * span) as f64 / size.area() as f64).sqrt();
        let count = |side: usize| (factor * side as f64 / span as f64) as usize;
        let line = |long: usize, short: usize| (long / short).clamp(1, embeddings);
        let (across, down) = match (count(size.width), count(size.height)) {
            (_, 0) => (line(size.width, size.height), 1),
            (0, _) => (1, line(size.height, size.width)),
            counts => counts,
        };
        Ok(Plan::whole(Size::new(across * span, down * span)))
    }
}
