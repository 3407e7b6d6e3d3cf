//! Runs the kernels of `probes/` through the driver's own calls, on the first GPU.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction_attribute};
use cudarc::driver::{DriverError, result};

pub const SOURCE: &str = concat!(
    include_str!("../../kernels/instructions.cu"),
    include_str!("../../probes/instructions.cu"),
);

/// A stream, with its context current on the thread that made it.
pub struct Card {
    device: sys::CUdevice,
    pub stream: sys::CUstream,
}

impl Card {
    pub fn open() -> Self {
        let device = result::device::get(penstock_cuda::gpus().unwrap().start as i32).unwrap();
        // SAFETY: the driver gave the device, and the context is never released.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(device).unwrap()) }.unwrap();
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        Self { device, stream }
    }

    pub fn is_stand_in(&self) -> bool {
        result::device::get_name(self.device).unwrap() == "Stand-in GPU"
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> i32 {
        // SAFETY: the driver gave the device.
        unsafe { result::device::get_attribute(self.device, attribute) }.unwrap()
    }

    pub fn capability(&self) -> i32 {
        10 * self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            + self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    }

    /// A probe, with constants such as `PROBE_CASE=1`.
    pub fn kernel(&self, name: &str, constants: &[String]) -> Kernel {
        let options: Vec<_> = constants.iter().map(|constant| format!("-D{constant}")).collect();
        self.load(&penstock_cuda::image_for(self.capability(), SOURCE, &options).unwrap(), name)
    }

    pub fn load(&self, image: &[u8], name: &str) -> Kernel {
        // SAFETY: NVRTC made the image, and the module is never unloaded.
        let function = unsafe {
            let module = result::module::load_data(image.as_ptr().cast()).unwrap();
            result::module::get_function(module, CString::new(name).unwrap()).unwrap()
        };
        Kernel { function, stream: self.stream, shared_bytes: 0 }
    }
}

pub struct Kernel {
    function: sys::CUfunction,
    stream: sys::CUstream,
    pub shared_bytes: usize,
}

impl Kernel {
    /// Asks for dynamic shared memory.
    pub fn with_shared(self, shared_bytes: usize) -> Result<Self, DriverError> {
        let most = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { sys::cuFuncSetAttribute(self.function, most, shared_bytes as i32) }.result()?;
        Ok(Self { shared_bytes, ..self })
    }

    /// Memory that is never freed.
    pub fn allocate(words: usize) -> u64 {
        // SAFETY: the host never reads it as a Rust value.
        unsafe { result::malloc_sync(4 * words) }.unwrap()
    }

    pub fn upload(&self, words: &[u32]) -> u64 {
        let address = Self::allocate(words.len());
        // SAFETY: the memory has room for the words, which outlive the wait.
        unsafe {
            result::memcpy_htod_async(address, words, self.stream).unwrap();
            result::stream::synchronize(self.stream).unwrap();
            address
        }
    }

    pub fn download(&self, address: u64, count: usize) -> Vec<u32> {
        let mut words = vec![0; count];
        // SAFETY: the driver checks the range, and the words outlive the wait.
        unsafe {
            result::memcpy_dtoh_async(&mut words, address, self.stream).unwrap();
            result::stream::synchronize(self.stream).unwrap();
        }
        words
    }

    /// The grid is blocks, then threads. The probe is the addresses of its input and its output.
    pub fn launch(&self, grid: [usize; 2], probe: &mut [u64; 2]) -> Result<(), DriverError> {
        let [blocks, threads] = grid.map(|size| (size as u32, 1, 1));
        let (shared, arguments) = (self.shared_bytes as u32, &mut [probe.as_mut_ptr().cast()]);
        // SAFETY: every probe takes these two addresses, and touches only device memory.
        unsafe {
            result::launch_kernel(self.function, blocks, threads, shared, self.stream, arguments)
        }
    }

    /// Likewise, but it may start before earlier kernels end.
    pub fn launch_overlapping(
        &self,
        grid: [usize; 2],
        probe: &mut [u64; 2],
    ) -> Result<(), DriverError> {
        // SAFETY: zeros are valid for both, and the rest is as above.
        unsafe {
            let (mut overlap, mut launch): (sys::CUlaunchAttribute, sys::CUlaunchConfig) =
                std::mem::zeroed();
            overlap.id =
                sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            overlap.value.programmaticStreamSerializationAllowed = 1;
            (launch.gridDimX, launch.gridDimY, launch.gridDimZ) = (grid[0] as u32, 1, 1);
            (launch.blockDimX, launch.blockDimY, launch.blockDimZ) = (grid[1] as u32, 1, 1);
            (launch.hStream, launch.attrs, launch.numAttrs) = (self.stream, &raw mut overlap, 1);
            let mut argument = probe.as_mut_ptr().cast();
            sys::cuLaunchKernelEx(&raw const launch, self.function, &raw mut argument, null_mut())
                .result()
        }
    }

    pub fn run(&self, grid: [usize; 2], input: &[u32], output_words: usize) -> Vec<u32> {
        let mut probe = [self.upload(input), self.upload(&vec![0; output_words])];
        self.launch(grid, &mut probe).unwrap();
        self.download(probe[1], output_words)
    }

    /// The median of five launches, after one more.
    pub fn seconds(&self, grid: [usize; 2], probe: &mut [u64; 2]) -> f64 {
        let flags = sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC;
        let events = [(); 6].map(|()| {
            let event = result::event::create(flags).unwrap();
            self.launch(grid, probe).unwrap();
            // SAFETY: both are alive.
            unsafe { result::event::record(event, self.stream) }.unwrap();
            event
        });
        // SAFETY: the events are alive.
        let mut milliseconds: [f32; 5] = std::array::from_fn(|i| unsafe {
            result::event::synchronize(events[i + 1]).unwrap();
            result::event::elapsed(events[i], events[i + 1]).unwrap()
        });
        milliseconds.sort_by(f32::total_cmp);
        f64::from(milliseconds[2]) / 1e3
    }

    /// What `queue` puts on the stream, as a graph that is never destroyed.
    pub fn capture(&self, queue: &mut dyn FnMut()) -> Result<impl Fn() + use<>, DriverError> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let (stream, mut graph, mut executable) = (self.stream, null_mut(), null_mut());
        // SAFETY: each handle is alive when it is used.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, mode).result()?;
            queue();
            sys::cuStreamEndCapture(stream, &raw mut graph).result()?;
            sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0).result()?;
            sys::cuGraphDestroy(graph).result()?;
        }
        // SAFETY: both are alive.
        Ok(move || unsafe { sys::cuGraphLaunch(executable, stream) }.result().unwrap())
    }
}
