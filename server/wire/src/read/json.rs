//! JSON text that has been checked, and not yet read.

use std::borrow::Cow;
use std::fmt;

use penstock_budget::{Refusal, Tally};
use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::error::{ReadError, Reading, refuse};
use super::picture::{Escaped, PictureData, PictureSource, Pictures};
use super::sizes::{self, PICTURE_KEYS};

/// For the path of a picture's field, and the blocks of that and of its file.
const PATH_BYTES: usize = 512;
/// What the allocator adds to a block, at most.
pub(super) const BLOCK_BYTES: usize = 32;

/// One value of a body.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub(crate) text: &'a str,
    pub(crate) tally: &'a Tally,
    longest_text: usize,
    /// Absent where no picture is taken.
    pub(crate) pictures: Option<&'a Pictures<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// The entries of an object, with their values unread.
pub struct Fields<'a> {
    entries: Vec<(Cow<'a, str>, &'a str)>,
    pub(crate) tally: &'a Tally,
    longest_text: usize,
    pub(crate) pictures: Option<&'a Pictures<'a>>,
    /// What `entries` was charged.
    bytes: usize,
}

impl<'a> Json<'a> {
    /// JSON text with U+FFFD for each half of a surrogate pair, which no string can hold.
    pub fn mend(text: &'a str, tally: &Tally) -> Reading<Cow<'a, str>> {
        if !penstock_text::has_lone_surrogates(text) {
            return Ok(text.into());
        }
        tally.charge(text.len())?;
        Ok(penstock_text::replace_lone_surrogates(text))
    }

    /// The text of a body, [mended](Self::mend).
    pub fn decode(bytes: &'a [u8], tally: &Tally) -> Reading<Cow<'a, str>> {
        // Decoding copies only what is not UTF-8.
        tally.charge(if str::from_utf8(bytes).is_ok() { 0 } else { 4 * bytes.len() })?;
        match penstock_text::decode_cut(bytes) {
            Ok(Cow::Borrowed(text)) => Self::mend(text, tally),
            Ok(Cow::Owned(text)) => Ok(Json::mend(&text, tally)?.into_owned().into()),
            Err(_) => Err(ReadError::Syntax("it is not UTF-8".into())),
        }
    }

    /// Checks a whole body that has been [decoded](Self::decode). No string in it may have more than
    /// `longest_text` bytes. One that may be a picture's data is refused only if it is read as text.
    pub fn of_body(text: &'a str, longest_text: usize, tally: &'a Tally) -> Reading<Self> {
        sizes::check(text, longest_text, &PICTURE_KEYS)?;
        let value = serde_json::from_str::<&RawValue>(text);
        let text = value.map_err(|cause| ReadError::Syntax(cause.to_string()))?.get();
        Ok(Self { text, tally, longest_text, pictures: None })
    }

    /// The same value, with other text.
    pub(crate) fn with_text<'t>(self, text: &'t str) -> Json<'t>
    where
        'a: 't,
    {
        Json { text, ..self }
    }

    /// Call it before the value is taken for text.
    pub(crate) fn check_texts(self) -> Reading<()> {
        if self.text.len() <= self.longest_text {
            return Ok(());
        }
        sizes::check(self.text, self.longest_text, &[])
    }

    /// Reads it as the field or the item `name`, which then is in the path of each error and picture.
    pub(crate) fn named<T>(
        self,
        name: impl fmt::Display,
        read: impl FnOnce(Self) -> Reading<T>,
    ) -> Reading<T> {
        let outcome = match self.pictures {
            Some(pictures) => pictures.within(|| name.to_string(), || read(self)),
            None => read(self),
        };
        outcome.map_err(|error| error.within(&name.to_string()))
    }

    /// The fields of a body, which must be an object.
    pub fn body_fields(self) -> Reading<Fields<'a>> {
        match self.kind() {
            Kind::Object => self.fields(),
            _ => Err(ReadError::Body("The request body must be a JSON object".into())),
        }
    }

    pub(crate) fn kind(self) -> Kind {
        match self.text.as_bytes()[0] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Boolean,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub(crate) fn wrong_type<T>(self, expected: &str) -> Reading<T> {
        let found = match self.kind() {
            Kind::Null => "null",
            Kind::Boolean => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        };
        refuse("", format!("must be {expected}, but is {found}"))
    }

    pub(crate) fn escaped(self) -> Reading<Escaped<'a>> {
        match self.kind() {
            Kind::String => Ok(Escaped(&self.text[1..self.text.len() - 1])),
            _ => self.wrong_type("a string"),
        }
    }

