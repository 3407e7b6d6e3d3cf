//! The settings, functions and filters that templates written for transformers rely on.

use std::io::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

/// The most steps that one rendering may take. A step is an instruction, an item that is visited, or
/// 64 bytes of text. A short message takes a few hundred.
pub(super) const FUEL: u64 = 8_000_000;
/// Low enough for a thread's default stack in an unoptimized build.
pub(super) const MAX_RECURSION: usize = 150;
/// The filter that checks memory.
pub(super) const GUARD: &str = "penstock_guard";
/// A filter that changes nothing, but whose result the compiler does not take for a constant.
pub(super) const OPAQUE: &str = "penstock_opaque";
const MAX_MESSAGE_BYTES: usize = 4096;

/// What a template passed to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Raised(pub String);

pub(super) fn syntax() -> SyntaxConfig {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    syntax.expect("the delimiters are the default ones")
}

pub(super) fn new() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax());
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    // As in llama-server, a part of what is undefined is undefined too.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(MAX_RECURSION);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", super::json::tojson);
    // minijinja can loop over none, but templates use this test to tell whether there are tools.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", super::date::strftime_now);
    environment.add_filter(OPAQUE, |value: Value| value);
    // Jinja has none of these, and nothing bounds what they make.
    environment.remove_global("debug");
    environment.remove_filter("chain");
    environment.remove_filter("zip");
    environment.remove_test("startingwith");
    environment.remove_test("endingwith");
    environment.add_test("in", is_in);
    environment
}

/// minijinja would print a list to look for it in a text. Jinja refuses.
fn is_in(state: &State, part: &Value, whole: &Value) -> Result<bool, Error> {
    if whole.as_str().is_some() && part.as_object().is_some() {
        return Err(Error::new(ErrorKind::InvalidOperation, "only a text can be in a text"));
    }
    minijinja::tests::is_in(state, part, whole)
}

fn raise_exception(message: &Value) -> Result<String, Error> {
    let mut start = [0; MAX_MESSAGE_BYTES];
    let mut rest = &mut start[..];
    // A longer message fails to be written, and is cut.
    let _ = write!(rest, "{message}");
    let length = MAX_MESSAGE_BYTES - rest.len();
    let message = penstock_text::lossy(&start[..length]);
    Err(Error::new(ErrorKind::InvalidOperation, "raise_exception").with_source(Raised(message)))
}
