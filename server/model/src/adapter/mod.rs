//! `LoRA` adapters, from a GGUF file or a PEFT folder. Either kind fits either kind of model.

mod gguf;
mod pairs;
mod peft;
mod place;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{Graph, LowRank, RopePairs, Tensor};

use self::pairs::{Contents, Pair, floats};
use self::place::Place;
use crate::error::{Error, Result};
use crate::mapping::MappedFile;

pub(crate) struct Adapter {
    path: PathBuf,
    contents: Contents,
}

impl Adapter {
    pub fn open(path: &Path, architecture: &str) -> Result<Self> {
        let contents =
            if path.is_dir() { peft::read(path) } else { gguf::read(path, architecture) };
        Ok(Self { path: path.to_owned(), contents: contents? })
    }

    pub fn into_files(self) -> Vec<Arc<MappedFile>> {
        self.contents.files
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
        let Contents { pairs, layout, .. } = &self.contents;
        let reordered = graph.attention_layers().next().filter(|it| it.rope.pairs != *layout);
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
                Some(heads) => reorder(&up.slice(rows), heads.head_size, heads.rope.pairs),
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
                None => return Err(self.misfit(format!("no matrix goes with {}", up.name()))),
            }
        }
        changed.map_err(|cause| self.misfit(cause))
    }

    fn misfit(&self, problem: impl Display) -> Error {
        Error::new(&self.path, format!("was made for another model: {problem}"))
    }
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
