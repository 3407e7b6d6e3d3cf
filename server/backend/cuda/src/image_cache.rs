//! Compiled kernels on disk. A failure here costs a compilation, and nothing else.
//!
//! A file is named after its key. It holds the SHA-256 of the key and the image, then the image.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use ring::digest::{Context, Digest, SHA256, SHA256_OUTPUT_LEN};

const VARIABLE: &str = "PENSTOCK_KERNEL_CACHE";
const MOST_BYTES: u64 = 128 << 20;
/// What a smaller file counts as, which bounds their number.
const LEAST_FILE_BYTES: u64 = 32 << 10;
/// Of every file that is written here, unfinished ones too. No other is ever removed.
const SUFFIX: &str = ".penstock-kernel";

/// A digest of all that decides an image.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let digest = digest_of(parts.into_iter().map(str::as_bytes));
        Self(digest.as_ref().iter().fold(String::new(), |hex, byte| format!("{hex}{byte:02x}")))
    }

    fn seal(&self, image: &[u8]) -> Digest {
        digest_of([self.0.as_bytes(), image])
    }
}

fn digest_of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    context.finish()
}

pub struct ImageCache {
    folder: PathBuf,
}

impl ImageCache {
    /// The folder that the variable names, or else the first of the usual ones that can be made.
    pub fn find() -> Option<Self> {
        let path = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let usual = || {
            let user = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
            // A pod's root is read-only, and its one writable volume is at HF_HOME.
            let roots = [user, path("HF_HOME")].into_iter().flatten();
            roots.map(|it| it.join("penstock/kernels")).find(|it| fs::create_dir_all(it).is_ok())
        };
        let folder = path(VARIABLE).or_else(usual);
        if folder.is_none() {
            warn_once("there is no cache folder that can be written");
        }
        folder.map(|folder| Self { folder })
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{}{SUFFIX}", key.0))
    }

    pub fn read(&self, key: &Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= MOST_BYTES)?;
        let bytes = fs::read(&path).ok()?;
        let (seal, image) = bytes.split_at_checked(SHA256_OUTPUT_LEN)?;
        (key.seal(image).as_ref() == seal).then_some(())?;
        // It marks the file as used, where that is allowed.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(image.to_vec())
    }

    pub fn write(&self, key: &Key, image: &[u8]) {
        if let Err(error) = self.replace(key, image).and_then(|()| self.trim()) {
            warn_once(&format!("{}: {error}", self.folder.display()));
        }
    }

    fn replace(&self, key: &Key, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(key.seal(image).as_ref())?;
        file.write_all(image)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    /// Removes the least recently used files that are over the bound.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.ends_with(SUFFIX).then_some(())?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut total = 0_u64;
        for (_, bytes, path) in files.into_iter().rev() {
            total = total.saturating_add(bytes.max(LEAST_FILE_BYTES));
            if total > MOST_BYTES {
                // Another process may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn warn_once(cause: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "compiled CUDA kernels are not kept ({cause}); set {VARIABLE} to a writable folder"
        );
    });
}
