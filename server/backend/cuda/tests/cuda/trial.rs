//! The trial's runner and its verdict. `make gpu-rehearsal` tries the real stages.

use std::process::Command;

use crate::support::run;

#[test]
fn the_runners_own_tests_pass() {
    let mut python = Command::new("python3");
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/trial"));
    let [_, report] =
        run(python.args(["-B", "-m", "unittest", "discover", "-s", "tests", "-t", "."]));
    assert!(!report.contains("Ran 0 tests"), "{report}");
}
