//! Turns a picture's file into the tower's input, off the engine's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use penstock_backend::Patches;
use penstock_model::Vision;

use super::workspace::WorkspaceClaim;
use crate::channel::Notify;
use crate::pool::Pool;
use crate::{PlacedPicture, RequestError, TenantId};

/// Why a picture has no embeddings.
#[derive(Debug, Clone)]
pub enum Fault {
    File(String),
    Server(String),
}

impl Fault {
    pub fn of_picture(self, number: usize) -> RequestError {
        match self {
            Self::File(cause) => RequestError::BadPicture { number, cause },
            Self::Server(cause) => RequestError::EncodingFailed { number, cause },
        }
    }
}

/// The patches of each tile.
pub type Decoded = Result<Vec<Arc<dyn Patches>>, Fault>;

/// Dropping it cancels work that has not begun. Work that has keeps the claim until it ends.
pub struct Decoding(Arc<Parcel>);

struct Parcel {
    decoded: OnceLock<Decoded>,
    _claim: WorkspaceClaim,
}

impl Decoding {
    pub fn start(
        placed: PlacedPicture,
        vision: Arc<Vision>,
        claim: WorkspaceClaim,
        (pool, tenant): (&Pool, TenantId),
        notify: Notify,
    ) -> Self {
        let parcel = Arc::new(Parcel { decoded: OnceLock::new(), _claim: claim });
        let wanted = Arc::downgrade(&parcel);
        pool.run(tenant, move || {
            let Some(parcel) = wanted.upgrade() else { return };
            let panicked = |_| Err(Fault::Server("its decoder panicked; see the log".into()));
            let decoded = catch_unwind(AssertUnwindSafe(|| decode(&placed, &vision)));
            // The request may end as soon as this is set, and its file must be free by then.
            drop(placed);
            let _ = parcel.decoded.set(decoded.unwrap_or_else(panicked));
            drop(parcel);
            notify();
        });
        Self(parcel)
    }

    pub fn outcome(&self) -> Option<&Decoded> {
        self.0.decoded.get()
    }
}

fn decode(placed: &PlacedPicture, vision: &Vision) -> Decoded {
    let pixels = placed.picture.decode().map_err(|error| Fault::File(error.to_string()))?;
    let (patches, merged) = (vision.patches(pixels), vision.tower().merged());
    let wanted = placed.layout.tiles.iter().map(|tile| tile.rows.len() * merged);
    let fits = patches.iter().map(|patches| patches.rows()).eq(wanted);
    fits.then_some(patches).ok_or_else(|| Fault::Server("it has another model's layout".into()))
}
