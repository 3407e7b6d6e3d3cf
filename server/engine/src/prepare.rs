//! From a request to its sequences, on the caller's thread, and the memory that they take.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_backend::{AdapterScales, BackendInfo, Want};
use penstock_budget::Reservation;
use penstock_model::Pooling;
use penstock_policy::Settings;
use penstock_sampling::{Sampler, SamplerFrame, SamplingError, Vocabulary};

use crate::cache::KvFormat;
use crate::channel::{FULL_BYTES, Notify};
use crate::embedding::{Pooler, rows_of};
use crate::event::{EVENT_BYTES, row_bytes};
use crate::generation::Generation;
use crate::jobs::Queued;
use crate::pictures::{self, PromptPictures, TowerShape, WorkspaceClaim};
use crate::sampling::SamplerRunner;
use crate::scheduler::{BEST, Export, SCORED_ROWS, Sequence};
use crate::scoring::Scorer;
use crate::task::{Kind, SlotUse, Task};
use crate::tiles::{PlacedTile, TileId};
use crate::{PlacedPicture, Prompt, Request, RequestError, Work};

/// A request's own records, and the first blocks of its channel.
const REQUEST_BYTES: usize = 8 << 10;
const CHANNEL_BYTES: usize = 64 * EVENT_BYTES;
/// A tile's place in a sequence, in its scorer and among its pictures.
const TILE_BYTES: usize = 4 * size_of::<PlacedTile>() + size_of::<TileId>();
/// An answer's records, in lists that may have just doubled, and its last event.
const ANSWER_BYTES: usize = 3 * size_of::<Queued>() + size_of::<Generation>() + 4 * EVENT_BYTES;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineInfo {
    pub backend: BackendInfo,
    /// The most tokens in one sequence.
    pub context_size: usize,
    pub slots: usize,
    /// What the pools of every kind take when they are full, without a draft model's.
    pub cache_bytes: usize,
    /// The tokens between checkpoints of a recurrent state, if there are any.
    pub checkpoint_distance: Option<usize>,
    /// Present if it takes pictures, and equal for engines whose towers give the same bits.
    pub tower_numerics_id: Option<String>,
    /// Equal for engines that make the same embeddings of a file.
    pub(crate) tower_identity: Option<String>,
    pub(crate) tower: Option<TowerShape>,
    pub(crate) format: KvFormat,
    pub(crate) embedding_width: usize,
    pub(crate) generates: bool,
    pub(crate) longest_draft: usize,
}

/// What an answer continues from. A sampler comes from another engine, and so may keys and values.
#[derive(Default)]
pub struct Carried {
    pub sampler: Option<SamplerFrame>,
    pub kv: Vec<u8>,
    /// Those of a slot, whose prompt has no files for them.
    pub tiles: Vec<PlacedTile>,
    /// These two are as in [`Sequence`].
    pub mark: Option<usize>,
    pub is_aside: bool,
}

impl EngineInfo {
    /// The tokens that all sequences together may hold.
    pub fn kv_tokens(&self) -> usize {
        self.backend.kv.blocks * penstock_backend::KV_BLOCK_TOKENS
    }

    /// What is exported of a prompt of `tokens`.
    pub fn export_bytes(&self, tokens: usize) -> usize {
        self.format.bytes(tokens)
    }

