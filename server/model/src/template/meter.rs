//! Counts the memory that one rendering holds.
//!
//! Every list and map that a template can reach is a [`Counted`], which gives its bytes back when it
//! is dropped. The meter shares each long string, and so sees when nothing else holds it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use minijinja::value::{DynObject, ObjectRepr, Serde, Tuple};
use minijinja::{Error, ErrorKind, Value};

use super::counted::{Charge, Counted, Size};

/// A request's JSON is less deep. Printing, comparing and dropping a value all recurse.
const MAX_DEPTH: usize = 140;
const MAX_ATTRIBUTES: usize = 256;
/// The engine keeps a string of this length inside its value.
const INLINE_BYTES: usize = 22;
// What the engine's containers allocate, with their room to grow.
const CONTAINER_BYTES: usize = 256;
const ITEM_BYTES: usize = 48;
const ENTRY_BYTES: usize = 200;
pub(super) const VARIABLE_BYTES: usize = 80;
pub(super) const SCOPE_BYTES: usize = 512;
/// A text that is being written has room to double, and is copied once when it is done.
pub(super) const TEXT_GROWTH: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("it needs more than {} MiB of memory", .0 >> 20)]
pub(super) struct OutOfMemory(usize);

#[derive(Debug, Default)]
pub(super) struct Meter {
    limit: usize,
    containers: Arc<AtomicUsize>,
    /// By address.
    strings: HashMap<usize, Arc<str>>,
    string_bytes: usize,
    sweep_at: usize,
    /// What ends with the macro that is running: its output and its namespaces.
    scoped: usize,
    /// `scoped` as each call in progress found it.
    calls: Vec<usize>,
    /// The most that the operand stack has held, at each depth of calls.
    stacks: Vec<usize>,
    permanent: usize,
    /// Items visited since fuel was last paid for them.
    pub work: usize,
}

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Fails unless `bytes` more would fit.
    pub fn ensure(&mut self, bytes: usize) -> Result<(), Error> {
        if self.string_bytes > self.sweep_at || !self.fits(bytes) {
            self.work += self.strings.capacity();
            self.strings.retain(|_, text| Arc::strong_count(text) > 1);
            self.string_bytes = self.strings.values().map(|text| text.len()).sum();
            self.sweep_at = 2 * self.string_bytes + (1 << 20);
        }
        if self.fits(bytes) { Ok(()) } else { Err(self.exhausted()) }
    }

    fn fits(&self, bytes: usize) -> bool {
        let strings = self.string_bytes + self.strings.capacity() * VARIABLE_BYTES;
        let held = self.containers.load(Relaxed) + strings + self.scoped + self.permanent;
        held.saturating_add(bytes) <= self.limit
    }

    fn exhausted(&self) -> Error {
        Error::from(ErrorKind::InvalidOperation).with_source(OutOfMemory(self.limit))
    }

    pub fn hold(&mut self, bytes: usize) -> Result<(), Error> {
        self.ensure(bytes).map(|()| self.permanent += bytes)
    }

    pub fn hold_in_call(&mut self, bytes: usize) -> Result<(), Error> {
        self.ensure(bytes).map(|()| self.scoped += bytes)
    }

    pub fn release_in_call(&mut self, bytes: usize) {
        self.scoped = self.scoped.saturating_sub(bytes);
    }

    /// The stack never shrinks, so only a new record counts.
    pub fn hold_on_stack(&mut self, items: usize) -> Result<(), Error> {
        let (depth, bytes) = (self.calls.len(), items.saturating_mul(2 * ITEM_BYTES));
        self.stacks.resize(self.stacks.len().max(depth + 1), 0);
        self.hold(bytes.saturating_sub(self.stacks[depth]))?;
        self.stacks[depth] = self.stacks[depth].max(bytes);
        Ok(())
    }

    pub fn enter_call(&mut self) {
        self.calls.push(self.scoped);
    }

    pub fn leave_call(&mut self) {
        self.scoped = self.calls.pop().unwrap_or(self.scoped);
    }

    /// A macro's closure keeps what it can see to the end of the rendering.
    pub fn outlive_calls(&mut self) {
        self.calls.fill(self.scoped);
    }

    /// The one copy that is made of the conversation.
    pub fn copy(&mut self, json: &serde_json::Value) -> Result<Value, Error> {
        match json {
            serde_json::Value::Array(items) => self.copy_all(items),
            serde_json::Value::Object(members) => self
                .map(members, |meter, (key, item)| Ok((meter.copy_text(key)?, meter.copy(item)?))),
            serde_json::Value::String(text) => self.copy_text(text),
            scalar => Ok(Serde(scalar).into()),
        }
    }

    pub fn copy_all(&mut self, items: &[serde_json::Value]) -> Result<Value, Error> {
        self.list(None, items, Self::copy)
    }

    /// As [`Self::copy_all`], of what `change` makes of each item.
    pub fn copy_changed(
        &mut self,
        items: &[serde_json::Value],
        change: fn(&serde_json::Value) -> serde_json::Value,
    ) -> Result<Value, Error> {
        self.list(None, items, |meter, item| meter.copy(&change(item)))
    }

    fn copy_text(&mut self, text: &str) -> Result<Value, Error> {
        self.ensure(text.len())?;
        self.count_data(text.into())
    }

    /// Counts what an instruction has made, and gives the value to use in its place.
    pub fn count(&mut self, value: Value) -> Result<Value, Error> {
        let Some(object) = value.as_object().filter(|object| is_mutable(object)) else {
            return self.count_data(value);
        };
        let attributes = object.enumerator_len().unwrap_or(0);
        if attributes > MAX_ATTRIBUTES {
            return Err(invalid(format!("a namespace has at most {MAX_ATTRIBUTES} attributes")));
        }
        object.try_iter_pairs().into_iter().flatten().try_for_each(|(_, it)| require_data(&it))?;
        self.hold_in_call(SCOPE_BYTES + attributes * VARIABLE_BYTES).map(|()| value)
    }

    fn count_data(&mut self, value: Value) -> Result<Value, Error> {
        require_data(&value)?;
        let long = value.as_str().filter(|text| text.len() > INLINE_BYTES);
        if let Some(text) = long.and_then(|_| value.to_str()) {
            let length = text.len();
            if self.strings.insert(text.as_ptr().addr(), text).is_none() {
                self.string_bytes += length;
                self.ensure(0)?;
            }
        }
        let is_new = |object: &&DynObject| object.downcast_ref::<Counted>().is_none();
        match value.as_object().filter(is_new).map(|object| (object, object.repr())) {
            Some((object, ObjectRepr::Map)) => self
                .map(object.try_iter_pairs().into_iter().flatten(), |meter, (key, item)| {
                    Ok((meter.count_data(key)?, meter.count_data(item)?))
                }),
            // A lazy sequence is written out, so that it cannot grow or nest unseen.
            Some((_, ObjectRepr::Seq | ObjectRepr::Iterable)) => {
                let items = value.try_iter()?.checked();
                // A call that spreads a list gathers its other arguments in one, the named among them.
                self.list(Some(&value), items, |meter, item| match item? {
                    named if named.is_kwargs() => Ok(named),
                    item => meter.count_data(item),
                })
            }
            _ => Ok(value),
        }
    }

    fn list<T>(
        &mut self,
        original: Option<&Value>,
        sources: impl IntoIterator<Item = T>,
        make: impl Fn(&mut Self, T) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        let (items, size, charge) = self.gather(sources, ITEM_BYTES, make, Size::of)?;
        let is_tuple = original.is_some_and(Value::is_tuple);
        let inner = if is_tuple { Tuple::from(items).into() } else { Value::from(items) };
        Ok(Counted::wrap(&inner, original, size, charge))
    }

    fn map<T>(
        &mut self,
        sources: impl IntoIterator<Item = T>,
        make: impl Fn(&mut Self, T) -> Result<(Value, Value), Error>,
    ) -> Result<Value, Error> {
        let size = |(key, item): &(Value, Value)| Size::of(key).beside(Size::of(item));
        let (pairs, size, charge) = self.gather(sources, ENTRY_BYTES, make, size)?;
        Ok(Counted::wrap(&Value::from_pairs(pairs), None, size, charge))
    }

    fn gather<T, U>(
        &mut self,
        sources: impl IntoIterator<Item = T>,
        bytes_each: usize,
        make: impl Fn(&mut Self, T) -> Result<U, Error>,
        size_of: impl Fn(&U) -> Size,
    ) -> Result<(Vec<U>, Size, Charge), Error> {
        let (mut items, mut size) = (Vec::new(), Size::default());
        let mut charge = Charge::new(self.containers.clone(), CONTAINER_BYTES);
        for source in sources {
            charge.add(bytes_each);
            self.ensure(0)?;
            let item = make(self, source)?;
            size = size.beside(size_of(&item));
            items.push(item);
        }
        self.work += items.len();
        items.shrink_to_fit();
        match size.enclosed() {
            size if size.depth > MAX_DEPTH => {
                Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")))
            }
            // Sharing makes a value cheap to hold, but not to print or to compare.
            size if size.unshared_bytes > self.limit => Err(self.exhausted()),
            size => Ok((items, size, charge)),
        }
    }
}

/// What can change may not be put inside anything: it could grow there, or come to hold itself.
pub(super) fn require_data(value: &Value) -> Result<(), Error> {
    if value.as_object().is_some_and(is_mutable) {
        return Err(invalid(
            "a namespace, a loop or a macro cannot be kept in another value".into(),
        ));
    }
    Ok(())
}

/// The engine does not name the types of these, which are all the maps but its plain one.
fn is_mutable(object: &DynObject) -> bool {
    static PLAIN: LazyLock<Option<&str>> =
        LazyLock::new(|| Value::from_pairs([(0, 0)]).as_object().map(DynObject::type_name));
    object.downcast_ref::<Counted>().is_none()
        && object.repr() == ObjectRepr::Map
        && Some(object.type_name()) != *PLAIN
}

fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem)
}
