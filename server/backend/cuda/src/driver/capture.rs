//! CUDA graphs: launches that are recorded once, and then queued as one.

use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};
use penstock_backend::Error;

use super::stream::Gpu;

pub struct Captured {
    gpu: Arc<Gpu>,
    handle: sys::CUgraphExec,
}

// SAFETY: as for `Context`. Only its owner uses it.
unsafe impl Send for Captured {}

fn unless_full<T>(outcome: Result<T, DriverError>) -> Result<Option<T>, DriverError> {
    match outcome {
        Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
        other => other.map(Some),
    }
}

impl Captured {
    /// Records what `queue` puts on the stream, without running it. It may neither wait nor allocate.
    /// `None` if the GPU has no room for the graph.
    pub fn new(
        gpu: &Arc<Gpu>,
        queue: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Option<Self>, Error> {
        // Other threads, such as that of a draft model, go on with their own calls.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive.
        gpu.context.call(|| unsafe { result::stream::begin_capture(gpu.stream, mode) })?;
        let queued = queue();
        // SAFETY: the stream is capturing, and the executable needs nothing more of the graph.
        let handle = gpu.context.call(|| unsafe {
            let graph = result::stream::end_capture(gpu.stream)?;
            let handle = result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0));
            result::graph::destroy(graph).and(unless_full(handle))
        });
        let captured = handle.map(|handle| handle.map(|handle| Self { gpu: gpu.clone(), handle }));
        let Some(captured) = queued.and(captured)? else { return Ok(None) };
        // The first launch would otherwise allocate for it.
        // SAFETY: both are alive.
        let upload = || unless_full(unsafe { result::graph::upload(captured.handle, gpu.stream) });
        Ok(gpu.context.call(upload)?.map(|()| captured))
    }

    /// # Safety
    /// What held for each launch when it was recorded must still hold.
    pub unsafe fn launch(&self) -> Result<(), Error> {
        // SAFETY: both are alive, and the caller vouches for the kernels.
        self.gpu.context.call(|| unsafe { result::graph::launch(self.handle, self.gpu.stream) })
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        let _ = self.gpu.finish();
        // SAFETY: no launch of it is left, and nothing else has the handle.
        let _ = self.gpu.context.call(|| unsafe { result::graph::exec_destroy(self.handle) });
    }
}
