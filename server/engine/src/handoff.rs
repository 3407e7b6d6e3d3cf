//! A prompt that one engine reads and another continues.

use penstock_sampling::{Sampler, SamplerFrame, SamplingError};

use crate::drawer::Drawer;
use crate::scheduler::Export;
use crate::{Engine, Generation, Request, RequestError};

impl Engine {
    /// Reads the prompt and draws nothing. With `exports`, its events carry the keys and values.
    pub fn prefill(
        &self,
        mut request: Request,
        exports: bool,
    ) -> Result<(Generation, SamplerFrame), RequestError> {
        request.max_tokens = Some(0);
        let mut frame = None;
        let generation = self.submit_with(request, |sequence| {
            sequence.export = exports.then(Export::default);
            frame = Some(sequence.owner.drawer.sampler().frame());
        })?;
        Ok((generation, frame.expect("a submitted sequence has been adjusted")))
    }

    /// Generates with the sampler in `frame`. `kv` is empty, or is what [`Self::prefill`] exported
    /// on an engine of the same model and numerics, which the caller must have made sure of.
    pub fn take_over(
        &self,
        request: Request,
        frame: &SamplerFrame,
        kv: Vec<u8>,
    ) -> Result<Generation, RequestError> {
        let sampler = Sampler::from_frame(frame, self.vocabulary())?;
        let (tokens, size) = (request.prompt.len(), self.info().backend.kv_bytes_per_token);
        if sampler.history() != request.prompt || ![0, tokens * size].contains(&kv.len()) {
            return Err(SamplingError::Frame("it does not fit the prompt".into()).into());
        }
        self.submit_with(request, |sequence| {
            sequence.owner.drawer = Drawer::new(sampler);
            if !kv.is_empty() {
                sequence.import(kv);
            }
        })
    }
}
