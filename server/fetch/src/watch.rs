//! Notices when the file or the object behind a pin is overwritten.

use std::time::Duration;

use crate::failure::Failure;
use crate::fetcher::Fetcher;
use crate::job::Goal;
use crate::source::{Kind, Source};
use crate::stamp::stamp;

const LOCAL_INTERVAL: Duration = Duration::from_secs(2);
const REMOTE_INTERVAL: Duration = Duration::from_mins(1);

pub struct SourceWatch {
    fetcher: Fetcher,
    source: String,
    /// Its sizes, times and tags when it was last judged. Only a change in them costs a reading.
    stamp: Option<String>,
    has_changed: bool,
    /// How long to wait between looks.
    pub interval: Duration,
}

impl SourceWatch {
    /// It takes the source to hold its pinned bytes now. `None` for one with no pin, or that cannot
    /// be overwritten.
    pub fn new(fetcher: Fetcher, source: &str) -> Option<Self> {
        let parsed = Source::parse(source).ok().filter(|it| it.pin.is_some())?;
        let interval = match parsed.kind {
            Kind::Path => LOCAL_INTERVAL,
            Kind::Web | Kind::S3 => REMOTE_INTERVAL,
            Kind::Hub | Kind::Oci => return None,
        };
        let stamp = stamp(&fetcher.settings, &parsed).ok();
        Some(Self { fetcher, source: source.into(), stamp, has_changed: false, interval })
    }

    /// Looks again. While the source cannot be asked, the last answer stands.
    pub fn has_changed(&mut self) -> bool {
        if let Ok(source) = Source::parse(&self.source)
            && let Ok(stamp) = stamp(&self.fetcher.settings, &source)
            && self.stamp.as_ref() != Some(&stamp)
        {
            let moving = Source { pin: None, ..source };
            self.has_changed = match self.fetcher.fetch(&moving, Goal::Pin) {
                Ok(found) => Some(found.sha256) != source.pin,
                Err(Failure::Permanent(_)) => true,
                Err(Failure::Transient(_)) => return self.has_changed,
            };
            self.stamp = Some(stamp);
        }
        self.has_changed
    }
}
