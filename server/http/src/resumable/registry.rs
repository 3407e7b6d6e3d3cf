//! The streams that can be resumed, and the bounds on how many are kept.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use axum::body::Body;
use futures::StreamExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::recording::Recording;
use crate::access::Identity;
use crate::error::ApiError;

/// For each caller, so that one cannot use up another's.
const MAX_RUNNING: usize = 256;
/// These two are divided equally among the callers that have a completed stream.
const MAX_COMPLETED: usize = 1024;
const MAX_COMPLETED_BYTES: usize = 64 << 20;
/// A caller's running streams divide this among them, and its completed ones keep no more. Both are
/// held of its share, and must leave most of that to its requests.
const MAX_OWN_BYTES: usize = 32 << 20;
const KEPT_FOR: Duration = Duration::from_mins(5);

/// Two callers may use one id, and neither sees the other's stream.
pub type Key = (Identity, String);

#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<HashMap<Key, Entry>>>);

/// Dropping it cancels the generation, which ends the stream for its readers.
struct Entry {
    recording: watch::Receiver<Recording>,
    task: AbortHandle,
    /// Its caller's running streams each hold a clone, and so can count each other.
    peers: Weak<()>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Registry {
    /// Reads `body` to its end whether or not anyone listens. It replaces a stream of the same key.
    pub fn record(&self, key: Key, body: Body) -> Result<watch::Receiver<Recording>, ApiError> {
        let mut entries = self.entries();
        entries.remove(&key);
        let own = entries.iter().filter(|((owner, _), _)| *owner == key.0);
        let peers = own.clone().find_map(|(_, entry)| entry.peers.upgrade()).unwrap_or_default();
        let running = own.filter(|(_, entry)| entry.recording.borrow().completed.is_none());
        if running.count() >= MAX_RUNNING {
            return Err(ApiError::Busy(format!(
                "{MAX_RUNNING} resumable streams are running; wait, or leave out X-Conversation-Id"
            )));
        }
        let (recorder, recording) = watch::channel(Recording::new());
        let counted = Arc::downgrade(&peers);
        let task =
            tokio::spawn(self.clone().keep(key.clone(), body, recorder, peers)).abort_handle();
        entries.insert(key, Entry { recording: recording.clone(), task, peers: counted });
        Ok(recording)
    }

    pub fn find(&self, key: &Key) -> Option<watch::Receiver<Recording>> {
        self.entries().get(key).map(|entry| entry.recording.clone())
    }

    pub fn all_of(&self, caller: Identity) -> Vec<(String, watch::Receiver<Recording>)> {
        let entries = self.entries();
        let owned = entries.iter().filter(|((owner, _), _)| *owner == caller);
        owned.map(|((_, id), entry)| (id.clone(), entry.recording.clone())).collect()
    }

    pub fn remove(&self, key: &Key) {
        self.entries().remove(key);
    }

    async fn keep(self, key: Key, body: Body, recorder: watch::Sender<Recording>, peers: Arc<()>) {
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await {
            recorder.send_modify(|recording| {
                recording.push(chunk, MAX_OWN_BYTES / Arc::strong_count(&peers));
            });
            // Frames that are ready at once must not outrun a reader that keeps up.
            tokio::task::yield_now().await;
        }
        drop((chunks, peers));
        recorder.send_modify(|recording| recording.completed = Some(SystemTime::now()));
        self.forget_the_oldest();
        tokio::time::sleep(KEPT_FOR).await;
        let mut entries = self.entries();
        if entries.get(&key).is_some_and(|entry| entry.task.id() == tokio::task::id()) {
            entries.remove(&key);
        }
    }

    fn forget_the_oldest(&self) {
        let mut entries = self.entries();
        let completed = entries.iter().filter_map(|(key, entry)| {
            let recording = entry.recording.borrow();
            Some((recording.completed?, recording.held_bytes, key.clone()))
        });
        let mut completed: Vec<_> = completed.collect();
        completed.sort_by_key(|(time, ..)| *time);
        let mut kept: HashMap<_, _> = completed.iter().map(|(.., key)| (key.0, (0, 0))).collect();
        let callers = kept.len();
        for (_, size, key) in completed.iter().rev() {
            let (count, bytes) = kept.entry(key.0).or_default();
            (*count, *bytes) = (*count + 1, *bytes + size);
            if *count > MAX_COMPLETED.div_ceil(callers)
                || *bytes > MAX_OWN_BYTES.min(MAX_COMPLETED_BYTES / callers)
            {
                entries.remove(key);
            }
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
