//! An answer that needs a picture's pixels once more, when others have taken its caller's memory.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock_budget::{Budget, Limits, Refusal, Reservation, Share};
use penstock_engine::{ContextShift, Engine, Event, Events, Meter, RequestError, Work};

use super::Part::{Photo, Text};
use super::sharing::wait_until;
use super::{QWEN, case, counts, model, serve};
use crate::support::{Case, count, finish, next};

const SHARE: usize = 64 << 20;

/// At the first token it takes all of the share but `left` bytes.
#[derive(Debug)]
struct Hoarder {
    share: Share,
    left: usize,
    hoard: Mutex<Option<Reservation>>,
}

impl Hoarder {
    fn release(&self) {
        *self.hoard.lock().unwrap() = Some(self.share.reservation());
    }
}

impl Meter for Hoarder {
    fn charge(&self, _: usize, generated_tokens: usize) {
        let mut hoard = self.hoard.lock().unwrap();
        if generated_tokens > 0 && hoard.is_none() {
            wait_until(|| self.share.held() < self.left);
            let bytes = SHARE - self.share.held() - self.left;
            hoard.insert(self.share.reservation()).try_grow(bytes).unwrap();
        }
    }

    fn balance(&self) -> Option<usize> {
        None
    }

    fn end_answer(&self) {}
}

/// Its context shifts once, and its engine keeps no embeddings.
fn shifting(memory_patience: Duration) -> (Engine, Case, Arc<Hoarder>) {
    let model = model(QWEN);
    let case =
        Case { max_tokens: Some(count(8)), ..case(&model, &[Text(0, 60), Photo(1), Photo(2)]) };
    let engine = serve(&model, |config| {
        (config.context_size, config.batch_tokens) = (Some(count(case.prompt.len() + 6)), count(8));
        (config.cached_embeddings, config.memory_patience) = (0, memory_patience);
    });
    let share = Budget::new(Limits { total: SHARE, share: SHARE, floor: 0 }).share();
    let left = case.pictures[0].picture.decode_cost() / 2;
    (engine, case, Arc::new(Hoarder { share, left, hoard: Mutex::default() }))
}

fn submit(engine: &Engine, case: &Case, hoarder: &Arc<Hoarder>) -> Events {
    let mut request = case.on(engine);
    let Work::Generate(generate) = &mut request.work else { unreachable!() };
    generate.context_shift = Some(ContextShift { keep: Some(3), discard: Some(count(5)) });
    request.meter = Some(hoarder.clone());
    engine.submit(request, hoarder.share.reservation()).unwrap()
}

#[test]
fn it_waits_for_the_memory_and_then_goes_on_with_the_same_tokens() {
    let (engine, case, hoarder) = shifting(Duration::MAX);
    let events = submit(&engine, &case, &hoarder);
    wait_until(|| engine.stats().prompt_tokens >= case.prompt.len() as u64 + 52);
    assert_eq!(counts(&engine).0, 2);
    hoarder.release();
    assert_eq!(finish(events).0, finish(submit(&engine, &case, &hoarder)).0);
}

#[test]
fn it_is_refused_once_it_has_waited_too_long() {
    let (engine, case, hoarder) = shifting(Duration::ZERO);
    let mut events = submit(&engine, &case, &hoarder);
    let last = std::iter::from_fn(|| next(&mut events)).last();
    assert_eq!(last, Some(Event::Failed(RequestError::Memory(Refusal::Busy))));
    assert_eq!((counts(&engine).0, engine.stats().generated_tokens), (2, 6));
}
