//! The server under test: what the gate learns of its model, and prompts that suit it.

use std::collections::BTreeMap;

use penstock_policy::{Effective, Parameter, Settings};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Profile;
use crate::client::Client;
use crate::fields::{ANY_TEXT, Fields, Token, as_stated};
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::route::Route;

/// Every tokenizer spells this with dozens of distinct tokens, each a whole character or more.
const PLAIN_TEXT: &str = " a b c d e f g h i j k l m n o p q r s t u v w x y z \
    A B C D E F G H I J K L M N O P Q R S T U V W X Y Z 0 1 2 3 4 5 6 7 8 9 \
    ! # $ % & ( ) + , - . / ; = ? @ ^ _ | ~";
const FEWEST_PLAIN_TOKENS: usize = 16;
/// Context that a prompt leaves free for what a check generates.
const ROOM_TO_GENERATE: usize = 4;

/// The server, as one caller sees it.
#[derive(Clone)]
pub(crate) struct Subject {
    pub client: Client,
    pub profile: Profile,
    pub props: Value,
    pub context: usize,
    pub vocabulary: usize,
    /// Distinct tokens of visible text, which end no generation and are never held back.
    pub plain: Vec<Piece>,
    /// What the caller's requests are meant to start from.
    pub defaults: Settings,
    pub max_tokens: Option<usize>,
    pub locks: Option<Locks>,
}

/// What a tenant's requests cannot change.
#[derive(Clone)]
pub(crate) struct Locks {
    /// The settings that a request cannot change: the locked ones, and those that they hold.
    pub held: Vec<&'static Parameter>,
    /// The service's settings, which the tenant would get if its own were lost.
    pub beneath: Settings,
    /// A caller with no locks, if the gate has a key for one.
    pub stand_in: Option<Client>,
}

impl Locks {
    pub fn new(tenant: &Effective, beneath: Settings, stand_in: Option<Client>) -> Self {
        let held = tenant.entries().filter(|entry| !entry.lock.is_open());
        Self { held: held.map(|entry| entry.parameter).collect(), beneath, stand_in }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub id: Token,
    pub text: String,
}

impl Subject {
    pub fn discover(client: Client, profile: Profile) -> Outcome<Self> {
        client.get("/health")?;
        let props = client.get("/props")?;
        let mut subject = Self {
            context: props.read("/default_generation_settings/n_ctx")?,
            vocabulary: client.get("/v1/models")?.read("/data/0/meta/n_vocab")?,
            props: props.json,
            plain: Vec::new(),
            client,
            profile,
            defaults: Settings::default(),
            max_tokens: None,
            locks: None,
        };
        if !subject.generates() {
            return Ok(subject);
        }
        for piece in subject.pieces(PLAIN_TEXT)? {
            let visible = !piece.text.trim().is_empty() && PLAIN_TEXT.contains(&piece.text);
            if visible && subject.plain.iter().all(|known| known.id != piece.id) {
                subject.plain.push(piece);
            }
        }
        if subject.plain.len() < FEWEST_PLAIN_TOKENS {
            let exchange = subject.client.post("/tokenize", &pieces_request(PLAIN_TEXT))?;
            return Err(exchange.fail("tokens that spell the text", &exchange.text));
        }
        Ok(subject)
    }

    /// A model may serve only embeddings or rankings.
    pub fn generates(&self) -> bool {
        self.props["tasks"].as_array().is_none_or(|tasks| tasks.contains(&json!("completion")))
    }

    pub fn is_batch_invariant(&self) -> bool {
        self.props["batch_invariant"] == true
    }

    /// A default of the caller's, as a request would state it.
    pub fn default_of(&self, parameter: &Parameter) -> Value {
        as_stated(parameter, &parameter.request_value(&self.defaults), self.context)
    }

    pub fn end_token(&self) -> Outcome<Token> {
        let request = json!({"content": self.props["eos_token"].as_str().unwrap_or_default()});
        match self.client.post("/tokenize", &request)?.read::<Vec<Token>>("/tokens")?[..] {
            [end] => Ok(end),
            _ => Err(CheckError::Unproved("/props names no end token".into())),
        }
    }

    /// Fields under which none of the server's defaults has any effect.
    pub fn neutral(&self) -> Fields {
        let fields = Fields::neutral();
        if self.defaults.is_constrained() { fields.set("grammar", ANY_TEXT) } else { fields }
    }

    /// Tokenizes plain text. A token that is part of a character has no text.
    pub fn pieces(&self, text: &str) -> Outcome<Vec<Piece>> {
        #[derive(Deserialize)]
        struct Entry {
            id: Token,
            piece: Value,
        }
        let entries: Vec<Entry> =
            self.client.post("/tokenize", &pieces_request(text))?.read("/tokens")?;
        let piece = |entry: Entry| Piece {
            id: entry.id,
            text: entry.piece.as_str().unwrap_or_default().into(),
        };
        Ok(entries.into_iter().map(piece).collect())
    }

    /// Tokenizes text as a route does its prompt.
    pub fn prompt_tokens(&self, text: &str) -> Outcome<Vec<Token>> {
        let request = json!({"content": text, "add_special": true, "parse_special": true});
        self.client.post("/tokenize", &request)?.read("/tokens")
    }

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
            return Ok(Prompt::of_tokens(tokens.into(), BTreeMap::new()));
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
        Ok(Prompt::of_tokens(pieces.iter().map(|piece| piece.id).collect(), drawable))
    }

    fn chat_prompt(&self, message: &str, drawable: BTreeMap<Token, String>) -> Outcome<Prompt> {
        if self.props["chat_template"].as_str().is_none_or(str::is_empty) {
            return Err(CheckError::Unproved("the model has no chat template".into()));
        }
        // Some templates open a reasoning block, which would take a forced text out of `content`.
        let input = json!({
            "messages": [{"role": "user", "content": message}],
            "chat_template_kwargs": {"enable_thinking": false},
        });
        let rendered: String = self.client.post("/apply-template", &input)?.read("/prompt")?;
        Ok(Prompt { history: self.prompt_tokens(&rendered)?, input, drawable })
    }
}

fn pieces_request(text: &str) -> Value {
    json!({"content": text, "with_pieces": true, "add_special": false, "parse_special": false})
}

pub(crate) fn text_of(pieces: &[Piece]) -> String {
    pieces.iter().map(|piece| piece.text.as_str()).collect()
}
