//! The flags that choose the device.

use anyhow::{Context, Result, bail, ensure};
use penstock_cuda::KernelSet;

use super::Options;
use super::flag::{Flag, number, whole};
use super::tables::store;
use crate::device::{Choice, Layers, SplitMode};

const MAX_GPU: usize = 127;

#[rustfmt::skip]
pub const DEVICE: &[Flag] = &[
    Flag::value(&["-dev", "--device"], "DEVICE",
        "Where the model runs: cpu (also none), mlx, cuda for every NVIDIA GPU, or a list such as \
         CUDA0,CUDA1. A device that cannot be had is an error. Default: cpu.",
        |o, text| store(&mut o.device.choice, choice(text)?)).env("LLAMA_ARG_DEVICE"),
    Flag::value(&["-ngl", "--gpu-layers", "--n-gpu-layers"], "N",
        "0 for the CPU. Without --device, all, auto or at least the model's layers takes the GPUs, \
         and warns if no driver is installed. A model is never divided between CPU and GPU.",
        set_layers).env("LLAMA_ARG_N_GPU_LAYERS"),
    Flag::value(&["-sm", "--split-mode"], "MODE",
        "layer divides the layers among the GPUs, and none uses --main-gpu alone. Default: layer.",
        set_split_mode).env("LLAMA_ARG_SPLIT_MODE"),
    Flag::value(&["-ts", "--tensor-split"], "SHARES",
        "Each GPU's share of the layers, such as 3,1. Default: as their free memory.",
        set_shares).env("LLAMA_ARG_TENSOR_SPLIT"),
    Flag::value(&["-mg", "--main-gpu"], "N",
        "Which of the chosen GPUs --split-mode none uses. Default: 0.",
        |o, text| number(&mut o.device.main_gpu, text, 0, MAX_GPU)).env("LLAMA_ARG_MAIN_GPU"),
    Flag::value(&["--cuda-kernels"], "SET",
        "tuned runs on tensor cores. simple does not, and is many times slower: it tells whether a \
         fault on a new kind of GPU lies in the tuned kernels. Default: tuned.",
        set_kernels).env("PENSTOCK_CUDA_KERNELS"),
];

pub fn choice(text: &str) -> Result<Choice> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "cpu" | "none" => Choice::Cpu,
        "cuda" => Choice::Cuda(None),
        "mlx" => Choice::Mlx,
        list => {
            let index = |name: &str| name.trim().strip_prefix("cuda")?.parse().ok();
            let gpus: Option<Vec<usize>> = list.split(',').map(index).collect();
            let gpus = gpus.with_context(|| {
                format!("{text:?} is no device; give cpu, cuda, mlx or names from --list-devices")
            })?;
            let is_repeated = |at: usize| gpus[..at].contains(&gpus[at]);
            ensure!(!(0..gpus.len()).any(is_repeated), "{text:?} names a GPU twice");
            Choice::Cuda(Some(gpus))
        }
    })
}

fn set_layers(options: &mut Options, text: &str) -> Result<()> {
    options.device.layers = Some(match text {
        "auto" | "all" | "-1" | "-2" => Layers::All,
        _ => Layers::Count(whole(text, 0, i32::MAX as usize)?),
    });
    Ok(())
}

fn set_split_mode(options: &mut Options, text: &str) -> Result<()> {
    options.device.split_mode = Some(match text {
        "none" => SplitMode::None,
        "layer" => SplitMode::Layer,
        "row" | "tensor" => SplitMode::WithinLayers,
        _ => bail!("expected none, layer, row or tensor, but got {text:?}"),
    });
    Ok(())
}

fn set_kernels(options: &mut Options, text: &str) -> Result<()> {
    let set = [KernelSet::Tuned, KernelSet::Simple].into_iter().find(|set| set.name() == text);
    options.device.kernels =
        Some(set.with_context(|| format!("expected tuned or simple, but got {text:?}"))?);
    Ok(())
}

fn set_shares(options: &mut Options, text: &str) -> Result<()> {
    let share = |text: &str| text.trim().parse().ok().filter(|it: &f64| (0.0..1e18).contains(it));
    let shares: Option<Vec<f64>> = text.split([',', '/']).map(share).collect();
    let shares =
        shares.with_context(|| format!("expected numbers such as 3,1, but got {text:?}"))?;
    // As in llama-server, nothing but zeros asks for the default.
    options.device.shares = Some(shares).filter(|shares| shares.iter().any(|&share| share > 0.0));
    Ok(())
}
