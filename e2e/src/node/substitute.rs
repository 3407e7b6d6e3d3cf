//! What happens to the text of a container's arguments and variables before it starts.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

/// Expands `$(NAME)` as Kubernetes does: `$$` is one `$`, and an unknown name stays as it is.
pub fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some((name, tail)) = after.strip_prefix('(').and_then(|open| open.split_once(')')) {
            expanded
                .push_str(&variables.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
            rest = tail;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

/// Turns each wildcard address, alone or with a port, into the pod's own. Pods have no network
/// namespace here, so a wildcard would listen on every interface of the machine.
pub fn confine(text: &str, pod: Ipv4Addr) -> String {
    let is_wildcard = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_unspecified())
    };
    let ends_word = |c: char| !(c.is_alphanumeric() || ".:[]_-".contains(c));
    let confine_piece = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let host = match word.rsplit_once(':') {
            Some((host, _port)) if is_wildcard(host) && !host.ends_with(':') => host,
            _ => word,
        };
        let rest = &piece[host.len()..];
        if is_wildcard(host) { format!("{pod}{rest}") } else { piece.to_owned() }
    };
    text.split_inclusive(ends_word).map(confine_piece).collect()
}

/// Paths inside a container, and the files and folders that stand for them.
pub struct Mounts(pub Vec<(PathBuf, PathBuf)>);

impl Mounts {
    /// Rewrites a value that is a mounted path, or `--flag=` and a mounted path, or a JSON list of
    /// such values.
    pub fn map(&self, value: &str) -> String {
        if let Ok(words) = serde_json::from_str::<Vec<String>>(value) {
            return words
                .iter()
                .map(|word| self.map(word))
                .collect::<serde_json::Value>()
                .to_string();
        }
        let path_start =
            if value.starts_with('-') { value.find('=').map_or(0, |at| at + 1) } else { 0 };
        let (flag, path) = value.split_at(path_start);
        let within = self.0.iter().filter_map(|(mount, folder)| {
            Some((folder, Path::new(path).strip_prefix(mount).ok()?))
        });
        match within.min_by_key(|(_, rest)| rest.components().count()) {
            Some((folder, rest)) => {
                let mapped: PathBuf = folder.components().chain(rest.components()).collect();
                format!("{flag}{}", mapped.display())
            }
            None => value.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_once_and_doubled_dollars_escape_them() {
        let variables = BTreeMap::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("x$(A)y$(A)", "x1y1"),
            ("$(B)", "$(A)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$$$$", "$$"),
            ("$(UNKNOWN) $A $", "$(UNKNOWN) $A $"),
            ("$(A", "$(A"),
        ] {
            assert_eq!(expand(text, &variables), expected, "{text}");
        }
    }

    #[test]
    fn a_wildcard_becomes_the_pods_address_and_other_addresses_stay() {
        let confined = |text| confine(text, Ipv4Addr::new(127, 9, 2, 1));
        for (text, expected) in [
            ("0.0.0.0", "127.9.2.1"),
            ("::", "127.9.2.1"),
            ("::0", "127.9.2.1"),
            ("--host=::", "--host=127.9.2.1"),
            ("--bind=[::]:80", "--bind=127.9.2.1:80"),
            ("http://0.0.0.0:80/a", "http://127.9.2.1:80/a"),
            ("é --host '0.0.0.0'; b [::]", "é --host '127.9.2.1'; b 127.9.2.1"),
        ] {
            assert_eq!(confined(text), expected);
        }
        for text in ["10.0.0.0", "0.0.0.0.1", "::1", "[::1]:80", "a::b", "std::io", "0", ""] {
            assert_eq!(confined(text), text);
        }
    }

    #[test]
    fn a_path_goes_to_its_deepest_mount_and_other_text_is_left_alone() {
        let mounts =
            Mounts(vec![("/m".into(), "/outer".into()), ("/m/in".into(), "/inner".into())]);
        for (value, expected) in [
            ("/m", "/outer"),
            ("/m/a.gguf", "/outer/a.gguf"),
            ("/m/in/a", "/inner/a"),
            ("--policy=/m/p", "--policy=/outer/p"),
            ("/models", "/models"),
            ("hf://m/in", "hf://m/in"),
        ] {
            assert_eq!(mounts.map(value), expected);
        }
    }
}
