//! The places of recurrent states: those of running sequences, and checkpoints.
//!
//! A state is never copied. A chunk reads one place and saves to others, or to the same if nobody
//! can want the old state again. A checkpoint is a place that a sequence has left behind. Each slot
//! is sure of two places, one to read and one to write, and all else is as room allows.

use penstock_backend::{Chunk, StateId, StateSave};

use super::checkpoints::Checkpoints;
use super::marks::{Marks, PROMPT_TAIL, Worth};
use super::prefix::{Node, Path, Text};

pub const PLACES_PER_SLOT: usize = 2;
/// The most states that are saved within a draft. A longer one goes back to the nearest, and runs
/// forward from there.
pub const PLACES_PER_DRAFT: usize = 3;

#[derive(Debug, Clone, Copy)]
struct Saved {
    position: usize,
    place: StateId,
    /// Present if it becomes a checkpoint once its tokens are certain.
    worth: Option<Worth>,
}

/// The states that a sequence holds, in the order of position. Those beyond what it has computed
/// are in flight, or followed a token that it did not take.
#[derive(Debug, Default)]
pub struct StateTable(Vec<Saved>);

impl StateTable {
    /// The position and the place of its last state that is not beyond `position`.
    pub fn nearest(&self, position: usize) -> Option<(usize, StateId)> {
        let saved = self.0.iter().rfind(|saved| saved.position <= position)?;
        Some((saved.position, saved.place))
    }
}

pub struct StatePool {
    capacity: usize,
    /// Between a text's checkpoints. When absent, there are none.
    distance: Option<usize>,
    /// How many more places sequences may take, beyond those that they are sure of.
    spare: usize,
    /// For every place that has been used. The back end commits memory for these alone.
    holders: Vec<usize>,
    empty: Vec<StateId>,
    pub checkpoints: Checkpoints,
}

impl StatePool {
    pub fn new(capacity: usize, slots: usize, distance: Option<usize>) -> Self {
        let (holders, empty) = Default::default();
        let spare = capacity - PLACES_PER_SLOT * slots;
        Self { capacity, distance, spare, holders, empty, checkpoints: Checkpoints::new(spare) }
    }

    pub fn held(&self) -> usize {
        self.holders.iter().filter(|&&holders| holders > 0).count()
    }

    pub fn used(&self) -> usize {
        self.holders.len()
    }

    /// A table that goes on from the checkpoint at the start of `marks`.
    pub fn open(&mut self, marks: Marks, place: StateId) -> StateTable {
        let position = marks.start;
        self.checkpoints.touch(place, Worth::Turn);
        // A prompt that adds so little leaves no checkpoint of its own.
        if (marks.prompt..marks.prompt + 2 * PROMPT_TAIL).contains(&position) {
            self.checkpoints.pin(place);
        }
        self.holders[place as usize] += 1;
        StateTable(vec![Saved { position, place, worth: None }])
    }

    /// The place into which a new table's state is imported.
    pub fn receive(&mut self, table: &mut StateTable, position: usize) -> StateId {
        if table.0.is_empty() {
            self.add(table, position, Some(Worth::Turn));
        }
        table.0[0].place
    }

    /// Has `chunk` read and save its states. Its last `draft` rows are guesses. If it `may_be_void`,
    /// so are the others.
    pub fn plan(
        &mut self,
        table: &mut StateTable,
        chunk: &mut Chunk,
        (draft, may_be_void): (usize, bool),
        marks: Marks,
    ) {
        let (start, end) = (chunk.start, chunk.start + chunk.rows.len());
        let known = end - draft;
        self.retain(table, |saved| saved.position == start);
        chunk.state = table.0.first().map(|saved| saved.place);

        let wanted = self.checkpoints_within(start, end, marks);
        let worth = |at| wanted.iter().find(|(position, _)| *position == at).map(|it| it.1);
        match table.0.first_mut() {
            Some(own) if !may_be_void && self.is_private(*own) => {
                (own.position, own.worth) = (known, worth(known));
            }
            _ => self.add(table, known, worth(known)),
        }
        let parts = draft.min(PLACES_PER_DRAFT);
        let in_draft = (1..=parts).rev().map(|part| known + draft * part / parts);
        for position in in_draft.chain(wanted.iter().map(|&(position, _)| position)) {
            let has_room = table.0.len() < PLACES_PER_SLOT || self.spare > 0;
            if has_room && table.0.iter().all(|saved| saved.position != position) {
                self.add(table, position, worth(position));
            }
        }
        table.0.sort_by_key(|saved| saved.position);
        let saved = table.0.iter().filter(|saved| saved.position > start);
        chunk.saves =
            saved.map(|it| StateSave { rows: it.position - start, to: it.place }).collect();
    }

