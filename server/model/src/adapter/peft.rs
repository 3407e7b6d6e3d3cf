//! Adapters as PEFT stores them.

use std::collections::BTreeMap;
use std::path::Path;

use fancy_regex::Regex;
use penstock_backend::Tensor;
use serde_json::Value;

use super::pairs::{Contents, Pair, floats, modules, take_pair};
use super::place::Place;
use crate::architectures::{is_beside_the_text, is_of_tower};
use crate::error::{Result, excerpt};
use crate::folder::open_safetensors;
use crate::layout::{ADAPTER_CONFIG, ADAPTER_WEIGHTS};
use crate::metadata::Metadata;
use crate::weights::Weights;

const OF_PRODUCT: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
const OF_EMBEDDING: [&str; 2] = [".lora_embedding_A", ".lora_embedding_B"];

/// Settings under which PEFT computes something else than a plain `LoRA`.
const VARIANTS: [(&str, &str); 10] = [
    ("use_dora", "DoRA"),
    ("use_qalora", "QA-LoRA"),
    ("use_bdlora", "block-diagonal LoRA"),
    ("arrow_config", "routing among adapters"),
    ("kasa_config", "KaSA"),
    ("lora_bias", "an adapter's own bias"),
    ("layer_replication", "a repeated layer"),
    ("alora_invocation_tokens", "an adapter that tokens switch on"),
    ("trainable_token_indices", "replacing the embeddings of some tokens"),
    ("target_parameters", "adapting a bare parameter"),
];
/// The ways to start training that leave the model's own weights as they are.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub(super) fn read(folder: &Path) -> Result<Contents> {
    let config = Metadata::read(&folder.join(ADAPTER_CONFIG))?;
    refuse_variants(&config)?;
    let rules = Rules::read(&config)?;
    let (mut weights, mut pairs) =
        (open_safetensors(&folder.join(ADAPTER_WEIGHTS))?, BTreeMap::new());
    // `q_proj` and `all-linear` name a tower's matrices too. Text never passes through them.
    let of_tower = weights.entries().find(|(name, _)| is_of_tower(within_model(name)));
    let of_tower = of_tower.map(|(name, _)| name.to_owned());
    weights.discard_if(|name| is_beside_the_text(within_model(name)));
    for suffixes in [OF_PRODUCT, OF_EMBEDDING] {
        for stored in modules(&weights, suffixes[0]) {
            let (place, [down, up]) = take_pair(&mut weights, &stored, suffixes)?;
            let module = within_model(&stored);
            if rules.targets(module, place) {
                let down = if place == Place::Embedding { transposed(&down) } else { down };
                pairs.insert(place, Pair { scale: rules.scale(module, up.columns()), down, up });
            }
        }
    }
    let mut copies = take_copies(&mut weights, ".base_layer.weight")?;
    if !weights.is_empty() {
        refuse_if_set(&config, "modules_to_save", "replacing a whole module")?;
    }
    copies.extend(take_copies(&mut weights, ".weight")?);
    Ok(Contents { of_tower, ..Contents::new(pairs, copies, weights)? })
}

fn within_model(stored: &str) -> &str {
    stored.strip_prefix("base_model.model.").unwrap_or(stored)
}

fn refuse_variants(config: &Metadata) -> Result<()> {
    config.refuse_unless("peft_type", &"LORA".to_owned(), "a method other than LoRA")?;
    VARIANTS.iter().try_for_each(|(key, feature)| refuse_if_set(config, key, feature))?;
    match config.values().get("init_lora_weights").and_then(Value::as_str) {
        Some(start) if !PLAIN_STARTS.contains(&&*start.to_lowercase()) => Err(config.error(format!(
            "init_lora_weights is {:?}, so the adapter was made for altered base weights; merge \
             it, or save it with PEFT's path_initial_model_for_weight_conversion",
            excerpt(start)
        ))),
        _ => Ok(()),
    }
}

fn refuse_if_set(config: &Metadata, key: &str, feature: &str) -> Result<()> {
    match config.values().get(key) {
        Some(Value::Array(items)) if items.is_empty() => Ok(()),
        _ => config.refuse_unless(key, &Value::Bool(false), feature),
    }
}

