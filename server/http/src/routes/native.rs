//! The replies of `POST /completion` and `POST /infill`.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_wire::reply::{Completion, CompletionFrame, Selection};

use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::reply;

pub struct Native(pub Selection);

impl Dialect for Native {
    fn whole(self, results: &mut [Completion], tally: &Tally) -> Result<Response, ApiError> {
        match results {
            [only] => reply::json(tally, &self.0.of(only)),
            _ => {
                reply::json(tally, &results.iter().map(|each| self.0.of(each)).collect::<Vec<_>>())
            }
        }
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        events.data(frame);
    }

    fn finish(&mut self, result: &mut Completion, _last: bool, events: &mut Events) {
        events.data(&self.0.of(result));
    }
}
