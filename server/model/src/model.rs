use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{DType, Graph, Tensor};
use serde_json::{Map, Value};

use crate::adapter::Adapter;
use crate::architectures::{self, RopeOptions};
use crate::conversion::Conversion;
use crate::digests::{self, Digests, Files};
use crate::error::Error;
use crate::folder::{GenerationConfig, Templates};
use crate::mapping::MappedFile;
use crate::metadata::TemplateSources;
use crate::pooling::Pooling;
use crate::retrieval::{Retrieval, Template};
use crate::source::Source;
use crate::steering::Steering;
use crate::template::{ChatTemplate, TemplateError};
use crate::tokenizer::Tokenizer;
use crate::vision::{self, Projector, Vision, VisionOptions};

/// An open model. Its weights are mapped, and are read only when a back end asks for them.
#[derive(Debug, Clone)]
pub struct Model {
    graph: Graph,
    short_graph: Option<(usize, Graph)>,
    tokenizer: Arc<Tokenizer>,
    vision: Option<Arc<Vision>>,
    templates: Templates,
    info: ModelInfo,
    /// Those that the graph's tensors lie in, or were made from. A folder's tower lies in them too.
    weights: Files,
    projector: Option<Files>,
    adapters: Vec<Files>,
    norms_digest: u64,
    steering_digest: u64,
}

/// How to open a model.
#[derive(Debug, Clone, Default)]
pub struct ModelOptions {
    pub rope: RopeOptions,
    /// Values that replace a GGUF file's own, or add to them. A folder's go by their file, as in
    /// `generation_config.top_k`.
    pub metadata: Map<String, Value>,
    /// Whether to read every weight, and refuse any that is not finite.
    pub check_tensors: bool,
    /// Whether a decoder will do without its output matrix, which embeddings do not need.
    pub may_lack_output: bool,
    /// The pooling that is asked for. To rank, a decoder gives up its output matrix.
    pub pooling: Option<Pooling>,
    /// A chat template for the prompt of a decoder that ranks, in place of the model's own.
    pub rerank_template: Option<String>,
    /// Whether the files may hold zeros in place of weights, which are then not compared.
    pub has_only_headers: bool,
    pub conversion: Option<Conversion>,
    /// `LoRA` adapters, as GGUF files or PEFT folders. The graph numbers them in this order.
    pub adapters: Vec<PathBuf>,
    pub steering: Steering,
    pub vision: VisionOptions,
}

/// What a model says about itself.
#[derive(Debug, Clone, PartialEq)]
pub struct ModelInfo {
    pub path: PathBuf,
    pub architecture: &'static str,
    /// The longest sequence that the model was trained on, or that `RoPE` scaling extends it to.
    pub training_context: usize,
    pub embedding_width: usize,
    pub adapters: Vec<PathBuf>,
    /// The options that override what its files say. Only equality counts.
    pub alterations: String,
    /// An encoder can embed or rerank, and cannot generate.
    pub is_encoder: bool,
    /// Neither an encoder does, nor a decoder that has no output matrix.
    pub generates: bool,
    /// Why its embeddings would not be those that its folder declares.
    pub embedding_refusal: Option<Error>,
    /// Why it takes no pictures, though its folder names a tower.
    pub picture_refusal: Option<Error>,
    /// How many scores its classifier gives, if it has one.
    pub classes: usize,
    /// The model's own way to pool.
    pub pooling: Option<Pooling>,
    pub retrieval: Arc<Retrieval>,
    pub vocabulary_size: usize,
    pub parameters: u64,
    pub weight_bytes: u64,
    /// The type that most of the parameters are stored in.
    pub weight_type: DType,
    /// A GGUF file's sampler settings, under their whole keys (`general.sampling.temp`).
    pub sampling: Map<String, Value>,
    /// A folder's.
    pub generation: GenerationConfig,
}

