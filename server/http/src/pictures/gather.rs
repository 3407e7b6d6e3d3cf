//! From the sources that a body names to opened pictures.

use std::sync::Arc;
use std::time::Instant;

use penstock_budget::Tally;
use penstock_picture::Picture;
use penstock_wire::{
    ChatMessage, ChatRequest, Fields, Input, PictureData, PictureSource, Request, Work,
};

use super::opened::{Origin, Pictures};
use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::media::MediaError;
use crate::{limits, threads};

/// For the words that stand for a picture, in a text that may double for them.
const NOTE_BYTES: usize = 1024;

/// What a body asks, as far as pictures go.
pub trait Asked: Send + 'static {
    fn conversation(&mut self) -> Option<&mut ChatRequest>;
}

enum Stage<A, T, F> {
    Done(T),
    Waiting(A, Vec<PictureSource>, F),
}

/// As [`Posted::read`], in two parts: the pictures that `parse` finds are opened for `resolve`.
/// With none, both run at one go.
pub async fn read<A: Asked, T: Send + 'static>(
    posted: Posted,
    parse: impl FnOnce(&Context, &Fields) -> Result<(A, Vec<PictureSource>), ApiError> + Send + 'static,
    resolve: impl FnOnce(&Context, A, &Pictures, &Tally) -> Result<T, ApiError> + Send + 'static,
) -> Result<(T, Pictures, Tally), ApiError> {
    let context = posted.context.clone();
    let first = posted.read(move |context, fields, tally| match parse(context, fields)? {
        (asked, sources) if sources.is_empty() => {
            resolve(context, asked, &Pictures::default(), tally).map(Stage::Done)
        }
        (asked, sources) => Ok(Stage::Waiting(asked, sources, resolve)),
    });
    let (mut asked, sources, resolve, tally) = match first.await? {
        (Stage::Done(result), tally) => return Ok((result, Pictures::default(), tally)),
        (Stage::Waiting(asked, sources, resolve), tally) => (asked, sources, resolve, tally),
    };
    limits::check_pictures(&sources)?;
    let (files, tally) = bring(&context, sources, asked.conversation(), tally).await?;
    let largest = files.iter().flatten().map(|(_, file)| file.len()).max().unwrap_or(0);
    let (queues, own) = (context.caller.work_queues(), context.clone());
    let open = move |tally: &Tally| {
        let vision = own.vision.as_ref().expect("a body has pictures only if the model takes them");
        Pictures::open(vision, files, tally)
    };
    let (pictures, tally) = queues.decode(tally, Picture::open_cost(largest), open).await?;
    let own = context.clone();
    let finish = move || {
        let result = resolve(&own, asked, &pictures, &tally)?;
        tally.trim();
        Ok((result, pictures, tally))
    };
    queues.run(threads::UNKNOWN_BYTES, finish).await
}

/// Each source's file. Clients send their history again and again, so a link in a tool's result that
/// gives no file would end the conversation for good. The model is told of it instead.
async fn bring(
    context: &Arc<Context>,
    sources: Vec<PictureSource>,
    mut chat: Option<&mut ChatRequest>,
    mut tally: Tally,
) -> Result<(Vec<Option<(Origin, Vec<u8>)>>, Tally), ApiError> {
    let (mut files, mut time_left) = (Vec::with_capacity(sources.len()), limits::FETCH_TIME);
    for (index, PictureSource { field, data }) in sources.into_iter().enumerate() {
        let origin = Origin { field, is_linked: matches!(data, PictureData::Url(_)) };
        let file = match data {
            PictureData::File(file) => Ok(file),
            PictureData::Url(url) => {
                let own = context.clone();
                let fetch = move || {
                    let deadline = Instant::now() + time_left;
                    let file = own.media.read(&url, deadline, &tally);
                    (file, deadline.saturating_duration_since(Instant::now()), tally)
                };
                let file;
                (file, time_left, tally) = context.caller.work_queues().fetch(fetch).await?;
                file
            }
        };
        files.push(match file {
            Ok(file) => Some((origin, file)),
            Err(MediaError::Memory(refusal)) => return Err(refusal.into()),
            Err(cause) => {
                let chat = chat.as_deref_mut().ok_or_else(|| origin.refusal(&cause))?;
                let result = tool_result(chat, index).ok_or_else(|| origin.refusal(&cause))?;
                tally.charge(NOTE_BYTES)?;
                tally.make_room(result.content.len())?;
                replace(result, index, &format!("[A picture is missing here. It {cause}.]"));
                chat.bytes += NOTE_BYTES;
                None
            }
        });
    }
    Ok((files, tally))
}

fn tool_result(chat: &mut ChatRequest, index: usize) -> Option<&mut ChatMessage> {
    let has_it = |it: &ChatMessage| it.pictures().any(|picture| picture == index);
    chat.messages.iter_mut().find(|message| message.role == "tool" && has_it(message))
}

fn replace(message: &mut ChatMessage, index: usize, note: &str) {
    let ChatMessage { content, boundaries, .. } = message;
    let Some(at) = boundaries.iter().position(|it| it.picture == Some(index)) else { return };
    content.reserve_exact(note.len());
    content.insert_str(boundaries.remove(at).offset, note);
    for later in &mut boundaries[at..] {
        later.offset += note.len();
    }
    if boundaries.iter().all(|it| it.picture.is_none()) {
        boundaries.clear();
    }
}

impl Asked for Request {
    fn conversation(&mut self) -> Option<&mut ChatRequest> {
        let Work::Generate(generation) = &mut self.work else { return None };
        if let Input::Conversation(chat) = &mut generation.input { Some(chat) } else { None }
    }
}

impl Asked for ChatRequest {
    fn conversation(&mut self) -> Option<&mut ChatRequest> {
        Some(self)
    }
}
