//! What an answer keeps of its prompt's pictures, and what they must be like.

use std::sync::Arc;
use std::time::Instant;

use super::plan::TowerShape;
use super::workspace::WorkspaceClaim;
use crate::tiles::{self, TileId};
use crate::{PlacedPicture, Prompt, Request, RequestError};

#[derive(Default)]
pub struct PromptPictures {
    /// It keeps them to its end, since a pre-emption or a shift may need them again.
    placed: Arc<[PlacedPicture]>,
    /// Until the prompt has been read.
    claim: Option<Arc<WorkspaceClaim>>,
    /// How many it has not had encoded.
    found: usize,
    /// Since when it has waited for the memory to decode one again.
    pub(super) refused: Option<Instant>,
}

impl PromptPictures {
    pub fn new(prompt: &Prompt, claim: Option<Arc<WorkspaceClaim>>) -> Self {
        let found = prompt.pictures.len();
        let claim = claim.filter(|_| found > 0);
        Self { placed: prompt.pictures.clone(), claim, found, refused: None }
    }

    /// The picture that has `tile`, and its number.
    pub fn find(&self, tile: &TileId) -> Option<(usize, &PlacedPicture)> {
        (1..).zip(&*self.placed).find(|(_, placed)| placed.picture.digest() == tile.picture)
    }

    pub fn count_encoded(&mut self) {
        self.found = self.found.saturating_sub(1);
    }

    /// Gives how many were found in a cache, the first time.
    pub fn end_prompt(&mut self) -> usize {
        self.claim = None;
        std::mem::take(&mut self.found)
    }
}

impl PlacedPicture {
    /// The most memory that it takes on the way from its file to the tower.
    pub(crate) fn workspace_bytes(&self) -> usize {
        let with_patches = self.picture.size().bytes().saturating_add(self.layout.patches_cost);
        self.picture.decode_cost().max(with_patches)
    }
}

/// That of the request's largest picture, if it has any.
pub fn workspace_bytes(request: &Request) -> Option<usize> {
    let pictures = request.prompts.iter().flat_map(|prompt| &*prompt.pictures);
    pictures.map(PlacedPicture::workspace_bytes).max()
}

/// Refuses pictures that the engine cannot take, or that are not where the prompt says.
pub fn check(prompt: &Prompt, tower: Option<TowerShape>) -> Result<(), RequestError> {
    let mut free = 0;
    for (number, placed) in (1..).zip(&*prompt.pictures) {
        let longest = tower.ok_or(RequestError::NoTower)?.longest_tile;
        let tokens = prompt.tokens.get(placed.start..).filter(|_| placed.start >= free);
        let fits = tokens.is_some_and(|tokens| tokens.starts_with(&placed.layout.tokens))
            && placed.layout.tiles.iter().all(|tile| tile.rows.len() <= longest)
            && tiles::fit(&placed.tiles().collect::<Vec<_>>(), prompt.tokens.len());
        if !fits {
            let cause = "its layout does not fit the prompt or the model".into();
            return Err(RequestError::BadPicture { number, cause });
        }
        free = placed.span().end;
    }
    Ok(())
}
