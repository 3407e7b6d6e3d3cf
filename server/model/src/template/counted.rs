//! A list or a map that knows its size, and is charged for as long as it lives.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use minijinja::Value;
use minijinja::value::{DynObject, Enumerator, Object, ObjectExt, ObjectRepr};

/// What `groupby` calls the two items of a group.
const GROUP: [&str; 2] = ["grouper", "list"];

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// As if no part were shared with another.
    pub unshared_bytes: usize,
    pub depth: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        let unshared_bytes = size_of::<Value>() + value.as_str().map_or(0, str::len);
        let counted = value.downcast_object_ref::<Counted>();
        counted.map_or(Self { unshared_bytes, depth: 0 }, |counted| counted.size)
    }

    pub fn beside(self, other: Self) -> Self {
        let unshared_bytes = self.unshared_bytes.saturating_add(other.unshared_bytes);
        Self { unshared_bytes, depth: self.depth.max(other.depth) }
    }

    pub fn enclosed(self) -> Self {
        let unshared_bytes = self.unshared_bytes.saturating_add(size_of::<Value>());
        Self { unshared_bytes, depth: self.depth + 1 }
    }
}

/// A part of a total, which it leaves when it is dropped.
pub(super) struct Charge {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Charge {
    pub fn new(total: Arc<AtomicUsize>, bytes: usize) -> Self {
        total.fetch_add(bytes, Relaxed);
        Self { total, bytes }
    }

    pub fn add(&mut self, bytes: usize) {
        self.total.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

pub(super) struct Counted {
    inner: DynObject,
    is_group: bool,
    size: Size,
    _charge: Charge,
}

impl Counted {
    /// `inner` is a list, a tuple or a map, with the items of `original`.
    pub fn wrap(inner: &Value, original: Option<&Value>, size: Size, charge: Charge) -> Value {
        let original = original.and_then(Value::as_object);
        let is_pair = original.filter(|it| it.repr() == ObjectRepr::Seq && inner.len() == Some(2));
        let is_group = is_pair.is_some_and(|pair| pair.get_value_by_str(GROUP[1]).is_some());
        let inner = inner.as_object().expect("it is a container").clone();
        Value::from_object(Self { inner, is_group, size, _charge: charge })
    }
}

impl Object for Counted {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.inner.repr()
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match GROUP.iter().position(|name| self.is_group && key.as_str() == Some(name)) {
            Some(index) => self.inner.get_value(&index.into()),
            None => self.inner.get_value(key),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        if self.is_group { self.get_value(&key.into()) } else { self.inner.get_value_by_str(key) }
    }

    /// A loop must hold the charge, and not only the items.
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        if self.repr() == ObjectRepr::Seq {
            return Enumerator::Seq(self.enumerator_len().unwrap_or(0));
        }
        self.mapped_key_value_enumerator(|this| {
            this.inner.try_iter_pairs().unwrap_or_else(|| Box::new(std::iter::empty()))
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.inner.enumerator_len()
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.render(f)
    }
}

impl fmt::Debug for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.render(f)
    }
}
