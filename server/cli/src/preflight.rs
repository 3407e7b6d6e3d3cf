//! Finds what would stop a server, and says what it needs, without loading any weights.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use penstock_budget::Limits;
use penstock_engine::{Adapters, Footprint, vocabulary};
use penstock_http::PolicyCheck;
use penstock_model::{Encoding, Model, ModelInfo, Vision};
use penstock_policy::{KeyOwners, Mode};
use penstock_wire::estimate::Needs;

use crate::args::{self, AccessOptions, Command, Options, PictureOptions};
use crate::cache_size;
use crate::device::Choice;
use crate::hub::HubOptions;
use crate::pictures::TextOnly;
use crate::projector::Finding;
use crate::served_files::ServedFiles;
use crate::setup::{Checked, Opened, chat_template};

/// With no memory stated, the KV cache takes no more than the weights, or than these.
const USUAL_CACHE_BYTES: usize = 2 << 30;
const USUAL_CONTEXT: usize = 8192;
/// The driver, the compiler of the kernels, and weights on their way to the card.
const HOST_BYTES_BESIDE_A_GPU: usize = 2 << 30;

pub struct Preflight {
    served: Options,
    /// What `--quantize` would convert the weights to.
    encoding: Option<Encoding>,
    seeks_projector: bool,
}

/// What a server would serve, and the memory that it would take.
pub struct Measured {
    pub model: ModelInfo,
    pub layers: usize,
    pub vision: Result<Arc<Vision>, TextOnly>,
    pub needs: Needs,
    pub cache_bytes: u64,
    /// The program, the tokenizer and a step's activations.
    pub work_bytes: u64,
}

impl Preflight {
    /// Makes every check that needs no model. `pictures` count where `words` name no projector.
    pub fn new(words: &[String], source: &str, pictures: &PictureOptions) -> Result<Self> {
        let mut served = args::parse(Command::Serve, words, &args::from_process, None)?;
        served.model = Some(source.into());
        if served.pictures.seeks_projector() {
            served.pictures.projector.clone_from(&pictures.projector);
            served.pictures.are_off = pictures.are_off;
        }
        Self::of(served)
    }

    pub fn of(mut served: Options) -> Result<Self> {
        let checked = Checked::on_the_cpu(&served, Mode::Server)?;
        AccessOptions::config(&served, &checked.policy)?;
        (served.reading.check_tensors, served.reading.has_only_headers) = (false, true);
        let encoding = served.reading.conversion.take().map(|it| it.encoding());
        Ok(Self { seeks_projector: served.pictures.seeks_projector(), served, encoding })
    }

    /// Fails unless each of `names` has a key, and at least one tenant does.
    pub fn require_keys(&self, names: &[String]) -> Result<()> {
        let mut policy = Checked::on_the_cpu(&self.served, Mode::Server)?.policy;
        policy.api_keys_dir = self.served.access.api_keys_dir.clone().or(policy.api_keys_dir);
        let ring = policy.read_keys(&KeyOwners::default());
        let keyless = policy.tenants.iter().enumerate().filter(|(at, _)| ring.count(*at) == 0);
        let keyless = keyless.map(|(_, tenant)| &tenant.name);
        let locked_out: Vec<_> =
            keyless.filter(|it| ring.is_empty() || names.contains(it)).cloned().collect();
        ensure!(locked_out.is_empty(), locked_out.join(", "));
        Ok(())
    }

    /// Call it before [`Self::measure`].
    pub fn files(&mut self, hub: &HubOptions, model: String) -> Result<ServedFiles> {
        ServedFiles::new(hub, model, &mut self.served)
    }

    /// The error names sources, and not their stand-ins.
    pub fn measure(&mut self, files: &ServedFiles, memory: Option<usize>) -> Result<Measured> {
        self.measure_paths(files, memory).map_err(|cause| anyhow!(files.explain(&cause)))
    }

