//! Which recurrent states are kept for which prefixes, and which of them is missed least.

use std::collections::BTreeMap;
use std::iter::successors;

use penstock_backend::{KV_BLOCK_TOKENS, StateId};

use super::marks::Worth;
use super::prefix::{Key, Node, Path, Prefix, Text};

struct Checkpoint {
    key: Key,
    position: usize,
    /// The one that its text would go back to without it, and that one's position.
    earlier: Option<(usize, StateId)>,
    worth: Worth,
    used: u64,
    /// When it was pinned, if it still is.
    pinned: Option<u64>,
}

#[derive(Default)]
pub struct Checkpoints {
    by_key: BTreeMap<Key, StateId>,
    by_place: BTreeMap<StateId, Checkpoint>,
    most_pinned: usize,
    clock: u64,
}

impl Checkpoints {
    /// Half of the `room` may be pinned.
    pub fn new(room: usize) -> Self {
        Self { most_pinned: room.div_ceil(2), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.by_place.len()
    }

    pub fn is_at(&self, place: StateId) -> bool {
        self.by_place.contains_key(&place)
    }

    /// Those of the prefixes of `text`, longest first, with their positions.
    pub fn along(&self, path: &Path, text: Text) -> impl Iterator<Item = (usize, StateId)> {
        (0..=text.len() / KV_BLOCK_TOKENS).rev().flat_map(move |blocks| {
            let (prefix, start) = (path.prefix(blocks), blocks * KV_BLOCK_TOKENS);
            let rest = text.block(blocks);
            let near = self.by_key.range((prefix.clone(), Vec::new())..=(prefix, rest.clone()));
            let matching = near.rev().filter(move |((_, tail), _)| rest.starts_with(tail));
            matching.map(move |((_, tail), &place)| (start + tail.len(), place))
        })
    }

    /// Notes that `place` has the state after `text`. If another has it already, that one stays.
    /// Returns the one that does.
    pub fn insert(
        &mut self,
        path: &Path,
        text: Text,
        place: StateId,
        worth: Worth,
    ) -> Option<StateId> {
        let (key, position) = (path.key(text), text.len());
        if !self.by_key.contains_key(&key) && !self.is_at(place) {
            let earlier = self.along(path, text).next();
            self.by_key.insert(key.clone(), place);
            let key = key.clone();
            self.by_place
                .insert(place, Checkpoint { key, position, earlier, worth, used: 0, pinned: None });
        }
        self.by_key.get(&key).copied().inspect(|&known| self.touch(known, worth))
    }

    /// Makes the checkpoint at a prompt's end go last, in place of its text's earlier ones. It saves
    /// few tokens and ages as the answer runs, yet the next turn needs it if the answer is reworded.
    pub fn pin(&mut self, place: StateId) {
        let earlier = |place: &StateId| Some(self.by_place.get(place)?.earlier?.1);
        let text: Vec<_> = successors(Some(place), earlier).collect();
        for other in text {
            self.set_pinned(other, (other == place).then_some(self.clock));
        }
        let pinned = self.by_place.iter().filter_map(|(&place, it)| Some((it.pinned?, place)));
        if let Some((_, oldest)) =
            pinned.clone().min().filter(|_| pinned.count() > self.most_pinned)
        {
            self.set_pinned(oldest, None);
        }
    }

    fn set_pinned(&mut self, place: StateId, since: Option<u64>) {
        self.by_place.entry(place).and_modify(|checkpoint| checkpoint.pinned = since);
    }

    pub fn touch(&mut self, place: StateId, worth: Worth) {
        self.clock += 1;
        if let Some(checkpoint) = self.by_place.get_mut(&place) {
            (checkpoint.used, checkpoint.worth) = (self.clock, checkpoint.worth.max(worth));
        }
    }

    /// The ones that are within the block after `node`.
    pub fn after(&self, node: Node) -> Vec<StateId> {
        let first = |node| (Prefix::Numbered(node), Vec::new());
        self.by_key.range(first(node)..first(node + 1)).map(|(_, &place)| place).collect()
    }

    /// The one that saves the fewest tokens, weighed by its worth and its age. So a text's
    /// checkpoints thin out with their distance from its end, and its last one goes late.
    pub fn least_missed(&self, may_go: impl Fn(StateId) -> bool) -> Option<StateId> {
        let loss = |it: &Checkpoint| {
            let tokens = it.position - it.earlier.map_or(0, |(position, _)| position);
            let weight = match it.worth {
                Worth::Passed => 1,
                Worth::Turn => 8,
                Worth::Branch => 16,
            };
            (tokens * weight) as f64 / (self.clock - it.used + 1) as f64
        };
        let losses = self.by_place.iter().filter(|(place, _)| may_go(**place));
        let losses =
            losses.map(|(&place, checkpoint)| (place, checkpoint.pinned, loss(checkpoint)));
        losses.min_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2))).map(|(place, ..)| place)
    }

    /// The checkpoint before it takes over its part.
    pub fn remove(&mut self, place: StateId) {
        let Some(gone) = self.by_place.remove(&place) else { return };
        self.by_key.remove(&gone.key);
        for (&other, it) in &mut self.by_place {
            if it.earlier == Some((gone.position, place)) {
                it.earlier = gone.earlier;
            } else if gone.earlier == Some((it.position, other)) {
                (it.worth, it.used) = (it.worth.max(gone.worth), it.used.max(gone.used));
            }
        }
    }
}
