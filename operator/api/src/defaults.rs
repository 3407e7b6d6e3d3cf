//! A field at its default is left out when a spec is written, so that stored hashes stay as they are.

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
