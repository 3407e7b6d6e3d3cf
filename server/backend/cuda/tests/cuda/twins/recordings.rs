//! The trial's stage for instructions, with the stand-in as the card.

use std::process::Command;

use crate::instructions::numbers::{BF16, F16};
use crate::instructions::wgmma;
use crate::probe::SOURCE;
use crate::support::{failure_of, on_stand_in, prepared, run, run_ignored};

#[test]
fn a_card_is_held_to_the_recording_for_its_rounding_where_that_is_known() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    for capability in ["90", "80"] {
        let card = ("STAND_IN_CAPABILITY", capability);
        on_stand_in("instructions::", &[card, ("PENSTOCK_RECORD", path)]);
    }
    let expect = ("PENSTOCK_EXPECT", path);
    let otherwise = [expect, ("STAND_IN_ORDER", "reverse"), ("STAND_IN_COPIES", "early")];
    let out = on_stand_in("instructions::", &otherwise);
    assert_eq!(out.matches(r#""rounding":"hopper","compared":true,"differing":0}"#).count(), 10);

    let [hopper, ampere] = ["hopper", "ampere"].map(|it| format!("{path}/{it}/mma_bf16.bin"));
    std::fs::copy(ampere, hopper).unwrap();
    let (test, libraries) = ("instructions::products::mma_bf16", prepared("stand-in.sh", &[]));
    let error = failure_of(test, &[expect, ("LD_LIBRARY_PATH", &libraries)]);
    assert!(error.contains("mma_bf16: case 1, word "), "{error}");
    let out = on_stand_in(test, &[expect, ("STAND_IN_CAPABILITY", "120")]);
    assert!(out.contains(r#""unknown","compared":true"#) && !out.contains(":0}"), "{out}");
}

#[test]
#[ignore = "needs NVRTC"]
fn write_probes() {
    let images = [
        ("sm_80", penstock_cuda::compile("sm_80", SOURCE, &[]).unwrap()),
        ("f16", wgmma::image(F16)),
        ("bf16", wgmma::image(BF16)),
    ];
    for (name, image) in images {
        std::fs::write(format!("{}/{name}", std::env::var("FOLDER").unwrap()), image).unwrap();
    }
}

#[test]
fn the_probes_compile_to_the_instructions_that_they_are_for() {
    let (tools, folder) = (prepared("cuda-tools.sh", &[]), tempfile::tempdir().unwrap());
    let (libraries, path) = (format!("{tools}/cu13/lib"), folder.path().to_str().unwrap());
    run_ignored("write_probes", &[("LD_LIBRARY_PATH", &libraries), ("FOLDER", path)]);
    let common = "HMMA.16816.F32 ,HMMA.16816.F32.BF16,LDSM.16.M88.4,LDSM.16.MT88.4,\
                  LDGSTS.E.BYPASS.128,LDGDEPBAR,HFMA2.BF16_V2,F2FP.BF16";
    let wide = ["HGMMA.64x64x16.F32 ", "HGMMA.64x64x16.F32.BF16"];
    for (name, wanted) in [("sm_80", common), ("f16", wide[0]), ("bf16", wide[1])] {
        let [code, _] = run(Command::new(format!("{tools}/cu13/bin/nvdisasm"))
            .args(["--print-code", &format!("{path}/{name}")]));
        for instruction in wanted.split(',') {
            assert!(code.contains(instruction), "{name} has no {instruction}");
        }
    }
}
