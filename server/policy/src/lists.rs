//! Checks on a declared list.

/// The first key that two of `entries` share.
pub(crate) fn repeated<'a, T, K: PartialEq>(
    entries: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> Option<K> {
    let mut keys = entries.iter().map(&key).enumerate();
    let is_repeat =
        |(index, found): &(usize, K)| entries[..*index].iter().any(|e| key(e) == *found);
    keys.find(is_repeat).map(|(_, found)| found)
}
