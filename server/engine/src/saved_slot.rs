//! Saving and restoring a slot. Both are requests that draw no token.
//!
//! Neither a slot nor its file keeps a picture, only its digest. So where a picture's rows would have
//! to be encoded again, the slot ends before them.

use std::iter::successors;

use penstock_backend::KV_BLOCK_TOKENS;
use penstock_budget::Share;
use ring::digest::{SHA256, digest};

use crate::prepare::Carried;
use crate::scheduler::Scheduler;
use crate::task::Task;
use crate::tiles::{self, PlacedTile};
use crate::{CacheSalt, Engine, EngineInfo, Event, Request, RequestError, TenantId, Work};

/// How many windows are restored of a slot that has every position, from its end back.
const WINDOWS_OF_A_WHOLE_SLOT: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SavedSlot {
    pub tokens: Vec<u32>,
    /// What an export of them gives.
    pub kv: Vec<u8>,
    /// That of the request which left them. They are restored under it.
    pub salt: Option<CacheSalt>,
    /// Present if `kv` has a window or a recurrent state.
    pub snapshots: Option<Snapshots>,
    pub pictures: Option<SavedPictures>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SavedPictures {
    /// SHA-256 of what identifies the tower, and of an export of the first block read as mere tokens.
    pub probe: [u8; 32],
    pub tiles: Vec<PlacedTile>,
}

/// A window and a recurrent state serve one position, so they cannot be checked on the first block,
/// nor serve a request that words the answer differently. These make up for that.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshots {
    /// SHA-256 of an export of the first block.
    pub probe: [u8; 32],
    /// A position near the end of the slot's prompt, or 0.
    pub mark: usize,
    /// The window and the state at `mark`.
    pub at_mark: Vec<u8>,
}

impl EngineInfo {
    /// The most bytes of state in a saved slot.
    pub fn saved_slot_bytes(&self) -> usize {
        let (format, tokens) = (&self.format, self.context_size);
        let window = format.window.map_or(0, |window| window + KV_BLOCK_TOKENS);
        let snapshot = window * format.window_bytes + format.state_bytes;
        if format.is_plain() {
            format.bytes(tokens)
        } else {
            format.paged_bytes(tokens) + 2 * snapshot
        }
    }
}

impl Engine {
    /// What an idle slot remembers. Whatever has left the cache since is computed again.
    pub async fn save_slot(
        &self,
        slot: usize,
        tenant: TenantId,
        share: &Share,
    ) -> Result<SavedSlot, RequestError> {
        let remembered = move |scheduler: &mut Scheduler<Task>| {
            let (last, _) = scheduler.in_slot(slot, tenant)?;
            Some((last.computed_tokens().to_vec(), last.tiles.clone(), last.cache_salt, last.mark))
        };
        let (mut tokens, mut tiles, salt, mark) =
            self.visit_idle(slot, tenant, remembered).await?.unwrap_or_default();
        loop {
            // The last token is computed on each restore, so it is no row of a picture.
            while let Some(tile) = tiles.pop_if(|tile| tile.end() >= tokens.len()) {
                tokens.truncate(tile.start);
            }
            let reader = Reader { engine: self, slot, tenant, salt, share, tiles: &tiles };
            match reader.save(&tokens, mark).await {
                Err(RequestError::PictureGone { position }) => tokens.truncate(position),
                saved => return saved,
            }
        }
    }

    /// Puts saved tokens into the cache, once the slot is free, and returns how many.
    ///
    /// What was saved is used only if computing the first block gives the same bits. Otherwise it
    /// comes from another model, KV type or kernel version, and all is computed.
    pub async fn restore_slot(
        &self,
        slot: usize,
        tenant: TenantId,
        saved: SavedSlot,
        share: &Share,
    ) -> Result<usize, RequestError> {
        let SavedSlot { tokens, kv, salt, snapshots, pictures } = saved;
        if tokens.is_empty() {
            return self.erase_slot(slot, tenant).await.map(|_| 0);
        }
        let tiles = pictures.as_ref().map_or(&[][..], |pictures| &pictures.tiles);
        let (reader, format) =
            (Reader { engine: self, slot, tenant, salt, share, tiles }, &self.info().format);
        let (probe, length) = (reader.probe(&tokens).await?, tokens.len());
        let has_size = kv.len() == format.bytes(length);
        if let Some(theirs) = &pictures
            && !(has_size
                && tiles::fit(tiles, length)
                && reader.pictures(&probe).as_ref() == Some(theirs))
        {
            let text = &tokens[..tiles.first().map_or(0, |tile| tile.start).clamp(1, length)];
            let (reader, role) = (Reader { tiles: &[], ..reader }, Role::Last { mark: None });
            return reader.read(text, Some(Vec::new()), role).await.map(|_| text.len());
        }
        let mark = snapshots.as_ref().map(|it| it.mark).filter(|&mark| mark < length);
        let mark = mark.filter(|&mark| tiles::at(tiles, mark).is_none());
        let is_ours = match snapshots {
            None if format.is_plain() => has_size && (pictures.is_some() || kv.starts_with(&probe)),
            None => {
                let probed = length.min(KV_BLOCK_TOKENS);
                let is_ours = format.is_whole(&kv, length) && format.split(&kv, probed) == probe;
                let before = |&end: &usize| Some(format.window_positions(end).start + 1);
                let ends = successors(Some(length), before).take(WINDOWS_OF_A_WHOLE_SLOT).skip(1);
                for end in ends.filter(|&end| is_ours && end > 1).collect::<Vec<_>>() {
                    reader.read(&tokens[..end], Some(format.split(&kv, end)), Role::Aside).await?;
                }
                is_ours
            }
            Some(Snapshots { probe: theirs, at_mark, .. }) => {
                let is_ours = !format.is_plain() && has_size && digest_of(&probe) == theirs;
                if let Some(end) = mark.filter(|&mark| is_ours && mark > 0).map(|mark| mark + 1) {
                    let kv = [&kv[..format.paged_bytes(end)], &at_mark].concat();
                    reader.read(&tokens[..end], Some(kv), Role::Aside).await?;
                }
                is_ours
            }
        };
        let import = if is_ours { kv } else { Vec::new() };
        reader.read(&tokens, Some(import), Role::Last { mark }).await.map(|_| length)
    }
}

