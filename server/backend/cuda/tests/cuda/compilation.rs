//! The kernels, through NVIDIA's own compilers.

use std::process::Command;

use crate::support::{prepared, run, run_ignored};

#[test]
#[ignore = "needs NVRTC"]
fn write_ptx() {
    let ptx = penstock_cuda::compile("compute_80", penstock_cuda::COMMON_SOURCE, &[]).unwrap();
    std::fs::write(std::env::var("PTX_FILE").unwrap(), &ptx[..ptx.len() - 1]).unwrap();
}

#[test]
fn every_kernel_compiles_for_each_generation_with_no_spills() {
    let (tools, file) = (prepared("cuda-tools.sh", &[]), tempfile::NamedTempFile::new().unwrap());
    let (libraries, path) = (format!("{tools}/cuda_nvrtc/lib"), file.path().to_str().unwrap());
    run_ignored("compilation::write_ptx", &[("LD_LIBRARY_PATH", &libraries), ("PTX_FILE", path)]);
    let ptx = std::fs::read_to_string(path).unwrap();
    assert!(ptx.contains("dp4a.s32.s32") && ptx.contains("ld.global.nc.v4"));
    for instruction in ["\tatom.", "\tred.", ".approx"] {
        assert!(!ptx.contains(instruction), "{instruction} would not give the same bits");
    }

    let kernels = ptx.matches(".entry ").count();
    for architecture in ["sm_80", "sm_90", "sm_120"] {
        let mut ptxas = Command::new(format!("{tools}/cuda_nvcc/bin/ptxas"));
        let [_, report] =
            run(ptxas.args(["-v", "--fmad=false", "-arch", architecture, "-o", "/dev/null", path]));
        let clean =
            report.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
        assert!(kernels > 0 && clean.count() == kernels, "{architecture}:\n{report}");
    }
}