    /// Makes checkpoints within `computed`, and lets go of the states before its end.
    pub fn advance(&mut self, table: &mut StateTable, path: &Path, computed: Text, marks: Marks) {
        for saved in table.0.iter_mut().filter(|saved| saved.position <= computed.len()) {
            if let Some(worth) = saved.worth.take().filter(|_| self.distance.is_some()) {
                let kept = self.checkpoints.insert(
                    path,
                    computed.first(saved.position),
                    saved.place,
                    worth,
                );
                if let Some(place) = kept.filter(|_| saved.position == marks.prompt) {
                    self.checkpoints.pin(place);
                }
            }
        }
        self.retain(table, |saved| saved.position >= computed.len());
    }

    /// Leaves the state after `computed` as a checkpoint, or else the nearest before it.
    pub fn close(&mut self, table: &mut StateTable, path: &Path, computed: Text, marks: Marks) {
        if let Some(last) = table.0.iter_mut().rfind(|saved| saved.position <= computed.len()) {
            last.worth = last.worth.max(Some(Worth::Turn));
        }
        self.advance(table, path, computed, marks);
        self.retain(table, |_| false);
    }

    /// For a node that has left the paged tree.
    pub fn forget(&mut self, node: Node) {
        self.checkpoints.after(node).into_iter().for_each(|place| self.discard(place));
    }

    pub fn discard(&mut self, checkpoint: StateId) {
        self.checkpoints.remove(checkpoint);
        self.empty.extend((self.holders[checkpoint as usize] == 0).then_some(checkpoint));
    }

    /// The best first. Once no place is vacant, a chunk takes only a part of the room, since each place
    /// costs another text a checkpoint.
    fn checkpoints_within(&self, start: usize, end: usize, marks: Marks) -> Vec<(usize, Worth)> {
        let Some(distance) = self.distance else { return Vec::new() };
        let marked = marks.all().filter(|&(position, _)| start < position && position <= end);
        let most = (self.capacity - self.used() + self.empty.len()).max(self.spare / 4 + 1);
        let regular = (start / distance + 1..=end / distance).rev().take(most);
        marked.chain(regular.map(|count| (count * distance, Worth::Passed))).collect()
    }

    fn is_private(&self, Saved { place, worth, .. }: Saved) -> bool {
        worth.is_none() && self.holders[place as usize] == 1 && !self.checkpoints.is_at(place)
    }

    fn add(&mut self, table: &mut StateTable, position: usize, worth: Option<Worth>) {
        if self.empty.is_empty() && self.used() == self.capacity {
            let idle = self.checkpoints.least_missed(|place| self.holders[place as usize] == 0);
            self.discard(idle.expect("sequences never hold more places than there are"));
        }
        let place = self.empty.pop().unwrap_or_else(|| {
            self.holders.push(0);
            self.holders.len() as StateId - 1
        });
        self.holders[place as usize] = 1;
        self.spare -= usize::from(table.0.len() >= PLACES_PER_SLOT);
        table.0.push(Saved { position, place, worth });
    }

    fn retain(&mut self, table: &mut StateTable, keeps: impl Fn(&Saved) -> bool) {
        let before = table.0.len();
        for Saved { place, .. } in table.0.extract_if(.., |saved| !keeps(saved)) {
            self.holders[place as usize] -= 1;
            if self.holders[place as usize] == 0 && !self.checkpoints.is_at(place) {
                self.empty.push(place);
            }
        }
        self.spare += before.max(PLACES_PER_SLOT) - table.0.len().max(PLACES_PER_SLOT);
    }
}
