//! Float matrices, converted once to a smaller type and kept in a cache.
//!
//! The cache holds one safetensors file for each source and type, with only the converted matrices,
//! as bytes and under their own names. All else still comes from the source. A file's name covers
//! the format's version, so another version converts afresh.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use penstock_backend::tensor::{Encoding, QUANT_BLOCK};
use penstock_backend::{DType, Tensor, TensorBytes};
use ring::digest::{Context, SHA256};
use serde_json::{Map, json};

use crate::error::{Error, Result};
use crate::mapping::MappedFile;
use crate::weights::{Entry, Scales, Weights};

const VERSION: u32 = 1;
/// How much of the source is resident at a time.
const RUN_VALUES: usize = 1 << 20;

/// A request to run a model's float matrices in a smaller type.
#[derive(Debug, Clone)]
pub struct Conversion {
    encoding: Encoding,
    cache: PathBuf,
}

type Sources = BTreeMap<PathBuf, Arc<MappedFile>>;

/// A matrix to convert, and where its bytes go in the file's data.
struct Planned {
    tensor: Tensor,
    encoding: Encoding,
    start: usize,
    end: usize,
}

impl Conversion {
    pub fn new(encoding: Encoding, cache: PathBuf) -> Self {
        Self { encoding, cache }
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Points the entries at their converted bytes, and writes those if the cache lacks them.
    pub(crate) fn apply(&self, weights: &mut Weights) -> Result<()> {
        self.refuse_wider_codes(weights)?;
        let (plan, sources) = self.plan(weights)?;
        let Some(size) = plan.last().map(|last| last.end) else {
            let wanted = Ok(self.encoding.dtype());
            return if weights.entries().any(|(_, entry)| entry.dtype == wanted) {
                Ok(())
            } else {
                Err(weights.error(format!(
                    "has no float matrices to convert to {}; serve it as it is, or name the model \
                     that it was made from",
                    self.encoding
                )))
            };
        };
        let header = header(&plan);
        let path = self.cache.join(self.file_name(&header, &sources)?);
        let is_whole =
            || fs::metadata(&path).is_ok_and(|it| it.len() == (header.len() + size) as u64);
        if !is_whole() {
            let written = self.lock(&path).and_then(|_lock| {
                // Another process may have held the lock for the same work.
                if is_whole() { Ok(()) } else { write(&path, &header, &plan, weights) }
            });
            written.map_err(|cause| Error::new(&path, format!("cannot be written: {cause}")))?;
        }

        let file = Arc::new(MappedFile::open(&path)?);
        if !file.bytes().starts_with(&header) {
            return Err(file.error("is damaged; delete it, and it will be made again"));
        }
        for Planned { tensor, encoding, start, .. } in plan {
            let (old, offset) = (weights.remove(tensor.name())?, header.len() + start);
            let new = Entry { file: file.clone(), offset, dtype: Ok(encoding.dtype()), ..old };
            weights.insert(tensor.name().into(), new)?;
        }
        Ok(())
    }

    /// A quantized folder always has some floats, and converting only those would hide that the
    /// model stays larger than was asked.
    fn refuse_wider_codes(&self, weights: &Weights) -> Result<()> {
        let apart = weights.entries().filter(|(_, it)| matches!(it.scales, Scales::Apart(_)));
        let mut types = apart.filter_map(|(_, entry)| entry.dtype.as_ref().ok());
        let size = |dtype: DType| dtype.row_bytes(2 * QUANT_BLOCK);
        types.find(|&&it| size(it) > size(self.encoding.dtype())).map_or(Ok(()), |dtype| {
            Err(weights.error(format!(
                "has matrices in {dtype}, which are not quantized again to {}; serve it as it is, \
                 or name the model that it was made from",
                self.encoding
            )))
        })
    }

    fn plan(&self, weights: &Weights) -> Result<(Vec<Planned>, Sources)> {
        let (mut plan, mut sources, mut start) = (Vec::new(), Sources::new(), 0);
        for (name, entry) in weights.entries() {
            let Some((&columns, outer)) = entry.shape.split_last() else { continue };
            let rows = outer.iter().fold(1, |rows: usize, &size| rows.saturating_mul(size));
            let is_float = entry.dtype.as_ref().is_ok_and(|dtype| dtype.block().0 == 1);
            let is_matrix = rows >= QUANT_BLOCK && columns.is_multiple_of(QUANT_BLOCK);
            let fits = is_float && is_matrix && is_used_by_rows(name, weights);
            let Some(encoding) = self.encoding_of(name).filter(|_| fits) else {
                continue;
            };
            let tensor = entry.tensor(name, [rows, columns])?;
            let end = start + rows * (columns / QUANT_BLOCK) * encoding.dtype().block().1;
            plan.push(Planned { tensor, encoding, start, end });
            sources.insert(entry.file.path().to_owned(), entry.file.clone());
            start = end;
        }
        Ok((plan, sources))
    }

    /// Routers and position tables are small and easily upset, and the vocabulary's two tables lose
    /// most in four bits.
    fn encoding_of(&self, name: &str) -> Option<Encoding> {
        let has = |parts: &[&str]| name.split('.').any(|part| parts.contains(&part));
        let tables =
            ["token_embd", "embed_tokens", "per_layer_token_embd", "embed_tokens_per_layer"];
        let is_table = has(&tables) || name.ends_with(".embeddings.weight");
        if has(&["ffn_gate_inp", "gate", "router", "position_embd", "position_embeddings"]) {
            None
        } else if name == "output.weight" || is_table || has(&["lm_head"]) {
            Some(Encoding::Q8_0)
        } else {
            Some(self.encoding)
        }
    }

    /// A source that is replaced gets another name, without a pass over its bytes.
    fn file_name(&self, header: &[u8], sources: &Sources) -> Result<String> {
        let mut digest = Context::new(&SHA256);
        digest.update(header);
        for (source, file) in sources {
            let path = fs::canonicalize(source).map_err(|cause| Error::new(source, cause))?;
            let (size, written) = file.version();
            let written = written.duration_since(UNIX_EPOCH).unwrap_or_default();
            digest.update(path.as_os_str().as_encoded_bytes());
            digest.update(format!("\0{size} {}\0", written.as_nanos()).as_bytes());
        }
        let mut name = format!("v{VERSION}-{}-", self.encoding);
        for byte in &digest.finish().as_ref()[..16] {
            let _ = write!(name, "{byte:02x}");
        }
        Ok(name + ".safetensors")
    }

    fn lock(&self, path: &Path) -> io::Result<File> {
        fs::create_dir_all(&self.cache)?;
        let file = File::options().create(true).append(true).open(path.with_extension("lock"))?;
        file.lock()?;
        Ok(file)
    }
}

/// The experts' biases are no matrix. A latent's last matrix is used transposed, and so are the
/// experts of a folder in which they have biases.
fn is_used_by_rows(name: &str, weights: &Weights) -> bool {
    !name.ends_with("bias") && !name.contains("kv_b") && !weights.contains(&format!("{name}_bias"))
}

fn header(plan: &[Planned]) -> Vec<u8> {
    let describe = |Planned { tensor, start, end, .. }: &Planned| {
        let facts = json!({"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]});
        (tensor.name().to_owned(), facts)
    };
    let text = json!(plan.iter().map(describe).collect::<Map<_, _>>()).to_string();
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn write(path: &Path, header: &[u8], plan: &[Planned], source: &Weights) -> io::Result<()> {
    let draft = path.with_extension("part");
    let written = write_draft(&draft, header, plan)
        .and_then(|()| source.check_unwritten().map_err(io::Error::other))
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn write_draft(path: &Path, header: &[u8], plan: &[Planned]) -> io::Result<()> {
    let style = ProgressStyle::with_template("converting {wide_bar} {percent}% {eta}");
    let bar = ProgressBar::new(plan.last().map_or(0, |last| last.end as u64))
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(header)?;
    let mut bytes = Vec::new();
    for Planned { tensor, encoding, .. } in plan {
        let rows = RUN_VALUES.div_ceil(tensor.columns());
        for first in (0..tensor.rows()).step_by(rows) {
            let run = tensor.slice(first..tensor.rows().min(first + rows));
            bytes.clear();
            encoding.encode(&run.to_f32(), &mut bytes);
            run.release();
            file.write_all(&bytes)?;
            bar.inc(bytes.len() as u64);
        }
    }
    file.into_inner()?.sync_all()
}
