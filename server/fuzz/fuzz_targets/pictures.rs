#![no_main]

use penstock_fuzz::targets::pictures::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.prepare(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
