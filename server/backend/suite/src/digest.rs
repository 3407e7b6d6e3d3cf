//! A digest of all that one loaded model gave, so that two devices can be compared bit for bit.
//!
//! If `SUITE_DIGESTS` names a file, each model adds a line to it: its test's name, and the digest.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use penstock_backend::{Output, Outputs};

/// Only digests from one build are comparable.
#[derive(Default)]
pub(crate) struct Digest(DefaultHasher);

impl Digest {
    pub fn add_rows(&mut self, rows: &[Vec<f32>]) {
        for row in rows {
            self.add_floats(row);
        }
    }

    pub fn add_outputs(&mut self, outputs: &Outputs) {
        for output in (0..).map_while(|index| outputs.get(index)) {
            if let Output::Logits(row) | Output::Hidden(row) = output {
                self.add_floats(row);
            } else if let Output::Top(top) = output {
                for candidate in top {
                    candidate.id.hash(&mut self.0);
                    self.add_floats(&[candidate.logit]);
                }
            }
        }
        outputs.exports.hash(&mut self.0);
    }

    /// Processors differ in which NaN they give.
    fn add_floats(&mut self, floats: &[f32]) {
        let bits = |x: &f32| if x.is_nan() { u32::MAX } else { x.to_bits() };
        floats.iter().map(bits).collect::<Vec<_>>().hash(&mut self.0);
    }
}

impl Drop for Digest {
    fn drop(&mut self) {
        let Some(path) = std::env::var_os("SUITE_DIGESTS") else { return };
        let test = std::thread::current();
        let line = format!("{} {:016x}\n", test.name().unwrap_or_default(), self.0.finish());
        // One write, so that tests on other threads cannot split the line.
        let file = File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .expect("SUITE_DIGESTS is writable");
    }
}