    /// Adds a data URL, bare base64 or a URL to `pictures`, and gives its index there.
    pub(crate) fn picture(self, pictures: &Pictures) -> Reading<usize> {
        let text = self.escaped()?;
        self.tally.charge(PATH_BYTES)?;
        let decode = |digits: Escaped| {
            self.tally.charge(digits.decoded_bytes())?;
            match digits.decode() {
                Some(file) if file.is_empty() => refuse("", "the picture is empty"),
                Some(file) => Ok(PictureData::File(file)),
                None => refuse("", "the picture is not valid base64"),
            }
        };
        let data = match text.data_url() {
            Some((header, digits)) if header.ends_with("base64") => decode(digits)?,
            Some(_) => return refuse("", "the picture's data URL must be in base64"),
            None if text.has_scheme() => {
                let url = self.string()?;
                self.tally.charge(url.len())?;
                PictureData::Url(url.trim().into())
            }
            None => decode(text)?,
        };
        let list = &mut *pictures.list.borrow_mut();
        self.push(list, PictureSource { field: String::new(), data })?;
        Ok(list.len() - 1)
    }

    /// A copy is made, and charged, only if it has escapes.
    pub(crate) fn string(self) -> Reading<Cow<'a, str>> {
        let Escaped(text) = self.escaped()?;
        self.check_texts()?;
        if !text.contains('\\') {
            return Ok(text.into());
        }
        self.tally.charge(self.text.len() + BLOCK_BYTES)?;
        self.tally.make_room(3 * self.text.len())?;
        let text = serde_json::from_str::<String>(self.text);
        text.map(Cow::Owned).map_err(|cause| ReadError::Syntax(cause.to_string()))
    }

    /// Calls `each` with the items of an array, in order.
    pub(crate) fn items(self, mut each: impl FnMut(Self) -> Reading<()>) -> Reading<()> {
        if self.kind() != Kind::Array {
            return self.wrong_type("an array");
        }
        self.walk(&mut |_, text| each(Self { text, ..self }))
    }

    /// As [`Self::items`], each [named](Self::named) by its index.
    pub(crate) fn each(self, mut read: impl FnMut(Self) -> Reading<()>) -> Reading<()> {
        let mut count = 0;
        self.items(|item| {
            count += 1;
            item.named(format_args!("[{}]", count - 1), &mut read)
        })
    }

    pub(crate) fn fields(self) -> Reading<Fields<'a>> {
        if self.kind() != Kind::Object {
            return self.wrong_type("an object");
        }
        let Self { tally, longest_text, pictures, .. } = self;
        let mut fields = Fields { entries: Vec::new(), tally, longest_text, pictures, bytes: 0 };
        let before = self.tally.charged();
        self.walk(&mut |key, value| {
            let key = Self { text: key, ..self }.string()?;
            Ok(self.push(&mut fields.entries, (key, value))?)
        })?;
        fields.bytes = self.tally.charged() - before;
        Ok(fields)
    }

    /// Adds to a list, which is charged for before it grows.
    pub(crate) fn push<T>(self, list: &mut Vec<T>, item: T) -> Result<(), Refusal> {
        if list.len() == list.capacity() {
            let more = list.len().max(2);
            self.tally.charge(more * size_of::<T>() + BLOCK_BYTES)?;
            self.tally.make_room(list.len() * size_of::<T>())?;
            list.reserve_exact(more);
        }
        list.push(item);
        Ok(())
    }

    fn walk(self, each: &mut dyn FnMut(&'a str, &'a str) -> Reading<()>) -> Reading<()> {
        let mut outcome = Ok(());
        let walked =
            Deserializer::from_str(self.text).deserialize_any(Walk { each, outcome: &mut outcome });
        outcome.and(walked.map_err(|cause| ReadError::Syntax(cause.to_string())))
    }
}

impl<'a> Fields<'a> {
    /// The last entry of this name, even if it is null.
    pub(crate) fn entry(&self, name: &str) -> Option<Json<'a>> {
        let &(_, text) = self.entries.iter().rfind(|(key, _)| key == name)?;
        Some(self.json(text))
    }

    pub(crate) fn get(&self, name: &str) -> Option<Json<'a>> {
        self.entry(name).filter(|value| value.kind() != Kind::Null)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.entries.iter().map(|(key, text)| (&**key, self.json(text)))
    }

    /// JSON text that is to be read as if it were one of the values.
    pub(crate) fn json(&self, text: &'a str) -> Json<'a> {
        Json { text, tally: self.tally, longest_text: self.longest_text, pictures: self.pictures }
    }

    /// The same fields, whose pictures go to `pictures`.
    pub(crate) fn taking(&self, pictures: &'a Pictures) -> Reading<Self> {
        self.tally.charge(self.bytes)?;
        Ok(Self { entries: self.entries.clone(), pictures: Some(pictures), ..*self })
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        self.entries = Vec::new();
        self.tally.release(self.bytes);
    }
}

/// Hands out the text of each key and value. An array's keys are empty.
struct Walk<'w, 'a> {
    each: &'w mut dyn FnMut(&'a str, &'a str) -> Reading<()>,
    outcome: &'w mut Reading<()>,
}

impl<'a> Walk<'_, 'a> {
    fn visit<E: de::Error>(&mut self, key: &'a str, value: &'a RawValue) -> Result<(), E> {
        *self.outcome = (self.each)(key, value.get());
        self.outcome.as_ref().copied().map_err(|_| E::custom("refused"))
    }
}

impl<'a> Visitor<'a> for Walk<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.visit("", item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry::<&RawValue, _>()? {
            self.visit(key.get(), value)?;
        }
        Ok(())
    }
}
