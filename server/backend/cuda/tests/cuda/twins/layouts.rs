//! A kernel and its twin could share a wrong layout, so NVIDIA's `CuTe` headers are the judge.

use std::process::Command;

use crate::instructions::layouts;
use crate::support::{on_stand_in, prepared, run};

fn line(name: &str, values: usize, layout: fn(usize, usize) -> usize) -> String {
    let indices = (0..32 * values).map(|at| layout(at / values, at % values).to_string());
    format!("{name} {}\n", indices.collect::<Vec<_>>().join(" "))
}

#[test]
fn mma_and_ldmatrix_lay_numbers_out_as_nvidias_headers_do() {
    let (headers, folder) = (prepared("cuda-tools.sh", &["cute"]), tempfile::tempdir().unwrap());
    let includes =
        ["cutlass_library/source/include", "nvidia/cu13/include", "nvidia/cu13/include/cccl"];
    let program = folder.path().join("layouts");
    run(Command::new("g++")
        .args(includes.map(|include| format!("-I{headers}/{include}")))
        .args(["-std=c++17", concat!(env!("CARGO_MANIFEST_DIR"), "/probes/layouts.cpp"), "-o"])
        .arg(&program));

    let mma = [line("a", 8, layouts::a), line("b", 4, layouts::b), line("sums", 4, layouts::sums)];
    let (mma, rows) = (mma.concat(), line("rows", 8, layouts::rows));
    let (plain, transposed) =
        (line("plain", 8, layouts::plain), line("transposed", 8, layouts::transposed));
    let [printed, _] = run(&mut Command::new(program));
    assert_eq!(printed, format!("{mma}{mma}{rows}{plain}{rows}{transposed}"));

    // These give the twins their operands, and read their results, by the same layouts.
    on_stand_in("instructions::products::mma", &[]);
    on_stand_in("instructions::moves::load_matrices", &[]);
}
