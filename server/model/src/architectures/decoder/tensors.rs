//! Finds a decoder's tensors in its files, under whichever name they have there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_backend::Tensor;

use super::names::{EMBEDDING, FINAL_NORM, FIRST_NORM, FOLDER_PREFIXES, Name};
use crate::error::Result;
use crate::weights::{Entry, Weights};

pub struct Tensors {
    pub weights: Weights,
    /// Whether a norm's factor is one more than its stored weight.
    pub norms_are_less_one: bool,
    /// Where names are looked up.
    pub(super) scope: Scope,
    is_gguf: bool,
    /// What the names of the body and of the output matrix start with.
    prefixes: (&'static str, &'static str),
    /// A second graph of the model takes the same ones again.
    taken: BTreeMap<String, Vec<Tensor>>,
}

#[derive(Clone, Copy)]
pub(super) enum Scope {
    Body,
    Layer(usize),
    Head,
}

impl Tensors {
    pub(super) fn new(weights: Weights, is_gguf: bool) -> Self {
        let is_used = |(body, _): &(&str, &str)| {
            let mut modules = EMBEDDING.in_folder.iter().chain(FINAL_NORM.in_folder);
            modules.any(|module| weights.contains(&format!("{body}{module}.weight")))
        };
        let in_folder = || FOLDER_PREFIXES.into_iter().find(is_used).unwrap_or(FOLDER_PREFIXES[0]);
        Self {
            prefixes: if is_gguf { ("", "") } else { in_folder() },
            weights,
            norms_are_less_one: false,
            scope: Scope::Body,
            is_gguf,
            taken: BTreeMap::new(),
        }
    }

    pub(super) fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    /// Comes before anything is done once for each layer, as a damaged count may be huge.
    pub(super) fn check_layers(&self, count: usize) -> Result<()> {
        let mut norms = (0..count).map(|layer| self.find(Scope::Layer(layer), FIRST_NORM));
        match norms.find(|name| !self.contains(name)) {
            Some(name) => Err(self.weights.error(format!("tensor {name} is missing"))),
            None => Ok(()),
        }
    }

    pub(super) fn discard_layers(&mut self, layers: &Range<usize>) {
        let prefix = self.layers_prefix();
        self.weights.discard_if(|name| {
            let number = name.strip_prefix(&prefix).and_then(|rest| rest.split('.').next());
            number.and_then(|it| it.parse().ok()).is_some_and(|layer| layers.contains(&layer))
        });
    }

    /// transformers saves a shared expert of no width as tensors that hold nothing.
    pub(super) fn discard_empty(&mut self) {
        let empty = self.weights.entries().filter(|(_, entry)| entry.shape.contains(&0));
        let empty: BTreeSet<_> = empty.map(|(name, _)| name.to_owned()).collect();
        self.weights.discard_if(|name| empty.contains(name));
    }

    /// With its bias.
    pub(super) fn discard(&mut self, name: Name) {
        let name = self.whole_name(name);
        self.weights.discard(&bias_of(&name));
        self.weights.discard(&name);
    }

    fn layers_prefix(&self) -> String {
        if self.is_gguf { "blk.".into() } else { format!("{}layers.", self.prefixes.0) }
    }

    pub(super) fn prefix(&self, scope: Scope) -> String {
        match scope {
            Scope::Body => self.prefixes.0.into(),
            Scope::Layer(layer) => format!("{}{layer}.", self.layers_prefix()),
            Scope::Head => self.prefixes.1.into(),
        }
    }

    /// The spelling that the file has, or else the usual one.
    fn find(&self, scope: Scope, name: Name) -> String {
        let spellings = if self.is_gguf { name.in_gguf } else { name.in_folder };
        let prefix = self.prefix(scope);
        let whole = || spellings.iter().map(|it| format!("{prefix}{it}{}", name.suffix));
        whole().find(|it| self.contains(it)).or_else(|| whole().next()).unwrap_or_default()
    }

    pub(super) fn whole_name(&self, name: Name) -> String {
        self.find(self.scope, name)
    }

    pub(super) fn contains(&self, whole_name: &str) -> bool {
        self.weights.contains(whole_name) || self.taken.contains_key(whole_name)
    }

    pub(super) fn has(&self, name: Name) -> bool {
        self.has_in(self.scope, name)
    }

    pub(super) fn has_in(&self, scope: Scope, name: Name) -> bool {
        self.contains(&self.find(scope, name))
    }

    pub(super) fn has_bias(&self, scope: Scope, name: Name) -> bool {
        self.contains(&bias_of(&self.find(scope, name)))
    }

    fn once(
        &mut self,
        name: &str,
        take: impl FnOnce(&mut Weights) -> Result<Vec<Tensor>>,
    ) -> Result<&[Tensor]> {
        if !self.taken.contains_key(name) {
            self.taken.insert(name.to_owned(), take(&mut self.weights)?);
        }
        Ok(&self.taken[name])
    }

    pub(super) fn take(
        &mut self,
        name: &str,
        rows: Option<usize>,
        columns: usize,
    ) -> Result<Tensor> {
        Ok(self.once(name, |weights| Ok(vec![weights.take(name, rows, columns)?]))?[0].clone())
    }

    pub(super) fn stack(
        &mut self,
        name: &str,
        count: usize,
        shape: [usize; 2],
    ) -> Result<Vec<Tensor>> {
        Ok(self.once(name, |weights| weights.take_stack(name, count, shape))?.to_vec())
    }

    pub(super) fn matrix(&mut self, name: Name, rows: usize, columns: usize) -> Result<Tensor> {
        self.take(&self.whole_name(name), Some(rows), columns)
    }

    pub(super) fn bias(&mut self, name: Name, width: usize) -> Result<Tensor> {
        self.take(&bias_of(&self.whole_name(name)), Some(1), width)
    }

    /// A small tensor, whose writers disagree on its axes: any will do that keep its rows whole.
    pub(super) fn reshaped(&mut self, name: Name, rows: usize, columns: usize) -> Result<Tensor> {
        let name = self.whole_name(name);
        if self.weights.contains(&name) {
            let entry = self.weights.remove(&name)?;
            let size = entry.shape.iter().try_fold(1, |size: usize, &it| size.checked_mul(it));
            let fits =
                size == Some(rows * columns) && (rows == 1 || entry.shape.first() == Some(&rows));
            let shape = if fits { vec![rows, columns] } else { entry.shape.clone() };
            self.weights.insert(name.clone(), Entry { shape, ..entry })?;
        }
        self.take(&name, Some(rows), columns)
    }

    pub(super) fn numbers(&mut self, name: Name, count: usize) -> Result<Vec<f32>> {
        Ok(self.reshaped(name, 1, count)?.to_f32())
    }

    pub(super) fn norm(&mut self, name: Name, width: usize) -> Result<Tensor> {
        let stored = self.matrix(name, 1, width)?;
        if !self.norms_are_less_one {
            return Ok(stored);
        }
        let factors: Vec<f32> = stored.to_f32().iter().map(|x| 1.0 + x).collect();
        Tensor::from_f32(stored.name(), width, &factors).map_err(|cause| self.weights.error(cause))
    }
}

pub(super) fn bias_of(matrix: &str) -> String {
    matrix
        .strip_suffix(".weight")
        .map_or_else(|| format!("{matrix}_bias"), |it| format!("{it}.bias"))
}
