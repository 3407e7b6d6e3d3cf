//! `truncation: "auto"`: a conversation loses its oldest turns until it fits the context.

use penstock_budget::Tally;
use penstock_wire::{ChatMessage, ChatRequest, TokenLimit};

use crate::context::Context;
use crate::error::ApiError;
use crate::pictures::Pictures;
use crate::prompts::Tokens;
use crate::{limits, resolve};

/// An answer is left room for its limit, up to one in this many parts of the context.
const ANSWER_PARTS: usize = 4;

/// Drops as little as it can. The instructions, the user's last message and the last turn stay, and
/// a call goes with its results. If those alone are too long, the engine refuses them as ever.
pub fn fit(
    context: &Context,
    chat: &mut ChatRequest,
    pictures: &Pictures,
    limit: TokenLimit,
    tally: &Tally,
) -> Result<(), ApiError> {
    if !chat.truncates {
        return Ok(());
    }
    let size = context.engine.info().context_size;
    let max_tokens = resolve::max_tokens(context, limit, &<_>::default())?;
    let room = size - max_tokens.unwrap_or(size).min(size / ANSWER_PARTS).max(1);
    tally.charge(3 * size_of::<usize>() * chat.messages.len())?;
    let (cuts, question) = cuts(&chat.messages);
    let fits = |cut| {
        let trial = tally.beside();
        trial.charge(chat.bytes)?;
        let mut shorter = chat.clone();
        drop_before(&mut shorter.messages, cut, question);
        let turn = resolve::turn(context, &shorter, &trial)?;
        Ok::<_, ApiError>(
            turn.prompt().len() <= limits::longest_text(context)
                && Tokens::new(context, &trial).with(pictures).conversation(&turn)?.finish().len()
                    <= room,
        )
    };
    // Most conversations fit whole, so the first try cuts nothing.
    let (mut low, mut high, mut middle) = (0, cuts.len() - 1, 0);
    while low < high {
        (low, high) = if fits(cuts[middle])? { (low, middle) } else { (middle + 1, high) };
        middle = usize::midpoint(low, high);
    }
    drop_before(&mut chat.messages, cuts[low], question);
    Ok(())
}

/// Where the conversation may begin, and where the user's last message is. Up to there it begins with
/// a user's message, and after that with a step of the tool loop.
fn cuts(messages: &[ChatMessage]) -> (Vec<usize>, Option<usize>) {
    let question = messages.iter().rposition(|message| message.role == "user");
    let may_begin = |&index: &usize| {
        let role = if Some(index) <= question { "user" } else { "assistant" };
        messages[index].role == role
    };
    ([0].into_iter().chain((1..messages.len()).filter(may_begin)).collect(), question)
}

fn drop_before(messages: &mut Vec<ChatMessage>, cut: usize, question: Option<usize>) {
    let mut indexes = 0..;
    messages.retain(|message| {
        let index = indexes.next();
        index >= Some(cut) || index == question || message.role == "system"
    });
}