    fn measure_paths(&mut self, files: &ServedFiles, memory: Option<usize>) -> Result<Measured> {
        let Self { served, encoding, seeks_projector } = self;
        let mut paths = files.paths().into_iter().map(|path| path.to_string_lossy().into_owned());
        served.model = paths.next();
        // The path stands for whichever flag named the model.
        (served.hf_repo, served.hf_file) = (None, None);
        (served.hub.model_url, served.hub.docker_repo) = (None, None);
        if *seeks_projector {
            (served.pictures.projector, served.pictures.is_settled) = (None, false);
        }
        served.replace_side_files(paths.collect())?;
        let unusable = match &files.projector {
            Finding::Unusable(cause) => Some(TextOnly::for_projector(cause)),
            _ => None,
        };
        unusable.iter().try_for_each(|reason| reason.tolerate(&served.pictures))?;

        let checked = Checked::on_the_cpu(served, Mode::Server)?;
        let Opened { model, text_only, layers, .. } = checked.open(served)?;
        chat_template(&model, served)?;
        served.embeddings.config(model.info())?;
        let (vocabulary, adapters) =
            (vocabulary(model.tokenizer())?.into(), Adapters::new(model.info().adapters.len()));
        PolicyCheck { layers: &layers, vocabulary: &vocabulary, adapters: &adapters }
            .run(&checked.policy)?;
        let on_gpus = matches!(served.device.choice, Some(Choice::Cuda(_)));
        if on_gpus {
            served.device.check_layers(model.graph().layers())?;
        }

        let config = checked.engine_config(served, &model)?;
        let mut needs = config.footprints(&model)?.pop().context("the CPU has one memory")?;
        let converted = encoding.map_or(0, |it| converted_bytes(model.info(), it));
        if converted > 0 {
            needs.weights =
                needs.weights.saturating_sub(model.info().weight_bytes as usize) + converted;
        }
        let (trained, memory) = (model.info().training_context, memory.filter(|_| !on_gpus));
        let is_bounded = memory.or(served.kv_tokens).is_some();
        let wanted = if is_bounded { trained } else { trained.min(usual_context(&needs, trained)) };
        served.fit.planned_limit = Some(memory.unwrap_or(usize::MAX));
        let size =
            cache_size::choose(served, config.slots.get(), std::slice::from_ref(&needs), wanted)?;

        let cache = needs.cache_bytes(size.context.min(trained), size.tokens);
        let work = served.fit.margin(&needs);
        let of_model = cache.saturating_add(needs.weights.saturating_add(work));
        let (beside_gpus, on_host) = beside_gpus(served, &model, &needs, size.context.min(trained));
        // Without tenants there is one caller, and the gate.
        let Limits { total, share, .. } = Limits::default();
        let of_requests = if checked.policy.tenants.is_empty() { 2 * share } else { total };
        let needs = Needs {
            weight_bytes: needs.weights as u64,
            converted_bytes: converted as u64,
            memory_bytes: of_requests.saturating_add(if on_gpus { beside_gpus } else { of_model })
                as u64,
            gpu_bytes: on_gpus.then_some(of_model.saturating_sub(on_host) as u64),
            context_size: size.context.min(trained) as u32,
            kv_tokens: size.tokens as u32,
            slots: config.slots.get() as u32,
            threads: served.threads.map(|count| count as u32),
        };
        Ok(Measured {
            model: model.info().clone(),
            layers: model.graph().layers(),
            vision: model
                .vision()
                .cloned()
                .ok_or(unusable.or(text_only).unwrap_or(TextOnly::NoTower)),
            needs,
            cache_bytes: cache as u64,
            work_bytes: work as u64,
        })
    }
}

/// The host's memory for a model on GPUs, and the part of `needs` that is then off the cards.
fn beside_gpus(
    served: &Options,
    model: &Model,
    needs: &Footprint,
    context: usize,
) -> (usize, usize) {
    let pictures = needs.picture_bytes(context);
    let on_cpu = model.vision().filter(|_| served.pictures.device() == Some(&Choice::Cpu));
    let weights = on_cpu.map(|it| it.tensors().iter().fold(0, |sum, one| sum + one.size()));
    // Wherever the tower is, the host keeps its embeddings.
    let host = HOST_BYTES_BESIDE_A_GPU + pictures + weights.unwrap_or(0);
    (host, weights.map_or(0, |weights| weights + pictures))
}

fn usual_context(needs: &Footprint, trained: usize) -> usize {
    let room = needs.weights.max(USUAL_CACHE_BYTES);
    needs.tokens_within(trained, room).max(USUAL_CONTEXT)
}

/// The embedding and the output matrix get `Q8_0` in either case.
fn converted_bytes(model: &ModelInfo, encoding: Encoding) -> usize {
    let bytes = |values: usize, encoding: Encoding| {
        let (block_values, block_bytes) = encoding.dtype().block();
        values.div_ceil(block_values) * block_bytes
    };
    let all = model.parameters as usize;
    let outer = all.min(2 * model.vocabulary_size * model.embedding_width);
    bytes(outer, Encoding::Q8_0) + bytes(all - outer, encoding)
}
