//! A step's way in and way out. The host shares the device's memory, so it reads logits in place.

use mlx_rs::Array;
use mlx_rs::error::Result;
use mlx_rs::ops::concatenate;
use mlx_rs::transforms::async_eval;
use penstock_backend::{Batch, Input, Outputs, Want};

use super::arrays::{indices, read};
use super::cache::Cache;
use super::pass::Ends;

/// Each row's token. Those that the step before has yet to give come from `best`, on the device.
pub fn tokens(batch: &Batch, last_wants: &[Want], best: Option<&Array>) -> Result<Array> {
    let count = batch.rows().count();
    let (mut known, mut sources) = (vec![0; count], (0..count).collect::<Vec<_>>());
    for (index, row) in batch.rows().enumerate() {
        match row.input {
            Input::Token(id) => known[index] = id,
            Input::BestOf { output } => {
                let before = last_wants[..output].iter().filter(|&&want| want != Want::Hidden);
                sources[index] = count + before.count();
            }
        }
    }
    let known = Array::from_slice(&known, &[count as i32]);
    match best.filter(|_| sources.iter().any(|&source| source >= count)) {
        Some(best) => concatenate(&[&known, best], 0)?.take(indices(sources)),
        None => Ok(known),
    }
}

/// A step that MLX is running.
pub struct Step {
    wants: Vec<Want>,
    ends: Ends,
    exports: Vec<Option<Array>>,
    /// Ready once the whole step is, which a step with no outputs has no other way to tell.
    done: Array,
}

impl Step {
    pub fn start(batch: &Batch, ends: Ends, best: Option<&Array>, cache: &Cache) -> Result<Self> {
        let exports = batch.exports.iter().map(|range| cache.export(range));
        let exports = exports.collect::<Result<Vec<_>>>()?;
        let done = Array::from_f32(1.0).negative()?;
        let results = [&ends.logits, &ends.hidden].into_iter().chain(&exports).flatten();
        async_eval(results.chain(best).chain(cache.arrays()).chain([&done]))?;
        Ok(Self { wants: batch.wants().collect(), ends, exports, done })
    }

    pub fn finish(self, outputs: &mut Outputs) -> Result<()> {
        self.done.eval()?;
        outputs.clear();
        let [logits, hidden] = [&self.ends.logits, &self.ends.hidden].map(|rows| match rows {
            Some(rows) => read(rows).map(|all| all.chunks_exact(rows.dim(1) as usize)),
            None => Ok([0f32; 0].chunks_exact(1)),
        });
        let (mut logits, mut hidden) = (logits?, hidden?);
        for &want in &self.wants {
            let row = if want == Want::Hidden { hidden.next() } else { logits.next() };
            let row = row.expect("a result for each row that wants one");
            match want {
                Want::Top(count) => _ = outputs.push_top(row, count),
                Want::Hidden => outputs.push_hidden(row),
                _ => outputs.push_logits(row),
            }
        }
        for export in &self.exports {
            let bytes = export.as_ref().map(read::<u8>).transpose()?;
            outputs.exports.push(bytes.unwrap_or_default().to_vec());
        }
        Ok(())
    }
}
