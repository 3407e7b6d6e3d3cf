#![no_main]

use penstock_fuzz::targets::frames::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.prepare(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
