//! The server under test, and what the gate learns of its model.

use penstock_policy::{Effective, Parameter, Settings};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::Client;
use crate::fields::{ANY_TEXT, Fields, Token, as_stated};
use crate::outcome::{CheckError, Outcome};
use crate::profile::Profile;
use crate::route::Route;

/// Every tokenizer spells this with dozens of distinct tokens, each a whole character or more.
const PLAIN_TEXT: &str = " a b c d e f g h i j k l m n o p q r s t u v w x y z \
    A B C D E F G H I J K L M N O P Q R S T U V W X Y Z 0 1 2 3 4 5 6 7 8 9 \
    ! # $ % & ( ) + , - . / ; = ? @ ^ _ | ~";
const FEWEST_PLAIN_TOKENS: usize = 16;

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
    /// The routes that take a prompt of their own, and report probabilities.
    pub routes: Vec<Route>,
    /// What the caller's requests are meant to start from.
    pub defaults: Settings,
    pub max_tokens: Option<usize>,
    pub locks: Option<Locks>,
}

/// What a model can be asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Generate,
    Embed,
    Rank,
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
            routes: vec![Route::Native, Route::Completions, Route::Chat],
            client,
            profile,
            defaults: Settings::default(),
            max_tokens: None,
            locks: None,
        };
        if !subject.does(Task::Generate) {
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
        let infill = subject.client.send(Route::Infill.path(), Some(&read_infill(&[])))?;
        subject.routes.extend((infill.status == 200).then_some(Route::Infill));
        Ok(subject)
    }

    /// llama-server does not list its tasks, and is taken to generate.
    pub fn does(&self, task: Task) -> bool {
        let name = match task {
            Task::Generate => "completion",
            Task::Embed => "embedding",
            Task::Rank => "rerank",
        };
        let tasks = self.props["tasks"].as_array();
        tasks.map_or(task == Task::Generate, |tasks| tasks.contains(&name.into()))
    }

    /// The routes that take the same request as `route`, and show only its text. llama-server drops
    /// most sampler fields there, so nothing can be forced.
    pub fn text_only_routes(&self, route: Route) -> &'static [Route] {
        let is_penstock = self.props["effective_settings"].is_object();
        if route == Route::Chat && is_penstock { &Route::TEXT_ONLY } else { &[] }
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
}

/// A request that only reads its prompt.
pub(crate) fn read_infill(prefix: &[Token]) -> Value {
    let prefix = if prefix.is_empty() { json!("") } else { json!(prefix) };
    json!({"input_prefix": prefix, "input_suffix": "", "n_predict": 0})
}

fn pieces_request(text: &str) -> Value {
    json!({"content": text, "with_pieces": true, "add_special": false, "parse_special": false})
}

pub(crate) fn text_of(pieces: &[Piece]) -> String {
    pieces.iter().map(|piece| piece.text.as_str()).collect()
}
