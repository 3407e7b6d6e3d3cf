//! Tells the admin port when a pinned file is overwritten, since no later start could read it.

use penstock_fetch::{Fetcher, SourceWatch, without_secrets};
use tokio::sync::watch::Sender;
use tracing::warn;

pub fn start(fetcher: &Fetcher, source: String, changed: Sender<Option<String>>) {
    let fetcher = fetcher.clone();
    std::thread::spawn(move || {
        let Some(mut watch) = SourceWatch::new(fetcher, &source) else { return };
        let name = without_secrets(&source);
        loop {
            std::thread::sleep(watch.interval);
            let has_changed = watch.has_changed();
            changed.send_modify(|told| {
                if has_changed && told.is_none() {
                    warn!("{name:?} no longer holds the bytes that it was pinned to");
                    *told = Some(name.clone());
                } else if !has_changed {
                    told.take_if(|told| *told == name);
                }
            });
        }
    });
}
