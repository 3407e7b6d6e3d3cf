//! The queue of steps. `submit` puts a whole step on the GPUs' streams, the copy of its results
//! included, and `wait` only waits for its end.

use std::collections::VecDeque;

use penstock_backend::{Backend, BackendInfo, Batch, Error, Graph, KvPool, Outputs, Value, Want};

use crate::cache::POOLS;
use crate::driver::{Event, Pinned};
use crate::needs::Needs;
use crate::stage::Stage;
use crate::state_transfer::StateTransfers;
use crate::step::Step;
use crate::tops::{self, Answer};
use crate::transfer::Transfers;

/// The engine submits one step ahead of the one that it waits for.
const MOST_FLIGHTS: usize = 2;

pub struct CudaBackend {
    info: BackendInfo,
    /// Dropping them waits for the GPUs, so they come before the memory that the GPUs copy.
    stages: Vec<Stage>,
    /// For each of [`POOLS`].
    transfers: [Transfers; 2],
    state_transfers: StateTransfers,
    flights: VecDeque<Flight>,
    spare: Vec<Staging>,
    needs: Needs,
    logits: Value,
    hidden_width: usize,
    /// What the newest submitted step wants.
    last_wants: Vec<Want>,
    /// After one, nobody knows what the streams hold, so nothing more is done.
    failure: Option<Error>,
}

/// The host's side of a step's copies.
struct Staging {
    tables: Pinned,
    /// Candidates, then hidden states, then the rows of logits that were asked for.
    results: Pinned,
}

struct Flight {
    end: Event,
    staging: Staging,
    wants: Vec<Want>,
    layout: Layout,
    /// The pool of each export.
    exports: Vec<KvPool>,
}

/// How to read a step's results.
#[derive(Default)]
struct Layout {
    /// The words of candidates, and of hidden states.
    sizes: [usize; 2],
    answers: Vec<Answer>,
}

impl CudaBackend {
    pub fn new(
        mut info: BackendInfo,
        graph: &Graph,
        stages: Vec<Stage>,
        needs: Needs,
    ) -> Result<Self, Error> {
        let [full, window] = POOLS.map(|pool| Transfers::new(&stages, pool, MOST_FLIGHTS));
        let transfers = [full?, window?];
        [info.kv_bytes_per_token, info.window_bytes_per_token] =
            transfers.each_ref().map(|it| it.bytes_per_token);
        info.draws = true;
        let (logits, hidden_width) = (graph.logits(), graph.hidden_width().unwrap_or(0));
        let (gpu, limits) = (&stages[0].gpu, needs.bounds.limits);
        let results = tops::most_result_words(limits.logits, logits.width())
            + limits.rows * hidden_width
            + limits.logits * logits.width();
        let staging = |_| {
            Ok(Staging {
                tables: Pinned::new(gpu, needs.words() + needs.embedding_words())?,
                results: Pinned::new(gpu, results)?,
            })
        };
        Ok(Self {
            transfers,
            state_transfers: StateTransfers::new(&stages, MOST_FLIGHTS)?,
            info,
            spare: (0..MOST_FLIGHTS).map(staging).collect::<Result<_, Error>>()?,
            stages,
            flights: VecDeque::new(),
            needs,
            logits,
            hidden_width,
            last_wants: Vec::new(),
            failure: None,
        })
    }

    fn queue(&mut self, batch: &Batch) -> Result<(), Error> {
        for stage in &self.stages {
            batch.copies.iter().try_for_each(|&copy| stage.copy_block(copy))?;
        }
        self.transfers.iter_mut().try_for_each(|it| it.queue_imports(&self.stages, batch))?;
        self.state_transfers.queue_imports(&self.stages, batch)?;
        // The staging stays among the spares until the step is whole, so that it outlives a failure.
        let layout = self.run(batch)?;
        let end = self.stages[self.stages.len() - 1].gpu.mark()?;
        self.transfers.iter_mut().try_for_each(|it| it.queue_exports(&self.stages, batch))?;
        self.state_transfers.queue_exports(&self.stages, batch)?;
        let staging = self.spare.pop().expect("there is a spare");
        self.last_wants = batch.wants().collect();
        let (wants, exports) =
            (self.last_wants.clone(), batch.exports.iter().map(|it| it.pool).collect());
        self.flights.push_back(Flight { end, staging, wants, layout, exports });
        Ok(())
    }

