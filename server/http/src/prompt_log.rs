//! `--log-prompts-dir`: a file for each prompt, until the folder is full.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use penstock_chat::random_id;
use penstock_wire::reply::Decoded;
use tracing::warn;

const DEFAULT_LIMIT: u64 = 1 << 30;
/// Files count in whole blocks, which bounds their number too.
const BLOCK: u64 = 4096;
/// How often a full folder is measured again, in case it has been cleared.
const RECOUNT_AFTER: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Default)]
pub struct PromptLog {
    pub folder: Option<PathBuf>,
    /// In bytes, for the whole folder.
    pub limit: Option<u64>,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Debug, Default)]
struct Usage {
    bytes: u64,
    measured: Option<Instant>,
    is_full: bool,
}

impl PromptLog {
    /// Only the server's user may read the file. It blocks.
    pub(crate) fn write(&self, text: &Decoded) {
        let Some(folder) = &self.folder else { return };
        let length =
            text.tokens.iter().map(|&id| text.vocabulary.token_bytes(id).len()).sum::<usize>();
        if !self.take_room(folder, counted(length as u64)) {
            return;
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = folder.join(format!("{time}-{}.txt", random_id(8)));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        if let Err(cause) = file.and_then(|mut file| write!(file, "{text}")) {
            warn!("--log-prompts-dir: cannot write {}: {cause}", path.display());
        }
    }

    fn take_room(&self, folder: &Path, bytes: u64) -> bool {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        let mut usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = |then: Instant| usage.bytes + bytes > limit && then.elapsed() > RECOUNT_AFTER;
        if usage.measured.is_none_or(is_due) {
            *usage =
                Usage { bytes: measure(folder), measured: Some(Instant::now()), is_full: false };
        }
        let fits = usage.bytes + bytes <= limit;
        if fits {
            usage.bytes += bytes;
        } else if !std::mem::replace(&mut usage.is_full, true) {
            let mib = limit >> 20;
            warn!(
                "prompts are not being logged: their folder is at --log-prompts-limit, {mib} MiB"
            );
        }
        fits
    }
}

fn measure(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let prompts = entries.filter(|entry| entry.path().extension().is_some_and(|end| end == "txt"));
    prompts.filter_map(|entry| entry.metadata().ok()).map(|found| counted(found.len())).sum()
}

fn counted(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK)
}