/// PEFT saves the embedding and the output matrix too, where it adapts or has resized them.
fn take_copies(weights: &mut Weights, suffix: &str) -> Result<Vec<(Place, Tensor)>> {
    let mut copies = Vec::new();
    for module in modules(weights, suffix) {
        if let Some(place @ (Place::Embedding | Place::Output)) = Place::of(&module) {
            copies.push((place, weights.take_any(&format!("{module}{suffix}"))?));
        }
    }
    Ok(copies)
}

fn transposed(matrix: &Tensor) -> Tensor {
    let (values, rows, columns) = (matrix.to_f32(), matrix.rows(), matrix.columns());
    let turned = (0..values.len()).map(|at| values[at % rows * columns + at / rows]);
    floats(matrix.name(), [columns, rows], turned)
}

/// Which modules PEFT adapts, and how strongly. It skips the matrices of any other.
struct Rules {
    targets: Option<Regex>,
    excluded: Option<Regex>,
    /// Empty for all. Otherwise a module outside them must be among the `listed` by its whole name.
    layers: Vec<usize>,
    listed: Vec<String>,
    /// Whether the embedding and the output matrix are adapted together, whichever is named.
    is_tied: bool,
    alpha: f32,
    /// The first that matches a module replaces `alpha`.
    alphas: Vec<(Regex, f32)>,
    /// Whether alpha is divided by the root of the rank, and not by the rank.
    is_stabilized: bool,
}

impl Rules {
    fn read(config: &Metadata) -> Result<Self> {
        let whole = |key: &str, pattern: &str| {
            Regex::new(&format!("^(?:{pattern})$"))
                .map_err(|cause| config.error(format!("{key} is not valid: {}", excerpt(cause))))
        };
        // A text is a pattern for the whole name, and a list holds the ends of names.
        let selection = |key: &str| match config.get(key)? {
            None => Ok(None),
            Some(Value::String(all)) if all == "all-linear" => Ok(None),
            Some(Value::String(pattern)) => whole(key, &pattern).map(Some),
            Some(_) => {
                let ends: Vec<&str> = config.require(key)?;
                let ends: Vec<_> = ends.into_iter().map(fancy_regex::escape).collect();
                whole(key, &format!(r"(?:.*\.)?(?:{})", ends.join("|"))).map(Some)
            }
        };
        let patterns = config.section("alpha_pattern")?;
        let alphas = patterns.values().keys().map(|end| {
            Ok((whole("alpha_pattern", &format!(r"(?:.*\.)?(?:{end})"))?, patterns.require(end)?))
        });
        let layers = "layers_to_transform";
        Ok(Self {
            targets: selection("target_modules")?,
            excluded: selection("exclude_modules")?,
            layers: match config.values().get(layers).and_then(Value::as_u64) {
                Some(only) => vec![only as usize],
                None => config.get(layers)?.unwrap_or_default(),
            },
            listed: config.get("target_modules").ok().flatten().unwrap_or_default(),
            is_tied: config.get("ensure_weight_tying")?.unwrap_or(false),
            alpha: config.get("lora_alpha")?.unwrap_or(8.0),
            alphas: alphas.collect::<Result<_>>()?,
            is_stabilized: config.get("use_rslora")?.unwrap_or(false),
        })
    }

    fn targets(&self, module: &str, place: Place) -> bool {
        let is_in_layers = match place {
            Place::Layer(layer, _) => self.layers.contains(&layer),
            _ if self.is_tied => return true,
            _ => false,
        };
        (is_in_layers || self.layers.is_empty() || self.listed.iter().any(|it| it == module))
            && self.targets.as_ref().is_none_or(|it| matches(it, module))
            && !self.excluded.as_ref().is_some_and(|it| matches(it, module))
    }

    fn scale(&self, module: &str, rank: usize) -> f32 {
        let own = self.alphas.iter().find(|(pattern, _)| matches(pattern, module));
        let divisor = if self.is_stabilized { (rank as f32).sqrt() } else { rank as f32 };
        own.map_or(self.alpha, |(_, alpha)| *alpha) / divisor
    }
}

fn matches(pattern: &Regex, module: &str) -> bool {
    pattern.is_match(module).unwrap_or(false)
}