    fn run(&mut self, batch: &Batch) -> Result<Layout, Error> {
        if batch.rows().next().is_none() {
            return Ok(Layout::default());
        }
        let step = Step::new(batch, &mut self.needs);
        let Staging { tables, results } = self.spare.last_mut().expect("there is a spare");
        tables.words()[..step.words.len()].copy_from_slice(&step.words);
        for index in 0..self.stages.len() {
            let (earlier, [stage, ..]) = self.stages.split_at_mut(index) else { unreachable!() };
            let words =
                if stage.program.takes_embeddings() { step.words.len() } else { step.table_words };
            let to = stage.tables.holding(4 * words);
            // SAFETY: each GPU waits for the one before it, and the staging for the last.
            unsafe { tables.upload(&stage.gpu, to, 0..words)? };
            stage.run(&step, earlier.last())?;
        }

        let (last, earlier) = self.stages.split_last().expect("there is a stage");
        for stage in earlier.iter().filter(|stage| step.result_words > 0 && stage.embeds()) {
            let bytes = 4 * step.kept.entries;
            stage.gpu.take(stage.best.holding(bytes), &last.gpu, last.best.address(), bytes)?;
        }

        let (width, first_row) = (self.logits.width(), last.address(self.logits));
        let rows = (0..).zip(&step.answers).filter(|(_, answer)| answer.has_logits);
        let rows = rows.map(|(row, _)| (first_row + 4 * (row * width) as u64, width));
        let sizes = [step.result_words, step.hidden.entries * self.hidden_width];
        let (mut at, sources) = (0, [last.candidates.address(), last.hidden.address()]);
        for (from, words) in sources.into_iter().zip(sizes).chain(rows) {
            // SAFETY: the staging is left alone until the step's end has been waited for.
            unsafe { results.download(&last.gpu, at, from, words)? };
            at += words;
        }
        Ok(Layout { sizes, answers: step.answers })
    }

    fn collect(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        self.flights[0].end.wait()?;
        let Flight { mut staging, wants, layout: Layout { sizes, answers }, exports, .. } =
            self.flights.pop_front().expect("it was there");
        let (candidates, floats) = staging.results.words().split_at(sizes[0]);
        let (mut candidates, mut answers) = (candidates, answers.into_iter());
        // SAFETY: any four bytes are a float, with the same alignment.
        let (mut hidden, mut logits) = unsafe { floats.align_to::<f32>().1 }.split_at(sizes[1]);
        let (width, short) = (self.logits.width(), "the results have a row for each want");
        outputs.clear();
        let [full, window] = self.transfers.each_mut().map(Transfers::collect);
        let mut of_pools = [full?.into_iter(), window?.into_iter()];
        outputs.exports.extend(exports.iter().filter_map(|&pool| of_pools[pool as usize].next()));
        outputs.exports.extend(self.state_transfers.collect()?);
        for want in wants {
            if want == Want::Hidden {
                outputs.push_hidden(hidden.split_off(..self.hidden_width).expect(short));
            } else {
                let answer = answers.next().expect(short);
                let row = logits.split_off(..if answer.has_logits { width } else { 0 });
                answer.read(&mut candidates, row.expect(short), outputs);
            }
        }
        self.spare.push(staging);
        Ok(())
    }

    fn unless_failed(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Backend for CudaBackend {
    fn info(&self) -> &BackendInfo {
        &self.info
    }

    fn submit(&mut self, batch: Batch) -> Result<(), Error> {
        batch.validate(&self.info, &self.last_wants)?;
        self.needs.bounds.limits.check(&batch)?;
        if self.flights.len() == MOST_FLIGHTS && self.failure.is_none() {
            return Err(Error::Step(format!("{MOST_FLIGHTS} are queued already")));
        }
        self.unless_failed(|backend| backend.queue(&batch))
    }

    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        if self.flights.is_empty() && self.failure.is_none() {
            return Err(Error::nothing_queued());
        }
        self.unless_failed(|backend| backend.collect(outputs))
    }

    fn check_device(&mut self) -> Result<(), Error> {
        self.unless_failed(|backend| backend.stages.iter().try_for_each(Stage::check_device))
    }
}
