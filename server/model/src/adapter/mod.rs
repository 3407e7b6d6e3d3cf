//! `LoRA` adapters, from a GGUF file or a PEFT folder. Either kind fits either kind of model.

mod gguf;
mod pairs;
mod peft;
mod place;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::graph::{Op, Scan, ScanRule, Stored};
use penstock_backend::{Graph, LowRank, RopePairs, Tensor};

use self::pairs::{Contents, Pair, floats};
use self::place::Place;
use crate::architectures::interleaves_heads;
use crate::error::{Error, Result, excerpt};
use crate::mapping::MappedFile;

pub(crate) struct Adapter {
    path: PathBuf,
    contents: Contents,
    is_gguf: bool,
    /// Whether GGUF has the rows of queries and keys in another order than a folder.
    gguf_interleaves: bool,
}

impl Adapter {
    pub fn open(path: &Path, architecture: &str) -> Result<Self> {
        let is_gguf = !path.is_dir();
        let contents = if is_gguf { gguf::read(path, architecture) } else { peft::read(path) };
        let gguf_interleaves = interleaves_heads(architecture);
        Ok(Self { path: path.to_owned(), contents: contents?, is_gguf, gguf_interleaves })
    }

    pub fn into_files(self) -> Vec<Arc<MappedFile>> {
        self.contents.files
    }

    /// Pictures would be seen without a part of what it has learnt.
    pub fn tower_refusal(&self) -> Option<Error> {
        let name = excerpt(self.contents.of_tower.as_ref()?);
        let problem =
            format!("has {name}, but adapting a tower is not supported; merge the adapter");
        Some(Error::new(&self.path, problem))
    }

    /// Refuses a model whose embedding or output matrix is not the one that the adapter holds.
    pub fn check_base(&self, graph: &Graph) -> Result<()> {
        for (place, copy) in &self.contents.copies {
            let own = if *place == Place::Embedding { graph.embedding() } else { graph.output() };
            if !own.is_some_and(|own| is_copy(copy, own)) {
                let name = copy.name();
                return Err(self.misfit(format!(
                    "its {name} is not the model's own; merge the adapter into that model"
                )));
            }
        }
        Ok(())
    }

    /// `graph`, with this as its adapter number `adapter`.
    pub fn apply(&self, graph: &Graph, adapter: usize) -> Result<Graph> {
        let mut graph = self.apply_to_layers(graph, adapter)?;
        for (place, Pair { down, up, scale }) in &self.contents.pairs {
            let change = LowRank { adapter, down: down.clone(), up: up.clone(), scale: *scale };
            let changed = match place {
                Place::Embedding => graph.with_adapted_embedding(change),
                Place::Output => graph.with_adapted_output(change),
                Place::Layer(..) => continue,
            };
            graph = changed.map_err(|cause| self.misfit(cause))?;
        }
        Ok(graph)
    }

    fn apply_to_layers(&self, graph: &Graph, adapter: usize) -> Result<Graph> {
        let pairs = &self.contents.pairs;
        let base_is_gguf = graph.embedding().is_some_and(|it| is_from_gguf(it.name()));
        let crosses_formats = base_is_gguf != self.is_gguf;
        if crosses_formats {
            self.refuse_reordered_scans(graph)?;
        }
        let reordered = head_size(graph).filter(|_| crosses_formats && self.gguf_interleaves);
        let wanted = if base_is_gguf { RopePairs::Adjacent } else { RopePairs::Halves };
        // The graph sees a fused matrix as consecutive slices, all under its name.
        let mut rows_seen = BTreeMap::<Place, usize>::new();
        let changed = graph.adapted(|weight| {
            let place = weight.name().strip_suffix(".weight").and_then(Place::of);
            let Some((&place, Pair { down, up, scale })) =
                place.and_then(|at| pairs.get_key_value(&at))
            else {
                return Vec::new();
            };
            let seen = rows_seen.entry(place).or_default();
            let rows = *seen..*seen + weight.rows();
            *seen = rows.end;
            if rows.end > up.rows() {
                return Vec::new();
            }
            let up = match reordered.filter(|_| place.is_rotated()) {
                Some(head_size) => reorder(&up.slice(rows), head_size, wanted),
                None => up.slice(rows),
            };
            vec![LowRank { adapter, down: down.clone(), up, scale: *scale }]
        });
        for (place, Pair { up, .. }) in
            pairs.iter().filter(|(at, _)| matches!(at, Place::Layer(..)))
        {
            match rows_seen.get(place) {
                Some(&rows) if rows == up.rows() => {}
                Some(rows) => return Err(self.misfit(format!("{up:?} should have {rows} rows"))),
                // Gemma 4's checkpoints hold such matrices, though nothing uses them.
                None if place.fills_cache_of().is_some_and(|it| shares_cache(graph, it)) => {}
                None => return Err(self.misfit(format!("no matrix goes with {}", up.name()))),
            }
        }
        changed.map_err(|cause| self.misfit(cause))
    }

