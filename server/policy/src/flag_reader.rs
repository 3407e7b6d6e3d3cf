//! Reads the values of sampler flags. The command line is split elsewhere.

use crate::flags::FlagValue;
use crate::parameter::Source;
use crate::{Mode, PARAMETERS, PolicyError, SamplingLayer};

/// Builds a layer from flags, given in the order written: scalars keep the last, and lists grow.
#[derive(Debug)]
pub struct FlagReader {
    layer: SamplingLayer,
    mode: Mode,
    escapes: bool,
}

impl FlagReader {
    pub fn new(mode: Mode) -> Self {
        Self { layer: SamplingLayer::default(), mode, escapes: true }
    }

    /// Whether reverse prompts and breakers expand escapes. `--no-escape` turns that off.
    #[must_use]
    pub fn escapes(self, escapes: bool) -> Self {
        Self { escapes, ..self }
    }

    /// Reads one flag, by any of its spellings or by its variable's name. A switch ignores `raw`.
    pub fn set(&mut self, name: &str, raw: &str) -> Result<(), PolicyError> {
        let refuse = |reason| PolicyError::Flag { flag: name.to_owned(), reason };
        let (row, flag) = (PARAMETERS.iter())
            .flat_map(|row| row.flags.iter().map(move |flag| (row, flag)))
            .find(|(_, flag)| flag.is_spelled(name) || flag.env == Some(name))
            .ok_or_else(|| refuse("not a sampler flag".into()))?;
        let value = FlagValue { flag, raw, mode: self.mode, escapes: self.escapes };
        row.slot.read(Source::Flag(value), row, &mut self.layer).map_err(refuse)?;
        self.layer.check_constraint().map_err(refuse)
    }

    pub fn finish(self) -> SamplingLayer {
        self.layer
    }
}
