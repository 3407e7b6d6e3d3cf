//! A model's tensors by name. An architecture takes each once, and none may be left over.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{DType, Tensor, TensorBytes};

use crate::error::{Error, Result, excerpt};
use crate::mapping::MappedFile;
use crate::quantized::{Array, Matrix};

/// A tensor as its file describes it, not yet checked.
#[derive(Clone)]
pub(crate) struct Entry {
    pub file: Arc<MappedFile>,
    pub offset: usize,
    /// Outermost first.
    pub shape: Vec<usize>,
    /// The error is the name of a type that we cannot run.
    pub dtype: Result<DType, String>,
    pub scales: Scales,
}

/// What else in the files belongs to a tensor.
#[derive(Clone)]
pub(crate) enum Scales {
    None,
    /// Nothing does, and the architecture may leave the tensor.
    Spare,
    /// Scales and biases.
    Mlx(Box<[Entry; 2]>),
    /// The global scale of GGUF's NVFP4.
    Whole(Array),
    /// The entry has the unquantized shape, and only the family of its type.
    Apart(Box<Matrix>),
}

impl Entry {
    pub fn tensor(&self, name: &str, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        let Self { file, offset, .. } = self;
        if let Scales::Apart(matrix) = &self.scales {
            return matrix.tensor(name, [rows, columns]).map_err(|problem| file.error(problem));
        }
        let dtype = self.dtype.clone().map_err(|found| {
            let known: Vec<_> = DType::GGUF.iter().map(DType::to_string).collect();
            let known = known.join(", ");
            file.error(format!(
                "tensor {name} has type {found}, which is not supported (supported: {known})"
            ))
        })?;
        let end = |row: usize| row.saturating_mul(rows).saturating_add(*offset);
        if dtype.row_bytes(columns).is_some_and(|row| end(row) > file.bytes().len()) {
            return Err(file.cut_short(&format!("tensor {name}")));
        }
        let (shape, storage) = ([rows, columns], file.clone());
        let tensor = if let Scales::Mlx(both) = &self.scales {
            let [scales, biases] = &**both;
            let factors =
                [scales.tensor(name, scales.matrix())?, biases.tensor(name, biases.matrix())?];
            Tensor::with_factors(name, dtype, shape, storage, *offset, factors)
        } else if let Scales::Whole(scale) = &self.scales {
            let scale = scale.whole_scale(false);
            let scale = scale.map_err(|problem| file.error(format!("tensor {name}: {problem}")))?;
            Tensor::with_whole_scale(name, dtype, shape, storage, *offset, Some(scale))
        } else {
            Tensor::new(name, dtype, shape, storage, *offset)
        };
        tensor.map_err(|cause| file.error(cause))
    }

    pub fn array(&self) -> Array {
        let dtype = self.dtype.clone().map_or_else(|name| name, |dtype| dtype.to_string());
        Array { file: self.file.clone(), offset: self.offset, shape: self.shape.clone(), dtype }
    }

    /// Settles a shape that packed codes leave open.
    fn fit(&mut self, columns: usize) {
        if let Scales::Apart(matrix) = &self.scales {
            self.shape = matrix.shape(Some(columns));
        }
    }

    /// Its rows and columns, or zeros if it is neither a vector nor a matrix.
    fn matrix(&self) -> [usize; 2] {
        match self.shape[..] {
            [columns] => [1, columns],
            [rows, columns] => [rows, columns],
            _ => [0, 0],
        }
    }

    /// One matrix of a stack, if the file holds it.
    pub fn layer(&self, index: usize) -> Option<Self> {
        let [count, rows, columns] = self.shape[..] else { return None };
        let scales = match &self.scales {
            Scales::Apart(stack) => {
                let scales =
                    Scales::Apart(stack.layer(index).filter(|_| rows > 0 && columns > 0)?.into());
                return Some(Self { shape: vec![rows, columns], scales, ..self.clone() });
            }
            Scales::Mlx(both) => Scales::Mlx([both[0].layer(index)?, both[1].layer(index)?].into()),
            Scales::Whole(scale) => Scales::Whole(scale.layer(index, count)?),
            other => other.clone(),
        };
        let size = self.dtype.as_ref().ok()?.row_bytes(columns)?.checked_mul(rows)?;
        let offset = size.checked_mul(index)?.checked_add(self.offset)?;
        let layer = Self { offset, shape: vec![rows, columns], scales, ..self.clone() };
        (size > 0 && offset < self.file.bytes().len()).then_some(layer)
    }
}

pub(crate) struct Weights {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
    taken: Taken,
}

/// The tensors that were taken, and every file that had a part in them.
#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub tensors: Vec<Tensor>,
    pub files: Vec<Arc<MappedFile>>,
}

