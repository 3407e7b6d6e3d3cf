//! The one place that names the devices. Everything below it sees a [`Device`].

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use penstock_cuda::{Cuda, GpuInfo, KernelSet};
use penstock_engine::{Device, TowerDevice};
use tracing::warn;

#[derive(Default)]
pub struct DeviceOptions {
    pub choice: Option<Choice>,
    pub layers: Option<Layers>,
    pub split_mode: Option<SplitMode>,
    pub shares: Option<Vec<f64>>,
    pub main_gpu: Option<usize>,
    pub kernels: Option<KernelSet>,
    /// The option that places tensors on the CPU, if one was given.
    pub keeps_tensors_on_cpu: Option<String>,
}

#[derive(PartialEq)]
pub enum Choice {
    Cpu,
    /// These GPUs, or all.
    Cuda(Option<Vec<usize>>),
    Mlx,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layers {
    All,
    Count(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SplitMode {
    None,
    Layer,
    WithinLayers,
}

impl DeviceOptions {
    /// The device that the flags ask for, or `None` for the CPU.
    pub fn open(&self) -> Result<Option<Arc<dyn Device>>> {
        let wants_layers = self.wants_layers();
        let device = match &self.choice {
            Some(Choice::Cuda(named)) => {
                let list = named.iter().flatten().map(|index| format!("CUDA{index}"));
                let list =
                    list.reduce(|all, name| format!("{all},{name}")).unwrap_or("cuda".into());
                Some(self.cuda(named.as_deref()).with_context(|| format!("--device {list}"))?)
            }
            None if wants_layers && penstock_cuda::is_driver_installed() => {
                Some(self.cuda(None).context("--gpu-layers")?)
            }
            Some(Choice::Mlx) => Some(self.mlx().context("--device")?),
            None if self.is_mlx() => Some(self.mlx().context("--gpu-layers")?),
            Some(Choice::Cpu) | None => None,
        };
        if device.is_none() {
            let given = [
                ("--gpu-layers", wants_layers),
                ("--split-mode", self.split_mode.is_some()),
                ("--tensor-split", self.shares.is_some()),
                ("--main-gpu", self.main_gpu.is_some()),
                ("--cuda-kernels", self.kernels.is_some()),
            ];
            for (flag, _) in given.iter().filter(|(_, is_given)| *is_given) {
                warn!("{flag} has no effect. The model runs on the CPU.");
            }
        }
        Ok(device)
    }

    fn wants_layers(&self) -> bool {
        self.layers.is_some_and(|layers| layers != Layers::Count(0))
    }

    fn is_mlx(&self) -> bool {
        let by_default =
            cfg!(feature = "mlx") && self.wants_layers() && !penstock_cuda::is_driver_installed();
        self.choice.as_ref().map_or(by_default, |choice| *choice == Choice::Mlx)
    }

    /// Where a vision tower runs. Without a `choice` it is with the model, unless that is on MLX,
    /// which runs none.
    pub fn for_tower(&self, choice: Option<&Choice>) -> Result<TowerDevice> {
        let Some(choice) = choice else {
            return Ok(if self.is_mlx() { TowerDevice::Cpu } else { TowerDevice::Same });
        };
        Ok(match choice {
            Choice::Cpu => TowerDevice::Cpu,
            Choice::Mlx => TowerDevice::Other(penstock_mlx::open()?.0),
            Choice::Cuda(named) => {
                let cuda = Cuda::new(named.as_deref().unwrap_or(&[0]), None)?;
                TowerDevice::Other(Arc::new(cuda.with_kernels(self.kernels.unwrap_or_default())))
            }
        })
    }

    fn mlx(&self) -> Result<Arc<dyn Device>> {
        ensure!(
            self.shares.as_ref().is_none_or(|shares| shares.len() == 1)
                && self.main_gpu.unwrap_or(0) == 0,
            "MLX has one device, so --tensor-split and --main-gpu cannot name another"
        );
        ensure!(self.kernels.is_none(), "--cuda-kernels is not for MLX");
        Ok(penstock_mlx::open()?.0)
    }

    fn cuda(&self, named: Option<&[usize]>) -> Result<Arc<dyn Device>> {
        let gpus = named.map_or(penstock_cuda::gpus()?.collect(), <[usize]>::to_vec);
        let cuda = match (self.split_mode, self.main_gpu) {
            (Some(SplitMode::WithinLayers), _) => {
                bail!("--split-mode row and tensor are not implemented; use layer or none")
            }
            (Some(SplitMode::None), _) if self.shares.is_some() => {
                bail!("--tensor-split needs --split-mode layer")
            }
            (Some(SplitMode::None), main) => {
                let (main, count) = (main.unwrap_or(0), gpus.len());
                ensure!(
                    main < count,
                    "--main-gpu {main} is not one of {count} GPUs, counted from 0"
                );
                Cuda::new(&gpus[main..=main], None)
            }
            (_, Some(1..)) => bail!("--main-gpu needs --split-mode none"),
            _ => {
                let count = gpus.len();
                let fits = |shares: &[f64]| shares.iter().skip(count).all(|&share| share == 0.0);
                ensure!(
                    self.shares.as_deref().is_none_or(fits),
                    "--tensor-split has shares for more than {count} GPUs"
                );
                Cuda::new(&gpus, self.shares.as_deref())
            }
        };
        Ok(Arc::new(cuda?.with_kernels(self.kernels.unwrap_or_default())))
    }

    /// For a model of so many layers that is to run on a GPU.
    pub fn check_layers(&self, layers: usize) -> Result<()> {
        if let Some(flag) = &self.keeps_tensors_on_cpu {
            bail!(
                "{flag}: dividing a model between CPU and GPU is not implemented; leave it out, or give --device cpu"
            );
        }
        let Some(Layers::Count(count)) = self.layers else { return Ok(()) };
        ensure!(
            count >= layers,
            "--gpu-layers: {count} of {layers} layers on the GPU is not implemented; give all, or \
             --device cpu"
        );
        Ok(())
    }
}

/// What `--list-devices` prints.
pub fn listing() -> String {
    let describe = |index| match GpuInfo::read(index) {
        Ok(GpuInfo { model, total_bytes, memory, .. }) => {
            format!(
                "{}: {model} ({} MiB, {} MiB free)",
                memory.name,
                total_bytes >> 20,
                memory.free >> 20
            )
        }
        Err(error) => error.to_string(),
    };
    let mut lines = Vec::from_iter(penstock_mlx::open().map(|(_, about)| format!("MLX: {about}")));
    match penstock_cuda::gpus() {
        Ok(gpus) => lines.extend(gpus.map(describe)),
        Err(error) if penstock_cuda::is_driver_installed() => eprintln!("{error}"),
        Err(_) => {}
    }
    let lines = if lines.is_empty() { "(none)".into() } else { lines.join("\n  ") };
    format!("Available devices:\n  {lines}\n")
}
