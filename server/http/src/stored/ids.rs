//! The ids of a response and of its items. An item's id says where to find it.

pub fn of_response(key: &str) -> String {
    format!("resp_{key}")
}

/// `key` has only letters and digits.
pub fn of_item(prefix: &str, key: &str, index: usize) -> String {
    format!("{prefix}_{key}_{index}")
}

/// The id of an item's response, and the item's place in its output.
pub fn place_of(item: &str) -> Option<(String, usize)> {
    let (key, index) = item.split_once('_')?.1.split_once('_')?;
    Some((of_response(key), index.parse().ok()?))
}
