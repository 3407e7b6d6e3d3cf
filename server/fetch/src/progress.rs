//! How far a fetch has come: as numbers, as a bar on a terminal, and as a line now and then in a log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

const BAR: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}";
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// The bytes of a whole model. Another thread may read them.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    /// Zero while unknown.
    total: AtomicU64,
}

impl Progress {
    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn total(&self) -> Option<u64> {
        Some(self.total.load(Relaxed)).filter(|&total| total > 0)
    }

    /// Starts to count files of these sizes.
    pub(crate) fn expect(&self, mut sizes: impl Iterator<Item = Option<u64>>) {
        self.set(0);
        let total = sizes.try_fold(0, |sum: u64, size| sum.checked_add(size?));
        self.total.store(total.unwrap_or(0), Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn set(&self, done: u64) {
        self.done.store(done, Relaxed);
    }
}

/// One file's share of the progress.
pub(crate) struct Meter<'a> {
    whole: &'a Progress,
    before: u64,
    /// Hidden when standard error is no terminal, but it still counts.
    bar: ProgressBar,
    last_line: Option<Instant>,
}

impl<'a> Meter<'a> {
    pub fn new(whole: &'a Progress, name: &str, size: Option<u64>) -> Self {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.progress_chars("=> ")).with_message(name.to_owned());
        Self { whole, before: whole.done(), bar, last_line: None }
    }

    pub fn start(&mut self, position: u64) {
        self.bar.set_position(position);
        self.bar.reset_eta();
        self.advance(0);
    }

    pub fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        self.whole.set(self.before + self.bar.position());
        if self.bar.is_hidden() && self.last_line.is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            let total = self.bar.length().map(|total| format!(" of {}", HumanBytes(total)));
            let (name, done) = (self.bar.message(), HumanBytes(self.bar.position()));
            tracing::info!("downloading {name}: {done}{}", total.unwrap_or_default());
            self.last_line = Some(Instant::now());
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
