//! What later requests need not compute, with windows and recurrent states.

use super::simulated::{Device, STATE_BYTES};
use super::*;
use crate::cache::{CachePlan, PROMPT_TAIL};
use crate::{CacheSalt, Checkpointing};

const DISTANCE: usize = 256;
const WINDOW: usize = 128;

struct Server {
    scheduler: Scheduler<usize>,
    /// Every token differs from those before it.
    next_token: u32,
}

impl Server {
    fn new(window: Option<usize>, state_bytes: usize, checkpoints: Option<usize>) -> Self {
        let options = Checkpointing {
            per_slot: checkpoints,
            distance: Some(DISTANCE),
            ..Checkpointing::default()
        };
        let plan = CachePlan {
            window,
            state_bytes,
            slots: 1,
            batch_tokens: 96,
            longest_draft: 0,
            options,
        };
        let (_, scheduler) = Device::new(plan, 1024, false);
        Self { scheduler, next_token: 0 }
    }

    fn recurrent(checkpoints: usize) -> Self {
        Self::new(None, STATE_BYTES, Some(checkpoints))
    }

    fn windowed() -> Self {
        Self::new(Some(WINDOW), 0, None)
    }

    fn extended(&mut self, text: &[u32], count: u32) -> Vec<u32> {
        self.next_token += count;
        text.iter().copied().chain(self.next_token - count..self.next_token).collect()
    }

    /// Returns how much of the prompt was cached, and the text with its answer.
    fn ask(&mut self, prompt: &[u32], answer: usize) -> (usize, Vec<u32>) {
        self.serve(Sequence::new(answer, prompt.to_vec(), BEST, usize::MAX))
    }

    fn serve(&mut self, sequence: Sequence<usize>) -> (usize, Vec<u32>) {
        let (mut cached, mut text) = (None, sequence.tokens.clone());
        self.scheduler.add(sequence);
        while !self.scheduler.is_idle() {
            let step = self.scheduler.schedule();
            cached.get_or_insert(step.turns[0].positions.start);
            self.scheduler.record(&step.turns[0], |left, _| {
                text.push(self.next_token);
                (self.next_token, *left) = (self.next_token + 1, *left - 1);
                if *left == 0 { Verdict::Stop } else { Verdict::Continue(self.next_token - 1) }
            });
        }
        (cached.unwrap(), text)
    }

    /// Ten turns, each of which lacks the last `rewritten` tokens of the one before. Returns what
    /// each had in common with that one and computed again, and the last text.
    fn chat(
        &mut self,
        (question, answer): (u32, usize),
        rewritten: usize,
    ) -> (Vec<usize>, Vec<u32>) {
        let mut text = Vec::new();
        let mut turn = |_| {
            text.truncate(text.len().saturating_sub(rewritten));
            let (common, prompt) = (text.len(), self.extended(&text, question));
            let cached;
            (cached, text) = self.ask(&prompt, answer);
            common - cached
        };
        ((0..10).map(&mut turn).collect(), text)
    }
}

#[test]
fn a_turn_computes_its_new_tokens_and_at_most_one_distance_more() {
    // The answer as it was, tokenized anew from some point, and dropped with the prompt's last words.
    for (rewritten, most) in [(0, 1), (2, DISTANCE), (170, DISTANCE), (305, 2 * PROMPT_TAIL)] {
        let (again, _) = Server::recurrent(8).chat((400, 300), rewritten);
        assert!(again.iter().all(|&tokens| tokens <= most), "{rewritten}: {again:?}");
    }
}

#[test]
fn long_reasoning_does_not_push_out_the_checkpoint_that_the_next_turn_needs() {
    for (checkpoints, chats) in [(2, 1), (8, 2)] {
        let (mut server, mut texts) = (Server::recurrent(checkpoints), vec![Vec::new(); chats]);
        for turn in 0..4 {
            for text in &mut texts {
                let prompt = server.extended(text, 300);
                // The reasoning is read and not drawn, which takes fewer steps.
                let whole = Sequence::new(1, server.extended(&prompt, 3000), BEST, usize::MAX);
                let cached = server.serve(Sequence { mark: prompt.len() - PROMPT_TAIL, ..whole }).0;
                assert!(text.len() - cached <= 2 * PROMPT_TAIL, "turn {turn}: {cached}");
                *text = prompt[..prompt.len() - 5].to_vec();
            }
        }
    }
}

