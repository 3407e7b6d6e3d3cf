//! References to container images.

/// The image by the digest that a node reports for it, after it ran as `pulled`, which an admission
/// hook may have moved to a mirror. An image that was loaded by hand has no digest to pull it by.
pub fn pinned(declared: &str, pulled: &str, image_id: &str) -> Option<String> {
    let (repository, digest) = image_id.split_once('@')?;
    (!declared.contains('@') && last_name(repository) == last_name(pulled))
        .then(|| format!("{declared}@{digest}"))
}

/// Whether `image` is `declared`, or that with a digest.
pub fn is_pin_of(image: &str, declared: &str) -> bool {
    image.strip_prefix(declared).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
}

/// A node spells the registry in its own way.
fn last_name(reference: &str) -> Option<&str> {
    reference.rsplit('/').next()?.split([':', '@']).next()
}
