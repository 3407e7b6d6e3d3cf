//! The handle that callers hold.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use penstock_backend::{BackendInfo, Want, transfer_tokens};
use penstock_model::{Model, Tokenizer};
use penstock_sampling::{SamplingError, Vocabulary, VocabularyData};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::oneshot;

use crate::embedding::prepare;
use crate::scheduler::{Scheduler, Sequence};
use crate::sleep::Sleeper;
use crate::speculation::Drafter;
use crate::stats::SharedStats;
use crate::stepper::{Message, Stepper};
use crate::task::{Report, Task};
use crate::{
    Adapters, EngineConfig, EngineError, Generation, Request, RequestError, Stats, TenantId,
};

/// A loaded model and the thread that runs it. The thread ends once every clone is dropped and its
/// requests are done.
#[derive(Debug, Clone)]
pub struct Engine {
    info: Arc<EngineInfo>,
    vocabulary: Arc<Vocabulary>,
    adapters: Adapters,
    inbox: Sender<Message>,
    stats: SharedStats,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineInfo {
    pub backend: BackendInfo,
    /// The most tokens in one sequence.
    pub context_size: usize,
    pub slots: usize,
}

impl Engine {
    /// Loads the model's weights onto the device, which takes a while.
    pub fn start(model: &Model, config: EngineConfig) -> Result<Self, EngineError> {
        let (context_size, slots) = (config.context_for(model), config.slots.get());
        if config.sleep_after.is_some() {
            let draft = config.speculation.draft_model.as_ref().map(|draft| &draft.model);
            draft.into_iter().chain([model]).try_for_each(Model::record_checksums)?;
        }
        let drafter = Drafter::new(&config, model)?;
        let backend = config.load(model, context_size)?;
        let info = Arc::new(EngineInfo { backend: backend.info().clone(), context_size, slots });
        let vocabulary = Arc::new(vocabulary(model.tokenizer())?);

        let mut scheduler =
            Scheduler::new(slots, config.batch_tokens.get(), info.backend.kv.blocks);
        scheduler.rows_beside_streams = info.backend.rows_beside_streams;
        scheduler.is_continuous = config.continuous_batching;
        scheduler.transfer_tokens = transfer_tokens(info.backend.kv_bytes_per_token);
        let (stats, (inbox, arrivals)) = (SharedStats::default(), channel());
        let mut stepper =
            Stepper::new(backend, scheduler, drafter, stats.clone(), Report::default());
        let adapters = Adapters::new(model.info().adapters.len());
        let engine = Self { info, vocabulary, adapters, inbox, stats: stats.clone() };
        let sleeper = config.sleep_after.map(|_| Sleeper { model: model.clone(), config });
        let serve = move || {
            let stop = |outcome: thread::Result<Result<(), String>>| match outcome {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => stats.fail(cause),
                Err(_) => stats.fail("a step panicked; see the log".into()),
            };
            // The cause is set before the stepper is dropped, which is how its clients learn of it.
            let mut run =
                || stepper.serve(None, &arrivals, None).map(drop).map_err(|e| e.to_string());
            match sleeper {
                None => stop(catch_unwind(AssertUnwindSafe(&mut run))),
                Some(sleeper) => {
                    stop(catch_unwind(AssertUnwindSafe(|| sleeper.serve(stepper, &arrivals))));
                }
            }
        };
        thread::Builder::new().name("engine".into()).spawn(serve).map_err(EngineError::Thread)?;
        Ok(engine)
    }

    /// Checks a request and queues it. Any grammar is compiled on the calling thread.
    pub fn submit(&self, request: Request) -> Result<Generation, RequestError> {
        self.submit_with(request, |_| {})
    }

    pub(crate) fn submit_with(
        &self,
        request: Request,
        adjust: impl FnOnce(&mut Sequence<Task>),
    ) -> Result<Generation, RequestError> {
        request.slot.map(|slot| self.check_slot(slot)).transpose()?;
        let adapters = self.adapters.of_request(&request.settings.lora)?;
        let (events, receiver) = unbounded_channel();
        let mut sequence =
            Task::sequence(request, &self.vocabulary, self.info.context_size, events)?;
        prepare(&mut sequence, &self.info.backend)?;
        sequence.adapters = adapters;
        adjust(&mut sequence);
        // On the host's own thread the logits are at hand, and the sampler selects as fast.
        if self.info.backend.asynchronous && sequence.want == Want::Logits {
            let padding = self.info.backend.vocabulary_size.saturating_sub(self.vocabulary.size());
            sequence.want = sequence.owner.narrower_want(padding).unwrap_or(Want::Logits);
        }
        self.stats.count_submitted(sequence.tenant.id);
        self.inbox.send(Message::Run(Box::new(sequence))).map_err(|_| self.stats.stopped())?;
        Ok(Generation::new(receiver, self.stats.clone()))
    }

    /// Runs `work` on the engine's thread, once the step in progress has ended.
    pub(crate) async fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Scheduler<Task>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let (reply, result) = oneshot::channel();
        // If the thread has ended, the message is dropped, and `reply` with it.
        let _ = self.inbox.send(Message::Visit(Box::new(|scheduler| {
            let _ = reply.send(work(scheduler));
        })));
        result.await.map_err(|_| self.stats.stopped())
    }

    /// Names the tenants that can still call. A slot keeps each tenant's last sequence, sampler and
    /// all, and lets go of the others'.
    pub fn keep_tenants(&self, tenants: BTreeSet<TenantId>) {
        let keep = move |scheduler: &mut Scheduler<Task>| scheduler.keep_tenants(&tenants);
        // An engine that has stopped keeps nothing.
        let _ = self.inbox.send(Message::Visit(Box::new(keep)));
    }

    pub(crate) fn check_slot(&self, slot: usize) -> Result<(), RequestError> {
        let slots = self.info.slots;
        if slot < slots { Ok(()) } else { Err(RequestError::NoSuchSlot { slot, slots }) }
    }

    pub fn info(&self) -> &EngineInfo {
        &self.info
    }

    /// The figures as of the last step. It never waits for the step in progress.
    pub fn stats(&self) -> Stats {
        self.stats.read()
    }

    pub fn adapters(&self) -> &Adapters {
        &self.adapters
    }

    /// The tables that this engine's samplers share.
    pub fn vocabulary(&self) -> &Arc<Vocabulary> {
        &self.vocabulary
    }
}

fn vocabulary(tokenizer: Arc<Tokenizer>) -> Result<Vocabulary, SamplingError> {
    let ids = 0..tokenizer.vocabulary_size() as u32;
    let data = VocabularyData {
        pieces: ids.clone().map(|id| tokenizer.token_bytes(id).to_vec()).collect(),
        control_tokens: ids.filter(|&id| tokenizer.is_control(id)).collect(),
        end_tokens: tokenizer.end_tokens().to_vec(),
        suppressed_tokens: tokenizer.suppressed_tokens().to_vec(),
    };
    Vocabulary::new(data, move |text, parse_special| tokenizer.encode(text, false, parse_special))
}
