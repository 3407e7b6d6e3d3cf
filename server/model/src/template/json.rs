//! `tojson` as transformers defines it: Python's `json.dumps`, with nothing escaped for HTML. The
//! spaces matter, because models were trained on them.

use std::fmt::{self, Write};

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

const MAX_INDENT: usize = 64;

struct Writer<'a> {
    out: &'a mut dyn Write,
    indent: Option<usize>,
    between_items: &'a str,
    after_key: &'a str,
    ascii_only: bool,
    sorts_keys: bool,
}

#[expect(clippy::needless_pass_by_value, reason = "minijinja passes keyword arguments by value")]
pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let mut text = String::new();
    write(value, &options, &mut text).map(|()| text)
}

pub(super) fn write(value: &Value, options: &Kwargs, out: &mut dyn Write) -> Result<(), Error> {
    let invalid =
        |problem: &str| Error::new(ErrorKind::InvalidOperation, format!("tojson: {problem}"));
    let is_on = |name| options.get::<Option<bool>>(name).map(|on| on == Some(true));
    let indent: Option<usize> = options.get("indent")?;
    if indent > Some(MAX_INDENT) {
        return Err(invalid("indent is too large"));
    }
    let separators = match options.get::<Option<Value>>("separators")? {
        Some(pair) if pair.len() == Some(2) => {
            [pair.get_item_by_index(0)?, pair.get_item_by_index(1)?]
        }
        Some(_) => [Value::UNDEFINED; 2],
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(Value::from),
    };
    let [Some(between_items), Some(after_key)] = separators.each_ref().map(Value::as_str) else {
        return Err(invalid("separators must be a pair"));
    };
    let (ascii_only, sorts_keys) = (is_on("ensure_ascii")?, is_on("sort_keys")?);
    options.assert_all_used()?;
    let mut writer = Writer { out, indent, between_items, after_key, ascii_only, sorts_keys };
    writer.value(value, 0).map_err(|_| invalid("a key must be a string, a number or a boolean"))
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> fmt::Result {
        let items = || value.try_iter().into_iter().flatten();
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                self.items("[]", items().map(|it| (None, it)), depth)
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = items().collect();
                if self.sorts_keys {
                    keys.sort();
                }
                let entry = |key| {
                    let item = value.get_item(&key).unwrap_or_default();
                    (Some(key), item)
                };
                self.items("{}", keys.into_iter().map(entry), depth)
            }
            ValueKind::String | ValueKind::Plain => match value.as_str() {
                Some(text) => self.string(text),
                None => self.string(&value.to_string()),
            },
            _ => self.out.write_str(&scalar(value)),
        }
    }

    fn items(
        &mut self,
        brackets: &str,
        items: impl Iterator<Item = (Option<Value>, Value)>,
        depth: usize,
    ) -> fmt::Result {
        self.out.write_str(&brackets[..1])?;
        let mut is_empty = true;
        for (key, item) in items {
            if !std::mem::take(&mut is_empty) {
                self.out.write_str(self.between_items)?;
            }
            self.start_line(depth + 1)?;
            if let Some(key) = key {
                match key.as_str() {
                    Some(text) => self.string(text)?,
                    None if key.as_object().is_none() => self.string(&scalar(&key))?,
                    None => return Err(fmt::Error),
                }
                self.out.write_str(self.after_key)?;
            }
            self.value(&item, depth + 1)?;
        }
        if !is_empty {
            self.start_line(depth)?;
        }
        self.out.write_str(&brackets[1..])
    }

    fn string(&mut self, mut text: &str) -> fmt::Result {
        const SHORT: [(char, char); 7] = [
            ('"', '"'),
            ('\\', '\\'),
            ('\n', 'n'),
            ('\r', 'r'),
            ('\t', 't'),
            ('\x08', 'b'),
            ('\x0c', 'f'),
        ];
        let ascii_only = self.ascii_only;
        let is_escaped =
            |it: char| matches!(it, ..' ' | '"' | '\\') || ascii_only && !it.is_ascii();
        self.out.write_char('"')?;
        while let Some((at, letter)) = text.char_indices().find(|&(_, it)| is_escaped(it)) {
            self.out.write_str(&text[..at])?;
            match SHORT.iter().find(|(plain, _)| *plain == letter) {
                Some((_, short)) => write!(self.out, "\\{short}")?,
                None => (letter.encode_utf16(&mut [0; 2]).iter())
                    .try_for_each(|unit| write!(self.out, "\\u{unit:04x}"))?,
            }
            text = &text[at + letter.len_utf8()..];
        }
        write!(self.out, "{text}\"")
    }

    fn start_line(&mut self, depth: usize) -> fmt::Result {
        let Some(indent) = self.indent else { return Ok(()) };
        self.out.write_char('\n')?;
        self.out.write_str(&" ".repeat(indent * depth))
    }
}

fn scalar(value: &Value) -> String {
    let float =
        f64::try_from(value.clone()).ok().filter(|_| value.is_number() && !value.is_integer());
    let Some(number) = float.filter(|number| number.is_finite()) else {
        return serde_json::to_string(value).unwrap_or_else(|_| "null".into());
    };
    // Rust switches to an exponent where Python does, but gives it no sign or padding.
    let text = format!("{number:?}");
    let parts = text.split_once('e').and_then(|(m, e)| Some((m, e.parse::<i32>().ok()?)));
    parts.map(|(mantissa, exponent)| format!("{mantissa}e{exponent:+03}")).unwrap_or(text)
}
