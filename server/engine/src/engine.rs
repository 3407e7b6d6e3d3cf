//! The handle that callers hold.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;

use penstock_backend::BackendInfo;
use penstock_backend::graph::Op;
use penstock_budget::{Refusal, Reservation};
use penstock_model::Model;
use penstock_sampling::{SamplerFrame, SamplingError, Vocabulary};
use tokio::sync::oneshot;

use crate::cache::CacheShape;
use crate::channel::{self, Notify};
use crate::jobs::{Job, Jobs};
use crate::pictures::{TowerShape, WorkspaceClaim, Workspaces, workspace_bytes};
use crate::pool::Pool;
use crate::prepare::{Carried, Preparation, answer_bytes};
use crate::scheduler::{Pacer, RowCost, Scheduler};
use crate::sleep::Sleeper;
use crate::state::{Message, State};
use crate::stats::SharedStats;
use crate::stepper::Stepper;
use crate::task::{Report, Task};
use crate::vocabulary::vocabulary;
use crate::watchdog::Watchdog;
use crate::{
    Adapters, EngineConfig, EngineError, EngineInfo, Events, Request, RequestError, Stats, TenantId,
};

/// A loaded model and the thread that runs it. The thread ends once every clone is dropped and its
/// requests are done.
#[derive(Debug, Clone)]
pub struct Engine {
    info: Arc<EngineInfo>,
    vocabulary: Arc<Vocabulary>,
    adapters: Adapters,
    workspaces: Workspaces,
    inbox: Sender<Message>,
    stats: SharedStats,
    /// The number of the next request.
    requests: Arc<AtomicU64>,
}

impl Engine {
    /// Loads the model's weights onto the device, which takes a while.
    pub fn start(model: &Model, config: EngineConfig) -> Result<Self, EngineError> {
        if config.sleep_after.is_some() {
            let draft = config.speculation.draft_model.as_ref().map(|draft| &draft.model);
            draft.into_iter().chain([model]).try_for_each(|model| model.digests().map(drop))?;
        }
        let cache_bytes = config.cache_bytes(model)?;
        // Reading a large vocabulary leaves 100 MB of freed blocks, and weights would not reuse them.
        penstock_budget::heap::trim();
        let mut stepper = Stepper::load(model, &config)?;
        let cache = config.cache_shape(model, stepper.backend().info());
        let tower_numerics_id = stepper.tower_numerics_id();
        let info = Arc::new(EngineInfo {
            cache_bytes,
            checkpoint_distance: cache.checkpoint_distance,
            tower_identity: tower_identity(model, tower_numerics_id.as_deref())?,
            tower_numerics_id,
            tower: model.vision().map(|it| TowerShape::new(it, config.context_for(model))),
            format: cache.format.clone(),
            backend: stepper.backend().info().clone(),
            context_size: config.context_for(model),
            slots: config.slots.get(),
            embedding_width: model.info().embedding_width.max(model.info().classes),
            generates: model.info().generates,
            longest_draft: config.speculation.longest_draft(),
        });
        let (shared, (inbox, arrivals)) = (SharedStats::default(), mpsc::channel());
        let (cost, cores) = (
            row_cost(model, info.context_size),
            thread::available_parallelism().map_or(1, Into::into),
        );
        let workspaces = Workspaces::default();
        let mut state = State {
            workspaces: workspaces.clone(),
            scheduler: scheduler(&config, &info.backend, cache, cost),
            jobs: Jobs::new(info.slots),
            cost,
            report: Report::default(),
            pool: Pool::new(cores).map_err(EngineError::Thread)?,
            watchdog: Watchdog::start(config.stuck_after, shared.clone())
                .map_err(EngineError::Thread)?,
            inbox: arrivals,
            messages: Vec::new(),
            stats: shared.clone(),
            arrived: Vec::new(),
        };
        state.report.stats.kv_blocks = info.backend.kv.blocks;
        state.publish();

        let vocabulary = Arc::new(vocabulary(model.tokenizer())?);
        let adapters = Adapters::new(model.info().adapters.len());
        let sleeper = config.sleep_after.map(|_| Sleeper { model: model.clone(), config });
        let serve = move || {
            let outcome = match sleeper {
                Some(sleeper) => {
                    catch_unwind(AssertUnwindSafe(|| sleeper.serve(stepper, &mut state)))
                }
                None => catch_unwind(AssertUnwindSafe(|| {
                    stepper.serve(&mut state, None).map(drop).map_err(|error| error.to_string())
                })),
            };
            // The cause is set before the state is dropped, which closes the requests' channels.
            match outcome {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => state.stats.fail(cause),
                Err(_) => state.stats.fail("a step panicked; see the log".into()),
            }
        };
        thread::Builder::new().name("engine".into()).spawn(serve).map_err(EngineError::Thread)?;
        Ok(Self {
            info,
            vocabulary,
            adapters,
            workspaces,
            inbox,
            stats: shared,
            requests: Arc::default(),
        })
    }

