//! The end of a step: each row's top, and its token.

use penstock_backend::draw::LONGEST_TOP;
use penstock_backend::{Error, Value};

use super::Stage;
use crate::kernels::Kernel;
use crate::parameters::THREADS;
use crate::step::Step;
use crate::tops::{self, Top};

impl Stage {
    /// Answers the step's requests, into `candidates` and `best`.
    pub(super) fn draw(&self, step: &Step, logits: Value) -> Result<(), Error> {
        if step.capture.is_none() && step.result_words == 0 {
            return Ok(());
        }
        let (requests, width) = (step.tops.entries, logits.width());
        let spans = tops::spans(width);
        let bytes = tops::scratch_bytes(requests, step.edits.entries, width);
        let [heads, unedited, newest] = [0, 1, 2].map(|at| self.scratch[at].holding(bytes[at]));
        let top = Top {
            logits: self.address(logits),
            requests: self.table(step.tops),
            edits: self.table(step.edits),
            heads,
            unedited,
            newest,
            results: self.candidates.holding(4 * step.result_words),
            best: self.best.holding(4 * step.kept.entries),
            width: width as i32,
            groups: (spans * THREADS) as i32,
        };
        self.launch(Kernel::EditLogits, [requests, 1, 1], LONGEST_TOP, top)?;
        self.launch(Kernel::BestOfGroups, [spans, requests, 1], THREADS, top)?;
        self.launch(Kernel::Choose, [requests, 1, 1], LONGEST_TOP, top)
    }
}
