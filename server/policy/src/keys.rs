//! Reading API keys and matching them. A ring keeps only digests, so no key can reach a log.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use http::{HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};
use subtle::{ConditionallySelectable, ConstantTimeEq};

/// With these, the gate's key names the policy and the tenant that it acts under.
pub const POLICY_HEADER: &str = "X-Penstock-Policy";
pub const TENANT_HEADER: &str = "X-Penstock-Tenant";

/// Equal in length, so that a comparison does not even show how long a key is.
type Digest = [u64; 4];

fn digest_of(key: &[u8]) -> Digest {
    let bytes = digest(&SHA256, key);
    let (words, _) = bytes.as_ref().as_chunks();
    std::array::from_fn(|index| u64::from_le_bytes(words[index]))
}

/// Tells a key from others, in every process and over restarts, without giving it away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId(u64, u64);

impl KeyId {
    pub fn of(key: &[u8]) -> Self {
        let [high, low, ..] = digest_of(&[b"penstock key id\n", key].concat());
        Self(high, low)
    }
}

/// It names a folder of saved slots, so it must stay as it is.
impl std::fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:016x}{:016x}", self.0, self.1)
    }
}

/// The key in a request's `Authorization` header or, failing that, its `X-Api-Key`.
pub fn presented_key(headers: &HeaderMap) -> &[u8] {
    let given = headers.get("authorization").filter(|value| !value.is_empty());
    let given = given.or(headers.get("x-api-key")).map(HeaderValue::as_bytes).unwrap_or_default();
    match given.split_at_checked("Bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"Bearer ") => key.trim_ascii_start(),
        _ => given,
    }
}

/// The keys in a file, for a client to present. A file that cannot be read has none.
pub fn keys_in(path: &Path) -> Vec<String> {
    read_lines(path, |_| {})
}

/// As [`keys_in`], for a key file's text.
pub fn keys_of(text: &str) -> Vec<String> {
    parse_lines(text, |_| {})
}

fn read_lines(path: &Path, mut complain: impl FnMut(&str)) -> Vec<String> {
    let read = penstock_text::read(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => "there is no such key file".into(),
        _ => error.to_string(),
    });
    let Ok(text) = read.inspect_err(|why| complain(why)) else {
        return Vec::new();
    };
    parse_lines(&text, complain)
}

fn parse_lines(text: &str, mut complain: impl FnMut(&str)) -> Vec<String> {
    // Files that were joined have a byte-order mark where each began.
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\r', '\n']).map(str::trim));
    let (mut keys, mut seen) = (Vec::new(), HashSet::new());
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        if !line.bytes().all(|byte| byte.is_ascii_graphic()) {
            let form = "a key is alone on its line, in ASCII with no spaces";
            complain(&format!("line {number} is skipped; {form}"));
        } else if seen.insert(line) {
            keys.push(line.to_owned());
        }
    }
    if keys.is_empty() {
        complain("the file holds no key");
    }
    keys
}

/// The entries of a folder of keys that hold one, in order.
pub fn key_files(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let filled = entries.filter(|entry| !keys_in(&entry.path()).is_empty());
    let mut names: Vec<_> =
        filled.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Which tenant each key admitted first, so that pasting it into another's file locks nobody out.
#[derive(Clone, Default)]
pub struct KeyOwners(Arc<Mutex<HashMap<Digest, String>>>);

impl std::fmt::Debug for KeyOwners {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("KeyOwners")
    }
}

/// The keys of several holders, who are known by their place in the list that it was made from.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeyRing {
    keys: Vec<(Digest, usize)>,
    /// Each set of tenants that have a key in common.
    sharing: Vec<Vec<String>>,
    problems: Vec<String>,
}

impl KeyRing {
    /// Each key is a holder of its own.
    pub fn of_keys<K: AsRef<[u8]>>(keys: impl IntoIterator<Item = K>) -> Self {
        let keys = keys.into_iter().map(|key| digest_of(key.as_ref())).zip(0..).collect();
        Self { keys, ..Self::default() }
    }

    /// One holder, whose keys are the lines of a file.
    pub fn read_file(path: &Path) -> Self {
        let mut ring = Self::default();
        ring.add_file(path, 0);
        ring
    }

    /// The keys of `tenants`, each from the file of that name in `folder`. A key that two of them
    /// have admits the one that had it first. If that is not known, it admits neither.
    pub fn read_folder<'a>(
        folder: &Path,
        tenants: impl IntoIterator<Item = &'a str>,
        owners: &KeyOwners,
    ) -> Self {
        let tenants: Vec<_> = tenants.into_iter().collect();
        // Kubernetes swaps this link to update a Secret. Resolving it once reads one version whole.
        let version = folder.join("..data").canonicalize().ok();
        let mut ring = Self::default();
        for (holder, name) in tenants.iter().enumerate() {
            let versioned = version.as_ref().map(|version| version.join(name));
            let path = versioned.filter(|path| path.exists()).unwrap_or_else(|| folder.join(name));
            ring.add_file(&path, holder);
        }
        let mut holders = HashMap::<_, Vec<_>>::new();
        for &(key, holder) in &ring.keys {
            holders.entry(key).or_default().push(tenants[holder]);
        }
        let mut owners = owners.0.lock().unwrap_or_else(PoisonError::into_inner);
        owners.retain(|key, owner| {
            holders.get(key).is_some_and(|names| names.contains(&owner.as_str()))
                || !tenants.contains(&owner.as_str())
        });
        for (key, names) in &holders {
            match names[..] {
                [only] => _ = owners.entry(*key).or_insert_with(|| only.into()),
                _ => ring.sharing.push(names.iter().map(|&name| name.into()).collect()),
            }
        }
        ring.sharing.sort();
        ring.sharing.dedup();
        ring.problems.extend(ring.sharing.iter().map(|names| {
            format!("the tenants {} have a key in common; give each its own", names.join(" and "))
        }));
        ring.keys.retain(|(key, holder)| {
            holders[key].len() == 1 || owners.get(key).is_some_and(|it| it == tenants[*holder])
        });
        ring
    }

    fn add_file(&mut self, path: &Path, holder: usize) {
        let keys = read_lines(path, |why| self.problems.push(format!("{}: {why}", path.display())));
        self.keys.extend(keys.iter().map(|key| (digest_of(key.as_bytes()), holder)));
    }

    /// Whose key this is. Every key is compared, so the time taken says nothing of any of them.
    pub fn holder_of(&self, key: &[u8]) -> Option<usize> {
        let given = digest_of(key);
        let found = self.keys.iter().fold(0, |found, (known, holder)| {
            u64::conditional_select(&found, &(*holder as u64 + 1), known[..].ct_eq(&given))
        });
        (found as usize).checked_sub(1)
    }

    /// How many keys admit `holder`.
    pub fn count(&self, holder: usize) -> usize {
        self.keys.iter().filter(|(_, of)| *of == holder).count()
    }

    pub fn sharing(&self) -> &[Vec<String>] {
        &self.sharing
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// What was missing or left out, in words that quote no key.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

impl std::fmt::Debug for KeyRing {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} keys", self.keys.len())
    }
}