impl Model {
    /// Opens a GGUF file or a Hugging Face folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, &ModelOptions::default())
    }

    pub fn open_with(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut source = Source::open(path)?;
        source.override_metadata(&options.metadata)?;
        source.convert(options.conversion.clone());
        let (architecture, mut network) = architectures::load(&source, &options.rope)?;
        if let Some(error) = network.missing_output.take_if(|_| !options.may_lack_output) {
            return Err(error);
        }
        let adapters = options.adapters.iter().map(|path| Adapter::open(path, architecture));
        let adapters: Vec<_> = adapters.collect::<Result<_, _>>()?;
        if !options.has_only_headers {
            adapters.iter().try_for_each(|adapter| adapter.check_base(&network.graph))?;
        }
        let vocabulary_size = network.graph.vocabulary_size();
        let tokenizer = Tokenizer::load(&source)?.padded_to(vocabulary_size);
        let tokenizer = Arc::new(tokenizer.map_err(|problem| Error::new(path, problem))?);
        let pooling = Pooling::declared(&source, architecture)?;
        let ranks = options.may_lack_output && options.pooling.or(pooling) == Some(Pooling::Rank);
        let text = vision::Text {
            source: &source,
            architecture,
            tokenizer: &tokenizer,
            generates: !ranks && network.missing_output.is_none(),
            tower_adapter: adapters.iter().find_map(Adapter::tower_refusal),
        };
        let vision = vision::open(&text, &mut network, &options.vision)?;
        let (vision, picture_refusal) =
            vision.map_or_else(|why| (None, why), |it| (Some(it), None));
        let short = network.short_graph.iter_mut().map(|(_, graph)| graph);
        for graph in short.chain([&mut network.graph]) {
            options.steering.apply(graph, network.embedding_width)?;
            for (number, adapter) in adapters.iter().enumerate() {
                *graph = adapter.apply(graph, number)?;
            }
        }
        if options.check_tensors {
            check_all_finite(path, &network.weights.tensors)?;
            vision.iter().try_for_each(|it| check_all_finite(it.path(), it.tensors()))?;
        }
        let (templates, sampling, generation, embedding_refusal) = match &source {
            Source::Gguf(gguf) => {
                (Ok(gguf.templates()?), gguf.sampling(), GenerationConfig::default(), None)
            }
            Source::Folder(folder) => {
                let generation = (&folder.generation_config).into();
                (folder.templates()?, Map::new(), generation, folder.check_embedding().err())
            }
        };
        let mut retrieval = Retrieval::read(&source, &mut network)?;
        if ranks {
            let own = || Template::Own(compile(&templates, &tokenizer));
            let template = options.rerank_template.as_deref().map_or_else(own, Template::Given);
            retrieval.make_reranker(&source, architecture, &mut network, &tokenizer, template)?;
        }
        let is_decoder = !network.graph.is_encoder() && retrieval.pair_prompt.is_none();
        let (tensors, classes) = (&network.weights.tensors, network.graph.classes());
        let info = ModelInfo {
            path: path.to_owned(),
            architecture,
            training_context: network.training_context,
            embedding_width: network.embedding_width,
            adapters: options.adapters.clone(),
            alterations: format!("{:?} {:?}", options.rope, options.metadata),
            is_encoder: network.graph.is_encoder(),
            generates: is_decoder && network.missing_output.is_none(),
            embedding_refusal,
            picture_refusal,
            classes,
            pooling,
            retrieval: Arc::new(retrieval),
            vocabulary_size,
            parameters: tensors.iter().map(parameters).sum(),
            weight_bytes: tensors.iter().map(|tensor| tensor.size() as u64).sum(),
            weight_type: commonest_type(tensors),
            sampling,
            generation,
        };
        let adapters = options.adapters.iter().zip(adapters);
        let is_apart = matches!(options.vision.projector, Projector::File(_));
        let projector = vision.as_ref().filter(|_| is_apart);
        let model = Self {
            projector: projector.map(|it| Files::new(it.path(), it.files().to_vec())),
            norms_digest: digests::of_norms(tensors),
            steering_digest: digests::of_steering(&options.steering)?,
            graph: network.graph,
            short_graph: network.short_graph,
            tokenizer,
            vision: vision.map(Arc::new),
            templates,
            info,
            weights: Files::new(path, network.weights.files),
            adapters: adapters
                .map(|(path, adapter)| Files::new(path, adapter.into_files()))
                .collect(),
        };
        model.files().try_for_each(MappedFile::check_unwritten)?;
        Ok(model)
    }

    fn files(&self) -> impl Iterator<Item = &MappedFile> {
        let all = [&self.weights].into_iter().chain(&self.projector).chain(&self.adapters);
        all.flat_map(|files| &files.mapped).map(Arc::as_ref)
    }

    pub fn graph(&self) -> Graph {
        self.graph.clone()
    }

    /// The graph for sequences of at most `context` tokens. `LongRoPE` has a rotation of its own
    /// for a short context, and the choice must not change as a sequence grows.
    pub fn graph_for(&self, context: usize) -> Graph {
        match &self.short_graph {
            Some((_, graph)) if self.has_short_graph_for(context) => graph.clone(),
            _ => self.graph(),
        }
    }

    pub fn has_short_graph_for(&self, context: usize) -> bool {
        self.short_graph.as_ref().is_some_and(|(limit, _)| context <= *limit)
    }

    /// Runs `read`, which takes weights from the graph. It fails, and drops the result, unless they
    /// are the ones that were opened.
    pub fn read_weights<T>(&self, read: impl FnOnce() -> T) -> Result<T, Error> {
        self.files().try_for_each(MappedFile::verify)?;
        let result = read();
        self.files().try_for_each(|file| file.check_unwritten().and_then(|()| file.verify()))?;
        Ok(result)
    }

    /// The first call reads every byte. After it the weights can be read again much later, when a
    /// file's times no longer tell whether its bytes have changed.
    pub fn digests(&self) -> Result<Digests, Error> {
        self.projector_digest()?;
        Ok(Digests {
            weights: self.weights.digest()?,
            norms: self.norms_digest,
            adapters: self.adapters.iter().map(Files::digest).collect::<Result<_, _>>()?,
            steering: self.steering_digest,
        })
    }

    /// Of the file that `--mmproj` names. It is kept apart from [`Self::digests`], since no text
    /// depends on it.
    pub fn projector_digest(&self) -> Result<Option<u64>, Error> {
        self.projector.as_ref().map(Files::digest).transpose()
    }

    /// It has exactly one token for each of the graph's logits.
    pub fn tokenizer(&self) -> Arc<Tokenizer> {
        self.tokenizer.clone()
    }

    /// Present if it takes pictures.
    pub fn vision(&self) -> Option<&Arc<Vision>> {
        self.vision.as_ref()
    }

    /// Compiles the model's template, or `ChatML` if it has none. A template that cannot be chosen
    /// or compiled fails here and not in [`Self::open`], so that it can be overridden.
    pub fn chat_template(&self) -> Result<ChatTemplate, TemplateError> {
        compile(&self.templates, &self.tokenizer)
    }

    pub fn has_chat_template(&self) -> bool {
        let Ok(TemplateSources { default, tool_use }) = &self.templates else { return false };
        default.iter().chain(tool_use).any(|source| !source.is_empty())
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }
}

