//! A model split over several GGUF files, `NAME-00001-of-00003.gguf` and so on. The first has the
//! metadata, and each has some of the tensors.

use std::path::Path;

use super::Gguf;
use crate::error::Result;
use crate::layout::part_names;
use crate::weights::Weights;

impl Gguf {
    /// Which part this file is, from 0, and of how many.
    fn place(&self) -> Result<(usize, usize)> {
        let number = |key| Ok(self.metadata.get::<u16>(key)?.map_or(0, usize::from));
        Ok((number("split.no")?, number("split.count")?.max(1)))
    }

    pub(super) fn refuse_later_part(&self) -> Result<()> {
        match self.place()? {
            (0, _) => Ok(()),
            (index, count) => Err(self.file.error(format!(
                "is part {} of {count} of a split GGUF; give the first part",
                index + 1
            ))),
        }
    }

    pub(super) fn add_other_parts(&self, weights: &mut Weights) -> Result<()> {
        let (path, (_, count)): (&Path, _) = (self.file.path(), self.place()?);
        if count == 1 {
            return Ok(());
        }
        let names = path.file_name().and_then(|name| part_names(name.to_str()?));
        let Some(names) = names.filter(|names| names.len() == count) else {
            return Err(self.file.error(format!(
                "is the first of {count} parts of a split GGUF, so its name must end in \
                 -00001-of-{count:05}.gguf for the others to be found"
            )));
        };
        for (index, name) in names.iter().enumerate().skip(1) {
            let part = Self::open(&path.with_file_name(name))?;
            if part.place()? != (index, count) {
                return Err(part
                    .file
                    .error(format!("does not hold part {} of {count}", index + 1)));
            }
            part.add_tensors(weights)?;
        }
        Ok(())
    }
}
