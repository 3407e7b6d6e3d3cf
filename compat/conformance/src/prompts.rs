//! Prompts that suit the server's model and context, on each route.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fields::Token;
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::route::{Route, one_message};
use crate::subject::{Piece, Subject, read_infill, text_of};

/// Context that a prompt leaves free for what a check generates.
const ROOM_TO_GENERATE: usize = 4;

impl Subject {
    /// A few tokens, of which the last repeats an earlier one.
    pub fn short_prompt(&self, route: Route) -> Outcome<Prompt> {
        let prompt = self.prompt(route, &[0, 1, 2, 1].map(|index| self.plain[index].clone()))?;
        self.require_room(&prompt, ROOM_TO_GENERATE)?;
        Ok(prompt)
    }

    /// A prompt in which few pairs of tokens repeat. It has at least `length` tokens, or as many
    /// as the context has room for.
    pub fn long_prompt(&self, route: Route, length: usize) -> Outcome<Prompt> {
        let mut random = fastrand::Rng::with_seed(0);
        let mut pieces: Vec<_> =
            (0..2 * length).map(|_| self.plain[random.usize(..self.plain.len())].clone()).collect();
        if route == Route::Chat {
            // A message is text, in which neighbours may merge.
            pieces = self.pieces(&text_of(&pieces))?;
        }
        pieces.truncate(length);
        let mut prompt = self.prompt(route, &pieces)?;
        while prompt.history.len() + ROOM_TO_GENERATE >= self.context && pieces.len() > 1 {
            let excess = prompt.history.len() + ROOM_TO_GENERATE + 1 - self.context;
            pieces.truncate(pieces.len().saturating_sub(excess).max(1));
            prompt = self.prompt(route, &pieces)?;
        }
        Ok(prompt)
    }

    /// A prompt of these tokens or, on the chat route, of their text.
    pub fn prompt_of(&self, route: Route, tokens: &[Token]) -> Outcome<Prompt> {
        if route != Route::Chat {
            return self.token_prompt(route, tokens, BTreeMap::new());
        }
        let text = self.client.post("/detokenize", &json!({"tokens": tokens}))?;
        self.chat_prompt(&text.read::<String>("/content")?, BTreeMap::new())
    }

    pub fn require_room(&self, prompt: &Prompt, tokens: usize) -> Outcome<()> {
        if let Some(most) = self.max_tokens.filter(|&most| most < tokens) {
            return Err(CheckError::Unproved(format!(
                "it takes {tokens} tokens, and maxTokens is {most}"
            )));
        }
        if prompt.history.len() + tokens < self.context {
            return Ok(());
        }
        Err(CheckError::Unproved(format!("a context of {} tokens is too small", self.context)))
    }

    /// As many of `most` tokens as the caller may generate after the prompt, and at least one.
    pub fn room_for(&self, prompt: &Prompt, most: usize) -> usize {
        (1..=most).rfind(|&tokens| self.require_room(prompt, tokens).is_ok()).unwrap_or(1)
    }

    /// Distinct tokens: the plain ones, then others from the middle of the vocabulary, away from
    /// the special tokens at its ends.
    pub fn some_tokens(&self, count: usize) -> Vec<Token> {
        let plain: Vec<_> = self.plain.iter().map(|piece| piece.id).collect();
        let others = (self.vocabulary / 8..self.vocabulary * 7 / 8).map(|id| id as Token);
        plain.iter().copied().chain(others.filter(|id| !plain.contains(id))).take(count).collect()
    }

    fn prompt(&self, route: Route, pieces: &[Piece]) -> Outcome<Prompt> {
        let visible = self.plain.iter().chain(pieces).filter(|piece| !piece.text.trim().is_empty());
        let drawable = visible.map(|piece| (piece.id, piece.text.clone())).collect();
        if route == Route::Chat {
            return self.chat_prompt(&text_of(pieces), drawable);
        }
        self.token_prompt(route, &pieces.iter().map(|it| it.id).collect::<Vec<_>>(), drawable)
    }

    fn token_prompt(
        &self,
        route: Route,
        tokens: &[Token],
        drawable: BTreeMap<Token, String>,
    ) -> Outcome<Prompt> {
        if route != Route::Infill {
            return Ok(Prompt::of_tokens(tokens.into(), drawable));
        }
        // The route shows its prompt only as text. The tokens go where that differs from an empty one.
        let read = |prefix| self.client.post(route.path(), &read_infill(prefix));
        let (frame, filled) = (read(&[])?.read::<String>("/prompt")?, read(tokens)?);
        let text: String = filled.read("/prompt")?;
        let mut pairs = frame.char_indices().zip(text.chars());
        let place = pairs.find(|((_, ours), theirs)| ours != theirs).map_or(0, |((at, _), _)| at);
        let [before, after] = [&frame[..place], &frame[place..]].map(|text| {
            let request = json!({"content": text, "add_special": false, "parse_special": true});
            self.client.post("/tokenize", &request)?.read::<Vec<Token>>("/tokens")
        });
        let history = [&before?, tokens, &after?].concat();
        if filled.json["tokens_evaluated"] != history.len() {
            return Err(CheckError::Unproved("the route cuts or adds to its prompt".into()));
        }
        Ok(Prompt { input: json!({"input_prefix": tokens, "input_suffix": ""}), history, drawable })
    }

    /// The prompt of a conversation, as text.
    pub fn rendered(&self, conversation: &Value) -> Outcome<String> {
        self.client.post("/apply-template", conversation)?.read("/prompt")
    }

    fn chat_prompt(&self, message: &str, drawable: BTreeMap<Token, String>) -> Outcome<Prompt> {
        if self.props["chat_template"].as_str().is_none_or(str::is_empty) {
            return Err(CheckError::Unproved("the model has no chat template".into()));
        }
        let input = one_message(message);
        let history = self.prompt_tokens(&self.rendered(&input)?)?;
        if history.is_empty() {
            return Err(CheckError::Unproved("the chat template writes nothing".into()));
        }
        Ok(Prompt { input, history, drawable })
    }
}