fn compile(templates: &Templates, tokenizer: &Tokenizer) -> Result<ChatTemplate, TemplateError> {
    let sources = templates.clone().map_err(|name| {
        TemplateError::Invalid(format!("the model has one named {name:?}, but none named default"))
    });
    ChatTemplate::compile(sources?, tokenizer)
}

fn check_all_finite(path: &Path, tensors: &[Tensor]) -> Result<(), Error> {
    tensors.iter().try_for_each(check_finite).map_err(|fault| Error::new(path, fault))
}

fn check_finite(tensor: &Tensor) -> Result<(), String> {
    let is_faulty =
        |&row: &usize| !tensor.slice(row..row + 1).to_f32().iter().all(|x| x.is_finite());
    let faulty = (0..tensor.rows()).find(is_faulty);
    tensor.release();
    faulty.map_or(Ok(()), |row| {
        Err(format!("tensor {} holds a number that is not finite, in row {row}", tensor.name()))
    })
}

fn parameters(tensor: &Tensor) -> u64 {
    (tensor.rows() * tensor.columns()) as u64
}

fn commonest_type(tensors: &[Tensor]) -> DType {
    let share = |dtype: &DType| -> u64 {
        tensors.iter().filter(|tensor| tensor.stored_dtype() == *dtype).map(parameters).sum()
    };
    tensors.iter().map(Tensor::stored_dtype).max_by_key(share).unwrap_or(DType::F32)
}