#[derive(Clone, Copy)]
enum Role {
    /// The slot does not remember it.
    Aside,
    Last {
        mark: Option<usize>,
    },
}

/// Reads texts into the cache, in one slot.
#[derive(Clone, Copy)]
struct Reader<'a> {
    engine: &'a Engine,
    slot: usize,
    tenant: TenantId,
    salt: Option<CacheSalt>,
    share: &'a Share,
    tiles: &'a [PlacedTile],
}

impl Reader<'_> {
    async fn save(&self, tokens: &[u32], mark: usize) -> Result<SavedSlot, RequestError> {
        let (format, salt) = (&self.engine.info().format, self.salt);
        if tokens.is_empty() {
            return Ok(SavedSlot { salt, ..SavedSlot::default() });
        }
        let needs_probe = !format.is_plain() || !self.tiles.is_empty();
        let probe = if needs_probe { self.probe(tokens).await? } else { Vec::new() };
        let (mark, mut snapshots) = (mark.max(self.tiles.last().map_or(0, PlacedTile::end)), None);
        if !format.is_plain() {
            let (mark, mut at_mark) = (if mark + 1 < tokens.len() { mark } else { 0 }, Vec::new());
            if mark > 0 {
                let mut kv = self.read(&tokens[..=mark], None, Role::Aside).await?;
                at_mark = kv.split_off(format.paged_bytes(mark + 1));
            }
            snapshots = Some(Snapshots { probe: digest_of(&probe), mark, at_mark });
        }
        let kv = self.read(tokens, None, Role::Last { mark: Some(mark) }).await?;
        let pictures = self.pictures(&probe);
        Ok(SavedSlot { tokens: tokens.to_vec(), kv, salt, snapshots, pictures })
    }

    fn pictures(&self, probe: &[u8]) -> Option<SavedPictures> {
        let tower =
            self.engine.info().tower_identity.as_ref().filter(|_| !self.tiles.is_empty())?;
        let probe = digest_of(&[tower.as_bytes(), probe].concat());
        Some(SavedPictures { probe, tiles: self.tiles.to_vec() })
    }

    async fn probe(&self, tokens: &[u32]) -> Result<Vec<u8>, RequestError> {
        let reader = Self { tiles: &[], ..*self };
        reader.read(&tokens[..tokens.len().min(KV_BLOCK_TOKENS)], None, Role::Aside).await
    }

    /// Returns the export of `tokens`, unless it was given an `import`. An empty one is computed.
    async fn read(
        &self,
        tokens: &[u32],
        import: Option<Vec<u8>>,
        role: Role,
    ) -> Result<Vec<u8>, RequestError> {
        let (Self { engine, slot, tenant, salt, share, tiles }, exports) =
            (*self, import.is_none());
        let mut request = Request::new(vec![tokens.into()], Work::Read { exports });
        (request.slot, request.tenant.id, request.cache_salt) = (Some(slot), tenant, salt);
        let (mark, is_aside) = match role {
            Role::Aside => (Some(0), true),
            Role::Last { mark } => (mark, false),
        };
        let tiles = tiles[..tiles::first_from(tiles, tokens.len() - 1)].to_vec();
        let carried =
            Carried { sampler: None, kv: import.unwrap_or_default(), tiles, mark, is_aside };
        let mut events = engine.submit_with(request, vec![carried], share.reservation())?;
        let size = if exports { engine.info().export_bytes(tokens.len()) } else { 0 };
        let mut exported = Vec::with_capacity(size);
        while let Some((_, event)) = events.next().await {
            match event {
                Event::Exported(kv) => exported.extend(kv),
                Event::Failed(error) => return Err(error),
                _ => {}
            }
        }
        Ok(exported)
    }
}

fn digest_of(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 has 32 bytes")
}
