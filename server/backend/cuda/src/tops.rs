//! What a step asks of `kernels/top.cu` and `kernels/draw.cu`, and how their results are read.

use penstock_backend::draw::{Draw, Filter, LONGEST_TOP, MOST_EDITS, MOST_FILTERS};
use penstock_backend::{Batch, Candidate, Input, Outputs, Want};

use crate::driver::Address;
use crate::parameters::THREADS;

const SPAN: usize = 32 * THREADS;
/// The size of the kernels' `TopRequest`. One of zeros does nothing.
pub const REQUEST_WORDS: usize = 16 + 2 * MOST_FILTERS;
pub const EDIT_WORDS: usize = 3;
const CANDIDATE_WORDS: usize = 2;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Top {
    pub logits: Address,
    pub requests: Address,
    pub edits: Address,
    pub heads: Address,
    pub unedited: Address,
    pub newest: Address,
    pub results: Address,
    pub best: Address,
    pub width: i32,
    pub groups: i32,
}

/// Here and below, `width` is that of a row of logits.
pub fn spans(width: usize) -> usize {
    width.div_ceil(SPAN)
}

pub fn most_edits(sequences: usize, width: usize) -> usize {
    sequences * MOST_EDITS.min(width)
}

pub fn most_result_words(requests: usize, width: usize) -> usize {
    requests * (1 + LONGEST_TOP.min(width)) * CANDIDATE_WORDS
}

/// For `heads`, `unedited` and `newest`.
pub fn scratch_bytes(requests: usize, edits: usize, width: usize) -> [usize; 3] {
    [8 * requests * spans(width) * THREADS, 4 * (edits + requests), 4 * requests]
}

/// How a row of logits is answered.
#[derive(Clone, Copy)]
pub struct Answer {
    want: Want,
    /// The candidates that the GPU selects.
    count: usize,
    /// Whether the whole row crosses the bus.
    pub has_logits: bool,
}

impl Answer {
    fn new(want: Want, draw: Option<&Draw>, width: usize) -> Self {
        let (count, has_logits) = match (want, draw) {
            (Want::Draw { with_logits }, Some(draw)) => (draw.top_k, with_logits),
            (Want::Top(count), _) if count.get().min(width) <= LONGEST_TOP => {
                (count.get().min(width), false)
            }
            // The host selects a longer top. The next step may still need its first.
            (Want::Top(_), _) => (1, true),
            _ => (0, true),
        };
        Self { want, count, has_logits }
    }

    fn draws(self) -> bool {
        matches!(self.want, Want::Draw { .. })
    }

    fn result_words(self) -> usize {
        CANDIDATE_WORDS * (usize::from(self.draws()) + self.count)
    }

    /// Takes its part off the front of `results`. `logits` is the row, if it has that.
    pub fn read(self, results: &mut &[u32], logits: &[f32], outputs: &mut Outputs) {
        let own = results.split_off(..self.result_words()).expect("a result for each request");
        let candidate = |&[id, bits]: &[u32; 2]| Candidate { id, logit: f32::from_bits(bits) };
        let mut candidates = own.as_chunks().0.iter().map(candidate);
        if self.draws() {
            outputs.note_drawn(candidates.next().expect("the token comes first").id);
        }
        match (self.has_logits, self.want) {
            (false, _) => outputs.push_candidates(candidates),
            (true, Want::Top(count)) => _ = outputs.push_top(logits, count),
            (true, _) => outputs.push_logits(logits),
        }
    }
}

/// A request and an answer for each row of logits in a step.
#[derive(Default)]
pub struct Tops {
    pub requests: Vec<u32>,
    pub edits: Vec<u32>,
    pub answers: Vec<Answer>,
    pub result_words: usize,
}

impl Tops {
    pub fn new(batch: &Batch, width: usize) -> Self {
        let mut tops = Self::default();
        let rows = batch.chunks.iter().flat_map(|it| it.rows.iter().map(move |row| (it, row)));
        let wanting = rows.filter_map(|(chunk, row)| Some((chunk, row.input, row.want?)));
        for (output, (chunk, input, want)) in wanting.enumerate() {
            if want != Want::Hidden {
                let draw = chunk.draw.as_ref().filter(|_| matches!(want, Want::Draw { .. }));
                tops.push(output, Answer::new(want, draw, width), draw.zip(Some(input)), width);
            }
        }
        tops
    }

    fn push(&mut self, output: usize, answer: Answer, draw: Option<(&Draw, Input)>, width: usize) {
        let vocabulary = draw.map_or(width, |(draw, _)| draw.vocabulary_size);
        let (first_result, first_edit) =
            (self.result_words / CANDIDATE_WORDS, self.edits.len() / EDIT_WORDS);
        let places = [answer.count, vocabulary, output, first_result, first_edit];
        self.requests.extend(places.map(|number| number as u32));
        if let Some((draw, input)) = draw {
            self.push_draw(draw, input);
        }
        self.answers.push(answer);
        self.requests.resize(self.answers.len() * REQUEST_WORDS, 0);
        self.result_words += answer.result_words();
    }

    fn push_draw(&mut self, draw: &Draw, input: Input) {
        let Draw { edits, penalties, filters, .. } = draw;
        let unread = if let Input::BestOf { output } = input { output + 1 } else { 0 };
        let (first, min_keep) = (draw.penalizes_first.into(), draw.min_keep.min(LONGEST_TOP + 1));
        let numbers = [1, edits.len(), unread, first, min_keep, filters.len()];
        self.requests.extend(numbers.map(|number| number as u32));
        let amounts = [penalties.repeat, penalties.frequency, penalties.presence];
        self.requests.extend(amounts.map(f32::to_bits));
        self.requests.extend([0, 32].map(|shift| (draw.uniform.to_bits() >> shift) as u32));
        self.requests.extend(filters.iter().flat_map(|&filter| match filter {
            Filter::Penalties => [0, 0],
            Filter::TopP(mass) => [1, mass.to_bits()],
            Filter::MinP(log_share) => [2, log_share.to_bits()],
            Filter::Temperature(temperature) => [3, temperature.to_bits()],
        }));
        self.edits.extend(edits.iter().flat_map(|it| [it.token, it.bias.to_bits(), it.count]));
    }
}