    /// What the request's answers share: above all, its unread events.
    pub(crate) fn shared_bytes(&self, request: &Request) -> usize {
        let mut lengths: Vec<_> = request.prompts.iter().map(|it| it.tokens.len()).collect();
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        let (answers, longest) = (request.answers(), lengths.first().copied().unwrap_or(0));
        let running = answers.min(self.slots);
        // What one step and the step ahead of it can add, and what all the answers can give.
        let (beyond, whole, own) = match &request.work {
            Work::Generate(generate) => {
                let settings = generate.settings.settings();
                let listed = settings.n_probs.min(self.backend.vocabulary_size);
                let token = EVENT_BYTES + listed * size_of::<(u32, f32)>();
                let tokens = generate.most_tokens(1, self.context_size);
                let whole = tokens.saturating_mul(token).saturating_add(longest * EVENT_BYTES);
                let beyond = running * tokens.min(3 + self.longest_draft) * token;
                (beyond, whole.saturating_mul(answers), settings.generation_prompt.len())
            }
            Work::Read { .. } => (running * 3 * EVENT_BYTES, answers * longest * EVENT_BYTES, 0),
            Work::Embed(Pooling::None) => {
                let rows: usize = lengths.iter().take(self.slots).sum();
                let rows = rows * request.choices.get().min(self.slots);
                (rows * row_bytes(self.embedding_width), FULL_BYTES, 0)
            }
            Work::Embed(_) | Work::Score => {
                let row = row_bytes(self.embedding_width);
                (2 * running * row, answers * row, 0)
            }
        };
        let score = (request.scoring.as_ref())
            .map_or(0, |it| EVENT_BYTES + it.longest_list() * size_of::<(u32, f32)>());
        let whole = whole.saturating_add((answers * longest).saturating_mul(score));
        let beyond = beyond + 2 * (SCORED_ROWS + running) * score;
        // The scores of a tile come all at once.
        let pictures = request.prompts.iter().flat_map(|prompt| &*prompt.pictures);
        let tiles = pictures.flat_map(|placed| &placed.layout.tiles).filter(|_| score > 0);
        let given = tiles.map(|tile| tile.rows.len()).max().unwrap_or(0);
        let beyond = beyond + 2 * running * given * EVENT_BYTES;
        REQUEST_BYTES + CHANNEL_BYTES + whole.min(FULL_BYTES) + beyond + own
    }
}

/// What one answer takes while it waits.
pub fn answer_bytes(work: &Work, prompt: &Prompt) -> usize {
    let sampler = match work {
        Work::Generate(generate) => Sampler::cost(&generate.settings, prompt.tokens.len()),
        _ => 0,
    };
    let tiles: usize = prompt.pictures.iter().map(|placed| placed.layout.tiles.len()).sum();
    ANSWER_BYTES + size_of_val(&*prompt.tokens) + tiles * TILE_BYTES + sampler
}

/// What a request's sequences have in common.
pub struct Preparation<'a> {
    pub id: u64,
    pub request: &'a Request,
    pub info: &'a EngineInfo,
    pub vocabulary: &'a Vocabulary,
    pub adapters: AdapterScales,
    pub notify: &'a Notify,
    /// On the memory in which its pictures are decoded.
    pub claim: Option<Arc<WorkspaceClaim>>,
}

