//! The GPUs of this machine, and some of them as one [`Device`].

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{result, sys};
use penstock_backend::{
    Backend, BackendInfo, Demand, Device, DeviceMemory, Error, Graph, KvCapacity, KvPool,
    StepLimits, Tower, TowerBackend, TowerLimits,
};

use crate::backend::CudaBackend;
use crate::bounds::Bounds;
use crate::cache::POOLS;
use crate::compiler::LEAST_CAPABILITY;
use crate::driver::{Context, Traits, describe};
use crate::kernels::{KERNEL_VERSION, KernelSet};
use crate::needs::Needs;
use crate::program::Program;
use crate::split::split;
use crate::stage::Stage;
use crate::tiles::Tile;
use crate::tower::CudaTower;
use crate::tower_plan::Plan;
use crate::transfer::staging_bytes;
use crate::tuning::Tuning;
use crate::workspace::Sizes;

#[derive(Debug, Clone)]
pub struct GpuInfo {
    index: usize,
    /// Making one takes a second, so the probe's is held until a model has its own hold. A server
    /// that then sleeps keeps nothing on the GPU.
    probe: Arc<Mutex<Option<Context>>>,
    pub traits: Traits,
    /// Such as `NVIDIA H100 PCIe`.
    pub model: String,
    pub total_bytes: usize,
    /// As it was when the GPU was first asked.
    pub memory: DeviceMemory,
}

impl GpuInfo {
    /// `index` must be one of [`gpus`].
    pub fn read(index: usize) -> Result<Self, Error> {
        let context = Context::new(index)?;
        let (free, total_bytes) = context.memory()?;
        let memory = DeviceMemory { name: format!("CUDA{index}"), free, others: context.others() };
        let (traits, model) = (context.traits()?, context.name()?);
        Ok(Self {
            index,
            probe: Arc::new(Some(context).into()),
            traits,
            model,
            total_bytes,
            memory,
        })
    }

    fn open(&self) -> Result<Arc<Context>, Error> {
        let context = Context::new(self.index)?;
        self.probe.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(Arc::new(context))
    }

    /// The model's name, as a numerics id has it.
    fn model_id(&self) -> String {
        self.model.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
    }

    fn check_capability(&self) -> Result<(), Error> {
        if self.traits.capability >= LEAST_CAPABILITY {
            return Ok(());
        }
        let [found, least] =
            [self.traits.capability, LEAST_CAPABILITY].map(|it| format!("{}.{}", it / 10, it % 10));
        Err(Error::Device(format!(
            "{} ({}) has compute capability {found}, and the kernels need {least} (Ampere) or \
             later; choose another GPU, or the CPU",
            self.memory.name, self.model
        )))
    }
}

pub fn is_driver_installed() -> bool {
    // SAFETY: loading NVIDIA's library runs only its own initializers.
    unsafe { sys::is_culib_present() }
}

/// The indices of the GPUs that this process can see, or why there are none.
pub fn gpus() -> Result<Range<usize>, Error> {
    let none = |cause: String| Error::Device(format!("no CUDA GPU can be used: {cause}"));
    if !is_driver_installed() {
        return Err(none(
            "libcuda.so.1 cannot be loaded; install NVIDIA's driver, and run a container with the \
             NVIDIA runtime"
                .into(),
        ));
    }
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(0) => Err(none("the driver lists none".into())),
        Ok(count) => Ok(0..count as usize),
        Err(error) => Err(none(describe(error))),
    }
}

/// One or more GPUs, each with a share of a model's layers.
#[derive(Debug)]
pub struct Cuda {
    gpus: Vec<GpuInfo>,
    shares: Vec<f64>,
    kernels: KernelSet,
    tile: Option<Tile>,
}

impl Cuda {
    /// The GPUs run their layers in the order of `indices`. Without `shares`, they have layers in
    /// proportion to their free memory. One past the last share has none.
    pub fn new(indices: &[usize], shares: Option<&[f64]>) -> Result<Self, Error> {
        let visible = gpus()?;
        if let Some(index) = indices.iter().find(|index| !visible.contains(index)) {
            let last = visible.end - 1;
            return Err(Error::Device(format!(
                "there is no CUDA{index}; the last GPU is CUDA{last}"
            )));
        }
        let gpus =
            indices.iter().map(|&index| GpuInfo::read(index)).collect::<Result<Vec<_>, _>>()?;
        let by_memory = || gpus.iter().map(|gpu| gpu.memory.free.max(1) as f64).collect();
        let mut shares = shares.map_or_else(by_memory, <[f64]>::to_vec);
        if shares.iter().rposition(|&share| share > 0.0).is_none_or(|last| last >= gpus.len()) {
            return Err(Error::Device(format!(
                "the shares {shares:?} do not suit {} GPUs",
                gpus.len()
            )));
        }
        shares.resize(gpus.len(), 0.0);
        // One that gets nothing keeps no context.
        let (gpus, shares): (Vec<_>, _) =
            gpus.into_iter().zip(shares).filter(|(_, share)| *share > 0.0).unzip();
        gpus.iter().try_for_each(GpuInfo::check_capability)?;
        Ok(Self { gpus, shares, kernels: KernelSet::default(), tile: None })
    }