#[test]
fn an_earlier_turn_can_be_edited_or_answered_again() {
    let mut server = Server::recurrent(26);
    let (_, text) = server.chat((400, 100), 0);
    for turn in [8, 5, 2] {
        let edited = server.extended(&text[..500 * turn + 3], 20);
        assert!(server.ask(&edited, 1).0 + DISTANCE >= 500 * turn, "turn {turn}");
        assert!(
            server.ask(&text[..500 * turn - 100], 1).0 + DISTANCE >= 500 * turn - 100,
            "turn {turn}"
        );
    }
}

#[test]
fn a_shared_system_prompt_outlasts_the_conversations_that_follow_it() {
    for mut server in [Server::recurrent(8), Server::windowed()] {
        let system = server.extended(&[], 1000);
        for conversation in 0..20 {
            let prompt = server.extended(&system, 600);
            let cached = server.ask(&prompt, 20).0;
            assert!(conversation < 2 || cached >= 992, "{conversation}: {cached}");
        }
    }
}

#[test]
fn a_long_prompt_thins_its_own_checkpoints_before_it_takes_a_conversations_last() {
    let mut server = Server::recurrent(16);
    let (_, chat) = server.chat((200, 50), 0);
    let long = server.extended(&[], 12_000);
    server.ask(&long, 1);
    assert!(server.ask(&chat, 1).0 + DISTANCE >= chat.len());
    assert!(server.ask(&long[..11_900], 1).0 + DISTANCE >= 11_900);
}

#[test]
fn a_stream_updates_its_state_in_place() {
    let mut server = Server::recurrent(0);
    let text = server.ask(&[0; 40], 600).1;
    assert_eq!((server.ask(&text, 1).0, server.scheduler.cache_use().states_used), (0, 1));
}

#[test]
fn at_ten_times_its_window_a_sequence_has_used_no_more_blocks() {
    let used = |prompt: usize, answer| {
        let mut server = Server::windowed();
        server.ask(&vec![0; prompt], answer);
        server.scheduler.cache_use().window_blocks_used
    };
    assert_eq!(used(8, 10 * WINDOW), used(8, 2 * WINDOW));
    assert_eq!(used(10 * WINDOW, 1), used(4 * WINDOW, 1));
    assert!(used(8, 10 * WINDOW) <= WINDOW / 32 + 2);
}

#[test]
fn a_windowed_chat_goes_on_to_the_token_and_keeps_the_windows_of_one_turn() {
    for (rewritten, most) in [(0, 1), (20, 0), (305, 0)] {
        let mut server = Server::new(Some(WINDOW), 0, Some(100));
        let (again, _) = server.chat((400, 300), rewritten);
        assert!(again.iter().all(|&tokens| tokens <= most), "{rewritten}: {again:?}");
        let used = server.scheduler.cache_use().window_blocks_used;
        // The end of an answer that was rewritten stays too, until its room is needed.
        let abandoned = 10 * rewritten.min(WINDOW + 64).div_ceil(32);
        assert!(used <= 4 * (WINDOW / 32 + 2) + abandoned, "{rewritten}: {used}");
    }
}

#[test]
fn no_state_crosses_a_scope_or_outlasts_an_erasure_or_sleep() {
    for length in [20, 300] {
        for mut server in [Server::recurrent(8), Server::windowed()] {
            let prompt = server.extended(&[], length);
            let text = server.ask(&prompt, 3).1;
            for (tenant, cache_salt) in [(1, None), (2, None), (2, Some(CacheSalt([1; 32])))] {
                let mut other =
                    Sequence { cache_salt, ..Sequence::new(1, text.clone(), BEST, usize::MAX) };
                other.tenant.id = TenantId(tenant);
                assert_eq!(server.serve(other).0, 0);
            }
            server.scheduler.forget_cache();
            assert_eq!(server.ask(&text, 1).0, 0);
            assert!(server.ask(&text, 1).0 > 0);
            server.scheduler.erase(0, TenantId(0));
            assert_eq!(server.scheduler.cache_use().checkpoints, 0);
            assert_eq!(server.ask(&text, 1).0, 0);
        }
    }
}