impl Preparation<'_> {
    /// Refuses a request that this model cannot run.
    pub fn check(&self) -> Result<(), RequestError> {
        let (context_size, is_pooled) =
            (self.info.context_size, self.request.work.pooling().is_some());
        for prompt @ Prompt { tokens, .. } in &self.request.prompts {
            let prompt_tokens = tokens.len();
            if prompt_tokens == 0 {
                return Err(RequestError::EmptyPrompt);
            }
            // An embedding needs no room for an answer.
            if prompt_tokens + usize::from(!is_pooled) > context_size {
                return Err(RequestError::ContextExceeded { prompt_tokens, context_size });
            }
            self.vocabulary.check("the prompt", tokens)?;
            pictures::check(prompt, self.info.tower)?;
        }
        for named in self.request.scoring.iter().flat_map(|scoring| &*scoring.named) {
            self.vocabulary.check("prompt_logprob_ids", named)?;
        }
        let cannot = !self.info.generates && !is_pooled;
        if cannot { Err(RequestError::CannotGenerate) } else { Ok(()) }
    }

    /// Each answer takes its part of `memory`. `carried` has an item for each, or none.
    pub fn sequences(
        &self,
        carried: Vec<Carried>,
        memory: &mut Reservation,
    ) -> Result<VecDeque<Queued>, RequestError> {
        let Request { prompts, choices, work, adapters, .. } = self.request;
        let (settings, max_tokens) = match work {
            Work::Generate(generate) => {
                (generate.settings.settings().brief(), generate.max_tokens.map(Into::into))
            }
            _ => (Settings { lora: adapters.clone(), ..Settings::default() }, Some(0)),
        };
        let summary = SlotUse { settings: Arc::new(settings), max_tokens, ..SlotUse::default() };
        let (mut queued, mut carried) =
            (VecDeque::with_capacity(self.request.answers()), carried.into_iter());
        for prompt in prompts {
            for choice in 0..choices.get() as u32 {
                let summary =
                    SlotUse { choice, prompt_tokens: prompt.tokens.len(), ..summary.clone() };
                let memory = memory.split_off(answer_bytes(work, prompt));
                let carried = carried.next().unwrap_or_default();
                queued.push_back(self.sequence(queued.len(), prompt, summary, carried, memory)?);
            }
        }
        Ok(queued)
    }

    fn sequence(
        &self,
        answer: usize,
        prompt: &Prompt,
        summary: SlotUse,
        Carried { sampler: frame, kv, mut tiles, mark, is_aside }: Carried,
        mut memory: Reservation,
    ) -> Result<Queued, RequestError> {
        let (Self { request, info, .. }, length) = (self, prompt.tokens.len());
        let misfit = || SamplingError::Frame("it does not fit the prompt".into());
        let kv = info.format.accept(kv, length).ok_or_else(misfit)?;
        let (kind, want, limit, generated) = match (&request.work, request.work.pooling()) {
            (Work::Generate(generate), _) => {
                let history = prompt.history();
                let sampler = match &frame {
                    Some(frame) => Sampler::from_frame(frame, &generate.settings)?,
                    None => Sampler::new(&generate.settings, &history, summary.choice)?,
                };
                if sampler.history() != &*history {
                    return Err(misfit().into());
                }
                let runner = SamplerRunner::new(sampler, request.tenant.id, self.notify.clone());
                let (lengths, growth) = ((length, info.context_size), memory.split_off(0));
                let mut generation = Generation::new(runner, generate.clone(), lengths, growth);
                generation.pictures = prompt.pictures.iter().map(PlacedPicture::span).collect();
                // On the host's own thread the logits are at hand, and the sampler selects as fast.
                let padding = info.backend.vocabulary_size.saturating_sub(self.vocabulary.size());
                let want = generation.want(info.backend.asynchronous.then_some(padding));
                let (limit, most) = (generation.limit(), generate.most_tokens(length, lengths.1));
                (Kind::Generate(Box::new(generation)), want, limit, most)
            }
            (_, Some(pooling)) => {
                let want = if pooling == Pooling::Rank { Want::Logits } else { Want::Hidden };
                (Kind::Pool(Pooler::new(rows_of(pooling, &info.backend), length)), want, length, 0)
            }
            (_, None) => (Kind::Read, BEST, length, 0),
        };
        let is_first_choice = summary.choice == 0;
        let mut task = Task::new((self.id, answer), kind, summary, memory);
        task.pictures = PromptPictures::new(prompt, self.claim.clone());
        tiles.extend(prompt.tiles());
        // Rows that are pooled or imported give no logits.
        let is_scored = request.work.pooling().is_none() && kv.is_empty();
        task.scorer = request.scoring.clone().filter(|_| is_scored).map(|scoring| {
            let (prompt, vocabulary_size) = (prompt.tokens.clone(), self.vocabulary.size());
            Box::new(Scorer { scoring, prompt, tiles: tiles.clone(), vocabulary_size })
        });
        let unscored = 0..task.scorer.as_ref().map_or(0, |_| length - 1);
        task.pays_for_prompt = is_first_choice || !request.cache_prompt || task.scorer.is_some();
        let most_tokens = generated + if task.pays_for_prompt { length } else { 0 };

        let mut sequence = Sequence::new(task, prompt.tokens.to_vec(), want, limit);
        if let Some(TowerShape { row_token, .. }) = info.tower {
            for tile in &tiles {
                sequence.tokens[tile.rows()].fill(row_token);
            }
        }
        (sequence.tiles, sequence.has_whole_tiles) = (tiles, info.backend.sees_whole_pictures);
        (sequence.unscored, sequence.cache_salt) = (unscored, request.cache_salt);
        (sequence.mark, sequence.is_aside) = (mark.unwrap_or(sequence.mark), is_aside);
        (sequence.request, sequence.tenant) = (self.id, request.tenant);
        (sequence.reuses_cache, sequence.required_slot) = (request.cache_prompt, request.slot);
        (sequence.adapters, sequence.second_text) = (self.adapters.clone(), prompt.second_text);
        if let Some(pooling) = request.work.pooling() {
            sequence.is_indivisible = info.backend.encoder_positions.is_some();
            let wants_last = rows_of(pooling, &info.backend) == Pooling::Last;
            sequence.wants_every_row = sequence.is_indivisible || !wants_last;
        }
        if matches!(request.work, Work::Read { exports: true }) && is_first_choice {
            sequence.export = Some(Export::default());
        }
        if !kv.is_empty() {
            sequence.import(kv);
        }
        Ok(Queued { sequence, most_tokens })
    }
}
