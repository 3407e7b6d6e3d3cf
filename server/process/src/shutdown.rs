//! The first signal lets the requests in flight finish, and a second does not.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

/// How long connections are still accepted after SIGTERM, for clients that were already sent here.
const LINGER: Duration = Duration::from_secs(1);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let (terminate, interrupt) = (SignalKind::terminate(), SignalKind::interrupt());
        Ok(Self { terminate: signal(terminate)?, interrupt: signal(interrupt)? })
    }

    /// Waits for a signal, and says how long to go on accepting connections.
    pub async fn next(&mut self) -> Duration {
        tokio::select! {
            _ = self.terminate.recv() => LINGER,
            _ = self.interrupt.recv() => Duration::ZERO,
        }
    }
}

/// Resolves when no more connections should be accepted.
pub type Stop = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A port that is being served, on a task of its own.
pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Running {
    pub fn start<F: Future<Output = ()> + Send + 'static>(serve: impl FnOnce(Stop) -> F) -> Self {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(serve(Box::pin(async { stopped.await.unwrap_or_default() })));
        Self { stop, task }
    }

    /// Stops accepting after `linger`, and waits for the requests in flight.
    pub async fn drain(self, linger: Duration, signals: &mut Signals) -> io::Result<()> {
        tracing::info!("finishing the requests in flight");
        let drain = async {
            sleep(linger).await;
            drop(self.stop);
            self.task.await
        };
        tokio::select! {
            drained = drain => Ok(drained?),
            _ = signals.next() => {
                Err(io::Error::other("a second signal cut the requests in flight short"))
            }
        }
    }
}
