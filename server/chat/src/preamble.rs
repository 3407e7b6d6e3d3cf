//! What a grammar lets a model write before the answer proper.

use penstock_policy::harmony;

use crate::pattern::{BOUNDED_SPACE, gbnf_literal, regex_literal, short_of, through};
use crate::syntax::Tags;

/// What may follow the final channel's name, if the answer is JSON.
const CONSTRAINT: &str = " <|constrain|>json";

#[derive(Clone, Copy)]
pub enum Preamble {
    Nothing,
    /// The header of a message, in an answer that has channels.
    Header,
    OptionalBlock(Tags),
    RestOfBlock(Tags),
}

impl Preamble {
    /// The reasoning, as GBNF.
    pub fn block(self) -> String {
        let rest = |tags: Tags| {
            let next =
                if tags.has_channels() { gbnf_literal(harmony::ROLE) } else { "space".into() };
            format!("{} {next}", through(tags.end))
        };
        match self {
            Self::Nothing | Self::Header => String::new(),
            // A call's header may begin with a space too.
            Self::OptionalBlock(tags) if tags.has_channels() => {
                format!("({} {})?", gbnf_literal(tags.start), rest(tags))
            }
            Self::OptionalBlock(tags) => {
                format!("(space {} {})?", gbnf_literal(tags.start), rest(tags))
            }
            Self::RestOfBlock(tags) => rest(tags),
        }
    }

    /// What stands between that and the answer's text, as GBNF.
    pub fn header(self) -> String {
        if !self.has_header() {
            return String::new();
        }
        let [channel, constraint, body] = header_parts().map(gbnf_literal);
        format!("{channel} ({constraint})? {body}")
    }

    /// Both, as a regular expression.
    pub fn pattern(self) -> Option<String> {
        let rest = |tags: Tags| {
            let next = if tags.has_channels() {
                regex_literal(harmony::ROLE)
            } else {
                BOUNDED_SPACE.into()
            };
            format!("{}{}{next}", short_of(tags.end).replace(' ', ""), regex_literal(tags.end))
        };
        let block = match self {
            Self::Nothing => return None,
            Self::Header => String::new(),
            Self::OptionalBlock(tags) => {
                format!("(?:{BOUNDED_SPACE}{}{})?", regex_literal(tags.start), rest(tags))
            }
            Self::RestOfBlock(tags) => rest(tags),
        };
        let [channel, constraint, body] = header_parts().map(regex_literal);
        Some(if self.has_header() {
            format!("{block}{channel}(?:{constraint})?{body}")
        } else {
            block
        })
    }

    fn has_header(self) -> bool {
        match self {
            Self::Nothing => false,
            Self::Header => true,
            Self::OptionalBlock(tags) | Self::RestOfBlock(tags) => tags.has_channels(),
        }
    }
}

fn header_parts() -> [&'static str; 3] {
    let (channel, body) = harmony::FINAL.split_at(harmony::FINAL.len() - harmony::BODY.len());
    [channel, CONSTRAINT, body]
}
