//! Which names from a URI or a server are safe to use as paths, and what a GGUF file's name says.

use std::path::Path;

use penstock_model::layout::{part_name, part_names, split_of};

/// Whether `name` is safe both as one part of a URL and as a file name.
pub(crate) fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    is_inner_path(name) && name.chars().all(allowed)
}

/// Whether `path` stays inside the folder that it is joined to.
pub(crate) fn is_inner_path(path: &str) -> bool {
    !path.contains(|c: char| c.is_control() || c == '\\')
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

pub(crate) fn is_gguf(file: &str) -> bool {
    Path::new(file).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// Whether the file is a model whose name ends as in `-Q8_0.gguf`, or a part of one.
pub(crate) fn is_quantized_as(file: &str, quantization: &str) -> bool {
    let Some(stem) =
        split_of(file).map(|(stem, _)| stem).or_else(|| Some(file.rsplit_once('.')?.0))
    else {
        return false;
    };
    let stem = stem.to_lowercase();
    let rest = stem.strip_suffix(&quantization.to_lowercase());
    rest.is_some_and(|rest| !rest.ends_with(char::is_alphanumeric)) && !is_projector(file)
}

pub(crate) fn is_projector(file: &str) -> bool {
    file.to_lowercase().contains("mmproj")
}

/// Every part of the model that `file` belongs to, in order. A whole file is its only part.
pub(crate) fn parts(file: &str) -> Vec<String> {
    part_names(file).unwrap_or_else(|| vec![file.to_owned()])
}

pub(crate) fn is_later_part(file: &str) -> bool {
    split_of(file).is_some_and(|(stem, count)| file != part_name(stem, 1, count))
}

/// A source as it may be shown. A URL loses its password and its query, which may be a signature.
pub fn without_secrets(source: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = source.split_once("://") else {
        return source.to_owned();
    };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}
