//! The characters of a grammar or a pattern: names, escapes, spaces and comments.

use serde::de::IgnoredAny;

#[derive(Clone)]
pub(super) struct Scanner<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(whole: &'a str) -> Self {
        Self { whole, rest: whole }
    }

    pub fn place(&self) -> String {
        let read = &self.whole[..self.whole.len() - self.rest.len()];
        let column = read.chars().rev().take_while(|&earlier| earlier != '\n').count() + 1;
        format!("line {} column {column}", read.matches('\n').count() + 1)
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn is_at(&self, text: &str) -> bool {
        self.rest.starts_with(text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).inspect(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<(), String> {
        if self.eat(text) { Ok(()) } else { Err(format!("expected {text:?}")) }
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.find(|next| !wanted(next)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    /// Skips blanks and comments, and gives the character that follows.
    pub fn skip_space(&mut self) -> Option<char> {
        let ends_line = |next| matches!(next, '\r' | '\n');
        loop {
            self.take_while(char::is_whitespace);
            if !self.eat("#") {
                return self.peek();
            }
            self.take_while(|next| !ends_line(next));
        }
    }

    /// The text of the JSON value that comes next.
    pub fn json(&mut self) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let text;
        (text, self.rest) = self.rest.split_at(values.byte_offset());
        Some(text)
    }

    /// The JSON string that comes next.
    pub fn string(&mut self) -> Result<String, String> {
        let text = self.json().and_then(|text| serde_json::from_str(text).ok());
        text.ok_or_else(|| "expected a JSON string".into())
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn name(&mut self) -> Option<&'a str> {
        let name =
            self.take_while(|next| next.is_ascii_alphanumeric() || matches!(next, '-' | '_'));
        (!name.is_empty()).then_some(name)
    }

    /// One character of a literal or a class, which `closer` has yet to end.
    pub fn character(&mut self, closer: char) -> Result<char, String> {
        let unclosed = || format!("expected a closing {closer}");
        match self.next().ok_or_else(unclosed)? {
            '\\' => match self.next().ok_or_else(unclosed)? {
                'n' => Ok('\n'),
                'r' => Ok('\r'),
                't' => Ok('\t'),
                'x' => self.hexadecimal(2).map(nearest_character),
                'u' => self.hexadecimal(4).map(nearest_character),
                'U' => self.hexadecimal(8).map(nearest_character),
                quoted if quoted.is_ascii_punctuation() => Ok(quoted),
                other => Err(format!("unknown escape \\{other}")),
            },
            plain => Ok(plain),
        }
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek().inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }

    pub fn hexadecimal(&mut self, digits: usize) -> Result<u32, String> {
        (0..digits)
            .try_fold(0, |code, _| Some(code << 4 | self.next()?.to_digit(16)?))
            .ok_or_else(|| format!("expected {digits} hexadecimal digits"))
    }
}

/// Ranges are often written to end at a surrogate or past Unicode. No text holds those, so the
/// nearest character outside them bounds the same texts, near enough.
pub(super) fn nearest_character(code: u32) -> char {
    char::from_u32(code).unwrap_or(match code {
        0xd800..0xdc00 => '\u{d7ff}',
        0xdc00..0xe000 => '\u{e000}',
        _ => char::MAX,
    })
}
