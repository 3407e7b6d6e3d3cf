//! Finds a tower's tensors in its files.

use penstock_backend::Tensor;
use penstock_backend::graph::Function;

use crate::error::{Result, excerpt};
use crate::weights::{Entry, Scales, Taken, Weights};

/// A module's name in a projector, and in a folder.
pub(super) type Name = [&'static str; 2];

/// What the names of a folder's tower may start with, after any `model.`, and what we read that as.
pub(super) type Modules = &'static [(&'static str, &'static str)];

pub(super) struct Tensors {
    pub weights: Weights,
    is_gguf: bool,
    /// What is put before each name.
    pub scope: String,
}

impl Tensors {
    pub fn of_projector(mut weights: Weights) -> Self {
        weights.discard_if(|name| name.starts_with("a.") || name.starts_with("mm.a."));
        Self { weights, is_gguf: true, scope: String::new() }
    }

    pub fn of_folder(mut weights: Weights, modules: Modules) -> Result<Self> {
        let usual_name = |name: &str| {
            let name = name.strip_prefix("model.").unwrap_or(name);
            let mut modules = modules.iter();
            modules.find_map(|(from, to)| Some(format!("{to}{}", name.strip_prefix(from)?)))
        };
        weights.discard_if(|name| usual_name(name).is_none());
        if weights.is_empty() {
            return Err(weights.error("holds no weights of the tower that config.json names"));
        }
        let is_float = |entry: &Entry| entry.dtype.is_ok() && matches!(entry.scales, Scales::None);
        if let Some((name, _)) = weights.entries().find(|(_, entry)| !is_float(entry)) {
            return Err(weights.error(format!(
                "tensor {} is quantized, but a folder's tower must be floats; give a projector \
                 with --mmproj",
                excerpt(name)
            )));
        }
        weights.rename(usual_name);
        Ok(Self { weights, is_gguf: false, scope: String::new() })
    }

    pub fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    pub fn name(&self, name: Name, suffix: &str) -> String {
        format!("{}{}{suffix}", self.scope, name[usize::from(!self.is_gguf)])
    }

    /// Outermost first, and empty for a tensor that is missing.
    pub fn shape(&self, name: Name, suffix: &str) -> &[usize] {
        self.weights.get(&self.name(name, suffix)).map_or(&[], |entry| &entry.shape)
    }

    pub fn matrix(&mut self, name: Name, rows: Option<usize>, columns: usize) -> Result<Tensor> {
        self.weights.take(&self.name(name, ".weight"), rows, columns)
    }

    pub fn vector(&mut self, name: Name, suffix: &str, width: usize) -> Result<Tensor> {
        self.weights.take(&self.name(name, suffix), Some(1), width)
    }

    /// A tensor of this `shape`, as a matrix whose rows span its first `row_axes`.
    pub fn flattened(
        &mut self,
        name: Name,
        suffix: &str,
        shape: &[usize],
        row_axes: usize,
    ) -> Result<Tensor> {
        let name = self.name(name, suffix);
        let entry = self.weights.remove(&name)?;
        if entry.shape != shape {
            let problem = format!("has shape {:?}, but the model needs {shape:?}", entry.shape);
            return Err(entry.file.error(format!("tensor {name} {problem}")));
        }
        let size = |axes: &[usize]| axes.iter().fold(1, |all: usize, &it| all.saturating_mul(it));
        let (rows, columns) = (size(&shape[..row_axes]), size(&shape[row_axes..]));
        self.weights.insert(name.clone(), Entry { shape: vec![rows, columns], ..entry })?;
        self.weights.take(&name, Some(rows), columns)
    }

    /// The bounds on a matrix's `side`, its input or its output, if it has any. They may be infinite,
    /// so they do not count among the weights.
    pub fn clamp(&mut self, name: Name, side: &str) -> Result<Option<Function>> {
        let stem = self.name(name, &format!(".{side}"));
        let mut bound = |end: &str, none: f32| match self.weights.remove(&format!("{stem}_{end}")) {
            Ok(entry) if matches!(entry.shape[..], [] | [1]) => {
                Ok(entry.tensor(&stem, [1, 1])?.to_f32()[0])
            }
            Ok(entry) => Err(entry.file.error(format!("tensor {stem}_{end} is not one number"))),
            Err(_) => Ok(none),
        };
        match (bound("min", f32::NEG_INFINITY)?, bound("max", f32::INFINITY)?) {
            (f32::NEG_INFINITY, f32::INFINITY) => Ok(None),
            (min, max) if min <= max => Ok(Some(Function::Clamp { min, max })),
            (min, max) => Err(self.weights.error(format!("{stem} has the bounds {min} and {max}"))),
        }
    }

    pub fn finish(self) -> Result<Taken> {
        self.weights.finish()
    }
}