    /// Conversion reorders the heads of a `DeltaNet` in which several share a key.
    fn refuse_reordered_scans(&self, graph: &Graph) -> Result<()> {
        let shares_keys = |op: &Op| matches!(op, Op::Scan { shape: Scan { rule: ScanRule::Delta { .. }, heads, key_heads, .. }, .. } if heads != key_heads);
        match self.contents.pairs.iter().find(|(place, _)| place.is_of_delta_net()) {
            Some((_, Pair { up, .. })) if graph.ops().iter().any(shares_keys) => {
                let problem = format!(
                    "{} adapts a DeltaNet, whose heads GGUF keeps in another order than a folder; \
                     give the adapter and the model in the same format",
                    up.name()
                );
                Err(Error::new(&self.path, problem))
            }
            _ => Ok(()),
        }
    }

    fn misfit(&self, problem: impl Display) -> Error {
        Error::new(&self.path, format!("was made for another model: {problem}"))
    }
}

fn is_from_gguf(embedding: &str) -> bool {
    matches!(embedding, "token_embd.weight" | "output.weight")
}

/// Whether a layer takes an earlier one's keys and values. In such models every layer attends.
fn shares_cache(graph: &Graph, layer: usize) -> bool {
    let mut attending = graph.ops().iter().filter(|op| matches!(op, Op::Attend { .. }));
    matches!(attending.nth(layer), Some(Op::Attend { stored: Stored::Nothing, .. }))
}

/// The architectures that interleave their heads have one size of them.
fn head_size(graph: &Graph) -> Option<usize> {
    graph.ops().iter().find_map(|op| match op {
        Op::Attend { shape, .. } => Some(shape.head_size),
        Op::AttendBothWays { shape, .. } => Some(shape.head_size),
        _ => None,
    })
}

/// Whether each row of the two differs by no more than storing them can explain.
fn is_copy(copy: &Tensor, own: &Tensor) -> bool {
    const RUN_ROWS: usize = 1024;
    let (rows, columns) = (own.rows(), own.columns());
    let bits = (8 * own.size()) as f32 / (rows * columns) as f32;
    // A float may have passed through BF16.
    let tolerance = (3.0 - bits).exp2().max(1.0 / 128.0);
    let is_near = |(copy, own): (&[f32], &[f32])| {
        let square = |row: &[f32]| row.iter().map(|x| x * x).sum::<f32>();
        let distance: f32 = copy.iter().zip(own).map(|(a, b)| (a - b) * (a - b)).sum();
        distance <= tolerance * tolerance * square(copy) + 1e-12 * columns as f32
    };
    [copy.rows(), copy.columns()] == [rows, columns]
        && (0..rows).step_by(RUN_ROWS).all(|first| {
            let [copy, own] = [copy, own].map(|whole| {
                let run = whole.slice(first..rows.min(first + RUN_ROWS));
                let values = run.to_f32();
                run.release();
                values
            });
            copy.chunks(columns).zip(own.chunks(columns)).all(is_near)
        })
}

/// Puts each head's rows, which are in the other order, into that of `wanted`.
fn reorder(up: &Tensor, head_size: usize, wanted: RopePairs) -> Tensor {
    let (values, rank, half) = (up.to_f32(), up.columns(), head_size / 2);
    let row = |row: usize| {
        let within = row % head_size;
        let source = match wanted {
            RopePairs::Adjacent => within / 2 + within % 2 * half,
            RopePairs::Halves => within % half * 2 + within / half,
        };
        &values[(row - within + source) * rank..][..rank]
    };
    floats(up.name(), [up.rows(), rank], (0..up.rows()).flat_map(row).copied())
}
