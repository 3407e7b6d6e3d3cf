//! The gateway's half of [`penstock_wire::stored`]. Any server may have an earlier response.

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use penstock_budget::Tally;
use penstock_process::Buffer;
use penstock_wire::MAX_BODY_BYTES;
use penstock_wire::stored::{Found, LOOKUP_PATH, References};

use crate::broadcast::{Answers, ask_each, bodies, unanswered};
use crate::caller::Account;
use crate::error::Refusal;
use crate::gateway::Gateway;
use crate::message::Message;
use crate::parsing;

/// Adds to the body the stored items that it refers to. What no server has, the one that answers
/// reports as missing.
pub async fn add_items(
    gateway: &Gateway,
    message: &mut Message,
    account: &Account,
) -> Result<(), Refusal> {
    let (body, tally) = (message.body.clone(), Tally::new(&account.share));
    let ask = move || {
        let Some(references) = References::of(&body, &tally)? else { return Ok(None) };
        tally.charge(2 * tally.charged())?;
        let question = serde_json::to_vec(&references).expect("ids are plain data");
        let question = reserved(question, &tally);
        Ok::<_, Refusal>(Some((question, references, tally)))
    };
    let Some((question, references, _memory)) =
        parsing::run(account, message.body.len(), 0, ask).await??
    else {
        return Ok(());
    };

    let request = || {
        let mut request = message.request();
        *request.uri_mut() = Uri::from_static(LOOKUP_PATH);
        request.map(|_| question.clone().into())
    };
    let mut connections = account.share.reservation();
    let Answers { answers, is_whole } =
        ask_each(gateway, message, request, &mut connections).await?;
    // A server of an earlier release has no such route, and a refused key is refused again.
    let is_unsure =
        |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let is_sure = is_whole && !answers.iter().any(|(_, answer)| is_unsure(answer.status()));
    let begun = answers.iter().filter(|(_, answer)| answer.status() == StatusCode::OK).count();
    let answers = bodies(answers, &account.share).await?;
    let is_sure = is_sure && answers.len() == begun;

    let length = answers.iter().map(Bytes::len).sum::<usize>();
    let (body, tally) = (message.body.clone(), Tally::new(&account.share));
    let add = move || {
        // No item is shorter than what it takes in a list.
        tally.charge(2 * length)?;
        let mut found = Found::default();
        answers
            .iter()
            .filter_map(|json| serde_json::from_slice(json).ok())
            .for_each(|it| found.join(it));
        if !is_sure && !found.has_all(&references) {
            return Err(unanswered());
        }
        Ok(reserved(found.add_to(&body, &tally)?, &tally))
    };
    message.body = parsing::run(account, length + message.body.len(), 0, add).await??;
    if message.body.len() > MAX_BODY_BYTES { Err(Refusal::BodyTooLarge) } else { Ok(()) }
}

fn reserved(bytes: Vec<u8>, tally: &Tally) -> Bytes {
    let memory = tally.split_off(bytes.capacity());
    Buffer::of(bytes, memory).freeze()
}
