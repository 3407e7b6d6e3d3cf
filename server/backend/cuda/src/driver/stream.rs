//! A stream, through which all of one stage's work goes.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{DeviceRepr, result, sys};
use penstock_backend::Error;

use super::context::{Address, Context};
use super::module::Function;

/// A context with a stream.
pub struct Gpu {
    pub context: Arc<Context>,
    pub(super) stream: sys::CUstream,
}

// SAFETY: as for `Context`.
unsafe impl Send for Gpu {}
// SAFETY: likewise.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn open(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        let stream =
            context.call(|| result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(Arc::new(Self { context: context.clone(), stream }))
    }

    /// Queues a kernel, unless the grid is empty.
    ///
    /// # Safety
    /// `parameters` must be the kernel's struct, and its addresses must hold all that the grid uses.
    /// The function's module must stay loaded until the stream has passed the launch.
    pub unsafe fn launch<P>(
        &self,
        function: Function,
        grid: [usize; 3],
        threads: usize,
        mut parameters: P,
    ) -> Result<(), Error> {
        if grid.contains(&0) {
            return Ok(());
        }
        // SAFETY: zeros are a valid attribute.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        overlap.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let launch = sys::CUlaunchConfig {
            gridDimX: grid[0] as u32,
            gridDimY: grid[1] as u32,
            gridDimZ: grid[2] as u32,
            blockDimX: threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: function.shared_bytes,
            hStream: self.stream,
            attrs: &raw mut overlap,
            numAttrs: function.overlaps.into(),
        };
        let mut argument = (&raw mut parameters).cast();
        // SAFETY: the driver copies the parameters before it returns, and the caller vouches for them.
        self.context.call(|| unsafe {
            sys::cuLaunchKernelEx(&raw const launch, function.handle, &raw mut argument, null_mut())
                .result()
        })
    }

    pub fn finish(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        self.context.call(|| unsafe { result::stream::synchronize(self.stream) })
    }

    /// Copies after all queued work, and waits.
    pub fn write<T: DeviceRepr>(&self, to: Address, numbers: &[T]) -> Result<(), Error> {
        if !numbers.is_empty() {
            // SAFETY: the numbers outlive the wait below.
            self.context.call(|| unsafe { result::memcpy_htod_async(to, numbers, self.stream) })?;
        }
        self.finish()
    }

    /// Copies after all queued work, and waits.
    pub fn read<T: DeviceRepr>(&self, from: Address, numbers: &mut [T]) -> Result<(), Error> {
        // SAFETY: the numbers outlive the wait below.
        self.context.call(|| unsafe { result::memcpy_dtoh_async(numbers, from, self.stream) })?;
        self.finish()
    }

    /// Queues a copy within this GPU.
    pub fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: only device memory is involved, and the driver checks the ranges.
        self.context.call(|| unsafe { result::memcpy_dtod_async(to, from, bytes, self.stream) })
    }

    /// Queues a copy from another GPU. It follows the work queued on both, and precedes any more.
    pub fn take(
        self: &Arc<Self>,
        to: Address,
        source: &Arc<Self>,
        from: Address,
        bytes: usize,
    ) -> Result<(), Error> {
        if bytes == 0 {
            return Ok(());
        }
        self.follow(source)?;
        let (own, other) = (self.context.handle, source.context.handle);
        self.context.call(|| {
            // SAFETY: only device memory is involved, and the driver checks the ranges.
            unsafe { sys::cuMemcpyPeerAsync(to, own, from, other, bytes, self.stream) }.result()
        })?;
        source.follow(self)
    }

    fn follow(&self, other: &Arc<Self>) -> Result<(), Error> {
        let (event, flags) = (other.mark()?, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT);
        // SAFETY: both are alive, and an event may be destroyed while a stream waits for it.
        self.context
            .call(|| unsafe { result::stream::wait_event(self.stream, event.handle, flags) })
    }

    /// The end of the work queued so far.
    pub fn mark(self: &Arc<Self>) -> Result<Event, Error> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        // Without the first flag, a wait spins on a core that the HTTP threads could use.
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        self.context.call(|| unsafe { sys::cuEventCreate(&raw mut handle, flags) }.result())?;
        let event = Event { gpu: self.clone(), handle };
        // SAFETY: both are alive.
        self.context.call(|| unsafe { result::event::record(handle, self.stream) })?;
        Ok(event)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _ = self.finish();
        // SAFETY: the stream is idle, and nothing else has the handle.
        let _ = self.context.call(|| unsafe { result::stream::destroy(self.stream) });
    }
}

pub struct Event {
    gpu: Arc<Gpu>,
    handle: sys::CUevent,
}

// SAFETY: as for `Gpu`.
unsafe impl Send for Event {}

impl Event {
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is alive.
        self.gpu.context.call(|| unsafe { result::event::synchronize(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        let _ = self.gpu.context.call(|| unsafe { result::event::destroy(self.handle) });
    }
}
