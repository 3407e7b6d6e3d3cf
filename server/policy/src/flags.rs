//! Sampler flags, and their escapes.

use crate::Mode;

/// What follows a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlagInput {
    /// Nothing.
    Switch,
    /// One word, even if it starts with a dash.
    Value,
    /// A path. The caller reads the file, and passes its text as the value.
    File,
}

/// One way to set a parameter on the command line.
#[derive(Debug)]
pub struct Flag {
    /// Its spellings with their dashes, the usual one first.
    pub names: &'static [&'static str],
    pub input: FlagInput,
    /// A variable that stands for the flag. Pass its value before the arguments.
    pub env: Option<&'static str>,
    /// What to say after the parameter's help. It may be empty.
    pub note: &'static str,
    pub(crate) emptied_by: Option<&'static str>,
    pub(crate) lettered: bool,
}

impl Flag {
    pub(crate) const fn value(names: &'static [&'static str]) -> Self {
        let input = FlagInput::Value;
        Self { names, input, env: None, note: "", emptied_by: None, lettered: false }
    }

    pub(crate) const fn switch(names: &'static [&'static str]) -> Self {
        Self { input: FlagInput::Switch, ..Self::value(names) }
    }

    pub(crate) const fn file(names: &'static [&'static str]) -> Self {
        Self { input: FlagInput::File, ..Self::value(names).noted("Read from a file.") }
    }

    pub(crate) const fn or_env(self, variable: &'static str) -> Self {
        Self { env: Some(variable), ..self }
    }

    pub(crate) const fn noted(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub(crate) const fn emptied_by(self, word: &'static str) -> Self {
        Self { emptied_by: Some(word), ..self }
    }

    pub(crate) const fn lettered(self) -> Self {
        Self { lettered: true, ..self }
    }

    pub(crate) fn is_spelled(&self, word: &str) -> bool {
        self.names.contains(&word)
            || word.starts_with("--") && self.names.contains(&word.replace('_', "-").as_str())
    }
}

/// One occurrence of a flag.
#[derive(Clone, Copy)]
pub(crate) struct FlagValue<'a> {
    pub flag: &'a Flag,
    pub raw: &'a str,
    pub mode: Mode,
    pub escapes: bool,
}

/// Expands `\n`, `\r`, `\t`, `\'`, `\"`, `\\` and `\xHH`, and leaves any other backslash as it is.
/// Gives `None` if the bytes that result are not UTF-8.
pub fn unescape(text: &str) -> Option<String> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, ..] = rest {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\'' | b'"' | b'\\'), ..] => (*quoted, 2),
            [b'\\', b'x', high, low, ..] => match hex(high).zip(hex(low)) {
                Some((high, low)) => ((high * 16 + low) as u8, 4),
                None => (*first, 1),
            },
            _ => (*first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(bytes).ok()
}