impl Weights {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), entries: BTreeMap::new(), taken: Taken::default() }
    }

    pub fn insert(&mut self, name: String, entry: Entry) -> Result<()> {
        if self.entries.contains_key(&name) {
            return Err(entry.file.error(format!("tensor {} is stored twice", excerpt(name))));
        }
        if !self.taken.files.iter().any(|file| Arc::ptr_eq(file, &entry.file)) {
            self.taken.files.push(entry.file.clone());
        }
        self.entries.insert(name, entry);
        Ok(())
    }

    pub fn check_unwritten(&self) -> Result<()> {
        self.taken.files.iter().try_for_each(|file| file.check_unwritten())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// Lets the tensor be left over.
    pub fn mark_spare(&mut self, name: &str) {
        self.entries.get_mut(name).into_iter().for_each(|entry| entry.scales = Scales::Spare);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn discard_if(&mut self, is_unused: impl Fn(&str) -> bool) {
        self.entries.retain(|name, _| !is_unused(name));
    }

    /// Gives each tensor the name that `new_name` has for it, unless another has that name.
    pub fn rename(&mut self, new_name: impl Fn(&str) -> Option<String>) {
        let names = self.entries.keys().filter_map(|old| Some((old.clone(), new_name(old)?)));
        for (old, new) in names.collect::<Vec<_>>() {
            if !self.contains(&new)
                && let Some(entry) = self.entries.remove(&old)
            {
                self.entries.insert(new, entry);
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry))
    }

    pub fn remove(&mut self, name: &str) -> Result<Entry> {
        let entry = self.entries.remove(name);
        entry.ok_or_else(|| self.error(format!("tensor {} is missing", excerpt(name))))
    }

    pub fn discard(&mut self, name: &str) {
        self.entries.remove(name);
    }

    /// The tensor `name`, which must have `columns` columns and, if they are given, `rows` rows.
    pub fn take(&mut self, name: &str, rows: Option<usize>, columns: usize) -> Result<Tensor> {
        let mut entry = self.remove(name)?;
        entry.fit(columns);
        let found = entry.matrix();
        let wanted = [rows.unwrap_or(found[0].max(1)), columns];
        // An unknown type is the likelier cause, and the tensor names it.
        if found != wanted && entry.dtype.is_ok() {
            let problem = format!("has shape {:?}, but the model needs {wanted:?}", entry.shape);
            return Err(entry.file.error(format!("tensor {name} {problem}")));
        }
        let tensor = entry.tensor(name, found)?;
        self.taken.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// The matrix `name`, whatever its shape.
    pub fn take_any(&mut self, name: &str) -> Result<Tensor> {
        let columns = self.entries.get(name).map_or(0, |entry| entry.matrix()[1]);
        self.take(name, None, columns.max(1))
    }

    /// The `count` matrices of one shape that the tensor `name` holds.
    pub fn take_stack(
        &mut self,
        name: &str,
        count: usize,
        [rows, columns]: [usize; 2],
    ) -> Result<Vec<Tensor>> {
        let (mut stack, wanted) = (self.remove(name)?, [count, rows, columns]);
        stack.fit(columns);
        let fault = |problem| stack.file.error(format!("tensor {name} {problem}"));
        if stack.shape != wanted {
            return Err(fault(format!(
                "has shape {:?}, but the model needs {wanted:?}",
                stack.shape
            )));
        }
        if matches!(stack.scales, Scales::None) {
            let all = stack.tensor(name, [count.saturating_mul(rows), columns])?;
            self.taken.tensors.push(all.clone());
            return Ok((0..count)
                .map(|index| all.slice(index * rows..(index + 1) * rows))
                .collect());
        }
        let matrix = |index| match stack.layer(index) {
            Some(layer) => layer.tensor(name, [rows, columns]),
            None => Err(fault(format!("lacks the codes or the scales of matrix {index}"))),
        };
        let matrices = (0..count).map(matrix).collect::<Result<Vec<_>>>()?;
        self.taken.tensors.extend_from_slice(&matrices);
        Ok(matrices)
    }

    /// All that were taken. A tensor left over means a feature that the architecture would ignore.
    pub fn finish(mut self) -> Result<Taken> {
        self.entries.retain(|_, entry| !matches!(entry.scales, Scales::Spare));
        let Some((name, entry)) = self.entries.first_key_value() else { return Ok(self.taken) };
        let (name, count) = (excerpt(name), self.entries.len());
        let cause = "the model needs a feature that is not supported";
        Err(entry.file.error(format!("tensor {name} would go unused ({count} in all): {cause}")))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(&self.path, problem)
    }
}
