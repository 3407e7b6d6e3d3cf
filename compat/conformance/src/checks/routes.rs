//! Checks of whole routes.

use serde_json::json;

use crate::client::Exchange;
use crate::fields::Token;
use crate::outcome::Outcome;
use crate::prompt::Prompt;
use crate::route::Route;
use crate::subject::{Subject, text_of};

pub(super) fn health(subject: &Subject) -> Outcome {
    for path in ["/health", "/v1/health"] {
        subject.client.get(path)?.expect("/status", "ok")?;
    }
    Ok("answers ok".into())
}

pub(super) fn props(subject: &Subject) -> Outcome {
    let overflow = vec![subject.plain[0].id; subject.context];
    let body = subject.neutral().set("prompt", overflow).into_json();
    let refusal = subject.client.send(Route::Native.path(), Some(&body))?;
    let refusal = refusal.described("with a prompt as long as the context in /props");
    if refusal.status != 400 {
        return Err(
            refusal.fail("status 400", format!("status {}: {}", refusal.status, refusal.text))
        );
    }
    refusal.expect("/error/type", "exceed_context_size_error")?;
    refusal.expect("/error/n_ctx", subject.context)?;
    Ok(format!("a prompt of its {} tokens of context is refused", subject.context))
}

pub(super) fn models(subject: &Subject) -> Outcome {
    let prompt = subject.short_prompt(Route::Native)?;
    let name: String =
        force(subject, Route::Native, Route::Native.path(), &prompt)?.read("/model")?;
    for path in ["/models", "/v1/models"] {
        subject.client.get(path)?.expect("/data/0/id", name.as_str())?;
    }
    Ok("lists the model that answers".into())
}

pub(super) fn tokenize(subject: &Subject) -> Outcome {
    const TEXT: &str = "Go, 42!";
    let pieces = subject.pieces(TEXT)?;
    let tokens: Vec<Token> = pieces.iter().map(|piece| piece.id).collect();
    let back = subject.client.post("/detokenize", &json!({"tokens": tokens}))?;
    back.expect("/content", text_of(&pieces))?;
    // Some tokenizers put a space before the text.
    if text_of(&pieces).trim_start() != TEXT {
        return Err(back.fail(format!("{TEXT:?}, which /tokenize was given"), &back.text));
    }
    let mut prompt = Prompt::of_tokens(subject.prompt_tokens(TEXT)?, [].into());
    prompt.input = json!({"prompt": TEXT});
    force(subject, Route::Native, Route::Native.path(), &prompt)?
        .expect("/tokens_evaluated", prompt.history.len())?;
    Ok("its tokens spell the text, and are as many as a completion reads".into())
}

pub(super) fn apply_template(subject: &Subject) -> Outcome {
    let prompt = subject.short_prompt(Route::Chat)?;
    force(subject, Route::Chat, Route::Chat.path(), &prompt)?
        .expect("/usage/prompt_tokens", prompt.history.len())?;
    Ok("its prompt has as many tokens as a chat reads".into())
}

pub(super) fn completion(subject: &Subject) -> Outcome {
    let prompt = subject.short_prompt(Route::Native)?;
    for path in ["/completion", "/completions"] {
        let answer = force(subject, Route::Native, path, &prompt)?;
        answer.expect("/stop_type", "limit")?;
        answer.expect("/tokens_predicted", 1)?;
        answer.expect("/tokens_evaluated", prompt.history.len())?;
    }
    Ok(FORCED.into())
}

pub(super) fn completions(subject: &Subject) -> Outcome {
    let prompt = subject.short_prompt(Route::Completions)?;
    let answer = force(subject, Route::Completions, Route::Completions.path(), &prompt)?;
    expect_openai(&answer, "text_completion")?;
    answer.expect("/usage/prompt_tokens", prompt.history.len())?;
    Ok(FORCED.into())
}

pub(super) fn chat(subject: &Subject) -> Outcome {
    let prompt = subject.short_prompt(Route::Chat)?;
    for path in ["/v1/chat/completions", "/chat/completions"] {
        let answer = force(subject, Route::Chat, path, &prompt)?;
        expect_openai(&answer, "chat.completion")?;
        answer.expect("/choices/0/message/role", "assistant")?;
    }
    Ok(FORCED.into())
}

const FORCED: &str = "gives a forced token, with its counts and why it stopped";

fn expect_openai(answer: &Exchange, object: &str) -> Outcome<()> {
    answer.expect("/object", object)?;
    answer.expect("/choices/0/finish_reason", "length")?;
    answer.expect("/usage/completion_tokens", 1)
}

/// Forces one token, and expects its text.
fn force(subject: &Subject, route: Route, path: &str, prompt: &Prompt) -> Outcome<Exchange> {
    let piece = &subject.plain[0];
    let answer = subject
        .client
        .post(path, &route.body(&prompt.input, subject.neutral().preferring(&[piece.id])))?;
    let text = route.text(&answer)?;
    if !route.is_text(&text, &piece.text) {
        return Err(answer.fail(format!("the text {:?}", piece.text), format!("{text:?}")));
    }
    Ok(answer)
}