    /// The bytes that [`Self::submit`] reserves, for the answers, their unread events and the decoding
    /// of pictures. A tenant's requests share that last part, and give it back once their prompts are
    /// read. Files, and keys and values that go in or come out, are the caller's to count.
    pub fn cost(&self, request: &Request) -> usize {
        let lack = |bytes| self.workspaces.lack(request.tenant.id, bytes);
        self.own_cost(request).saturating_add(workspace_bytes(request).map_or(0, lack))
    }

    /// Takes the part for decoding out of `memory`, which has the request's [cost](Self::cost). While
    /// the claim lasts, the tenant's requests need not reserve that part again.
    pub fn claim_workspace(
        &self,
        request: &Request,
        memory: &mut Reservation,
    ) -> Result<Option<WorkspaceClaim>, Refusal> {
        let rest = memory.split_off(memory.bytes().saturating_sub(self.own_cost(request)));
        let claim = |bytes| self.workspaces.claim(request.tenant.id, bytes, rest);
        workspace_bytes(request).map(claim).transpose()
    }

    fn own_cost(&self, request: &Request) -> usize {
        let each = request.prompts.iter().map(|prompt| answer_bytes(&request.work, prompt));
        each.sum::<usize>() * request.choices.get() + self.info.shared_bytes(request)
    }

    /// Checks a request and queues all its answers. `reservation` grows if it is short of the cost.
    pub fn submit(
        &self,
        request: Request,
        reservation: Reservation,
    ) -> Result<Events, RequestError> {
        self.submit_with(request, Vec::new(), reservation)
    }

    /// As [`Self::submit`], with a sampler for each answer. Its bytes are empty, or are what an engine
    /// of the same model, numerics and settings exported, which the caller must have made sure of.
    pub fn take_over(
        &self,
        request: Request,
        parts: Vec<(SamplerFrame, Vec<u8>)>,
        reservation: Reservation,
    ) -> Result<Events, RequestError> {
        if parts.len() != request.answers() {
            return Err(SamplingError::Frame("there is not one for each answer".into()).into());
        }
        let carried = parts.into_iter().map(|(frame, kv)| Carried {
            sampler: Some(frame),
            kv,
            ..Carried::default()
        });
        self.submit_with(request, carried.collect(), reservation)
    }

    pub(crate) fn submit_with(
        &self,
        request: Request,
        carried: Vec<Carried>,
        mut memory: Reservation,
    ) -> Result<Events, RequestError> {
        request.slot.map(|slot| self.check_slot(slot)).transpose()?;
        let (id, inbox) = (self.requests.fetch_add(1, Ordering::Relaxed), self.inbox.clone());
        let notify: Notify = Arc::new(move || _ = inbox.send(Message::Changed(id)));
        let mut preparation = Preparation {
            id,
            request: &request,
            info: &self.info,
            vocabulary: &self.vocabulary,
            adapters: self.adapters.of_request(&request.adapters)?,
            notify: &notify,
            claim: None,
        };
        preparation.check()?;
        memory.try_grow_to(self.own_cost(&request))?;
        preparation.claim = self.claim_workspace(&request, &mut memory)?.map(Arc::new);
        let queued = preparation.sequences(carried, &mut memory)?;

        let (tenant, answers) = (request.tenant.id, queued.len());
        let (outbox, events) = channel::open(answers, memory, notify, self.stats.clone());
        let job = Job::new((id, tenant), request.work, outbox, request.meter, queued);
        self.stats.count_submitted(tenant, answers);
        self.inbox.send(Message::Run(Box::new(job))).map_err(|_| self.stats.stopped())?;
        Ok(events)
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
        let result = tokio::select! {
            result = result => result.ok(),
            () = self.stats.failed() => None,
        };
        result.ok_or_else(|| self.stats.stopped())
    }

    /// Names the tenants that can still call. A slot keeps each tenant's last sequence, and
    /// lets go of the others'.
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

fn tower_identity(model: &Model, numerics_id: Option<&str>) -> Result<Option<String>, EngineError> {
    let Some((vision, numerics_id)) = model.vision().zip(numerics_id) else { return Ok(None) };
    let weights = (model.digests()?.weights, model.projector_digest()?);
    Ok(Some(format!("{weights:?} {numerics_id} {}", vision.settings())))
}

fn scheduler(
    config: &EngineConfig,
    backend: &BackendInfo,
    cache: CacheShape,
    cost: RowCost,
) -> Scheduler<Task> {
    let mut scheduler = Scheduler::with_cache(config.batch_tokens.get(), cache);
    scheduler.rows_beside_streams = backend.rows_beside_streams;
    scheduler.is_continuous = config.continuous_batching;
    scheduler.pacer = Some(Pacer::new(cost, 0.0));
    scheduler
}

/// A position costs a product for each dimension of a head's key and value, and those are about four
/// times as slow as the weights'. A window sees only its part of the context, and a recurrent layer
/// costs the same at any position.
fn row_cost(model: &Model, context: usize) -> RowCost {
    let products = |op: &Op| {
        let Op::Attend { shape, .. } = op else { return 0.0 };
        let seen = shape.window.map_or(context, |window| window.get().min(context));
        (shape.heads * (shape.head_size + shape.value_size)) as f64 * seen as f64 / context as f64
    };
    let products: f64 = model.graph().ops().iter().map(products).sum();
    RowCost { positions_per_row: model.info().parameters as f64 / (4.0 * products) }
}