    #[must_use]
    pub fn with_kernels(self, kernels: KernelSet) -> Self {
        Self { kernels, ..self }
    }

    /// Has every product take one tile, to time it. The bits are the same.
    #[must_use]
    pub fn with_tile(self, tile: Tile) -> Self {
        Self { tile: Some(tile), ..self }
    }

    fn tuning(&self, gpu: &GpuInfo) -> Tuning {
        Tuning { kernels: self.kernels, traits: gpu.traits, tile: self.tile }
    }

    /// A tower is on the first GPU.
    fn plan_tower(&self, tower: &Tower, limits: TowerLimits) -> Result<(Program, Plan), Error> {
        let mut program = Program::of_tower(tower, self.tuning(&self.gpus[0]))?;
        let plan = Plan::new(tower, &mut program, limits);
        Ok((program, plan))
    }

    fn programs(&self, graph: &Graph, kv: KvCapacity) -> Result<Vec<Program>, Error> {
        let program = |(gpu, part)| Program::new(graph, part, kv, self.tuning(gpu));
        self.gpus.iter().zip(split(graph, &self.shares)).map(program).collect()
    }
}

impl Device for Cuda {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Box<dyn Backend>, Error> {
        let (mut stages, mut parts, mut models) = (Vec::new(), Vec::new(), Vec::new());
        let mut needs = Needs::of(graph, kv, Bounds::new(graph, limits));
        needs.check_grids()?;
        for (gpu, program) in self.gpus.iter().zip(self.programs(graph, kv)?) {
            let context = gpu.open()?;
            if !program.instructions.is_empty() {
                let layers = program.layers;
                parts.push(format!("{} ({}, layers: {layers})", gpu.memory.name, gpu.model));
                models.push(gpu.model_id());
                stages.push(Stage::load(&context, graph, program, kv, &mut needs)?);
            }
        }
        models.dedup();
        let mut info = BackendInfo::new("cuda", KERNEL_VERSION, graph, kv);
        info.numerics_id =
            format!("{}-{}-{}", info.numerics_id, self.kernels.name(), models.join("-"));
        // With fewer, a step is too short to fill the tensor cores.
        info.rows_beside_streams = 512;
        (info.description, info.batch_invariant, info.asynchronous) =
            (parts.join(", "), true, true);
        Ok(Box::new(CudaBackend::new(info, graph, stages, needs)?))
    }

    fn demands(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Vec<Demand>, Error> {
        let needs = Needs::of(graph, kv, Bounds::new(graph, limits));
        let programs = self.programs(graph, kv)?;
        let staging = |program: &Program, pool: KvPool| {
            let all = programs.iter().map(|it| it.caches[pool as usize].bytes_per_token());
            staging_bytes(&program.caches[pool as usize], all.sum())
        };
        let demand = |(gpu, program): (&GpuInfo, &Program)| Demand {
            memory: Some(gpu.memory.clone()),
            weights: program.weights.bytes(),
            cache: program.cache_bytes(kv).into_iter().fold(0, usize::saturating_add),
            work: Sizes::of(graph, program, &needs).total()
                + POOLS.into_iter().map(|pool| staging(program, pool)).sum::<usize>(),
        };
        Ok(self.gpus.iter().zip(&programs).map(demand).collect())
    }

    fn load_tower(
        &self,
        tower: &Tower,
        limits: TowerLimits,
    ) -> Result<Box<dyn TowerBackend>, Error> {
        let (gpu, planned) = (&self.gpus[0], self.plan_tower(tower, limits)?);
        let id = format!("cuda-{KERNEL_VERSION}-{}-{}", self.kernels.name(), gpu.model_id());
        Ok(Box::new(CudaTower::load(&gpu.open()?, tower, planned, id)?))
    }

    fn tower_demands(&self, tower: &Tower, limits: TowerLimits) -> Result<Vec<Demand>, Error> {
        let (program, plan) = self.plan_tower(tower, limits)?;
        let nothing = |gpu: &GpuInfo| Demand {
            memory: Some(gpu.memory.clone()),
            weights: 0,
            cache: 0,
            work: 0,
        };
        let mut demands: Vec<_> = self.gpus.iter().map(nothing).collect();
        demands[0].weights = program.weights.bytes();
        demands[0].work = plan.sizes(&program).total() + plan.stores();
        Ok(demands)
    }
}
