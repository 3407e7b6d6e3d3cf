//! A model's files with holes where their weights would be. It opens like the real one, so it can be
//! checked and measured with no download, and it takes almost no room.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use penstock_model::{has_whole_header, ranges_read_on_opening};

use crate::choice::Choice;
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent, unreadable, unwritable, write_to};
use crate::names::is_gguf;
use crate::web::{Ask, Response, header};

/// A GGUF header is read in pieces that grow, until it is whole or this long. The largest
/// vocabularies take a quarter of it.
const GGUF_HEADER: u64 = 64 << 20;
const FIRST_PIECE: u64 = 64 << 10;
/// Of a file that is no weights, and of a header of safetensors.
const MOST_BYTES: u64 = 100 << 20;
const LENGTH_BYTES: u64 = 8;

pub(crate) struct Headers<'a> {
    pub folder: &'a Path,
    pub describe: &'a dyn Fn(&str) -> Result<RemoteFile, Failure>,
    pub read: &'a dyn Fn(&str, Ask) -> Result<Response, Failure>,
}

impl Headers<'_> {
    /// Gives the path to open.
    pub fn write(&self, choice: &Choice) -> Result<PathBuf, Failure> {
        for name in choice.files(|index| self.write_file(index))? {
            self.write_file(&name)?;
        }
        let path = choice.within(self.folder.into());
        // Opening it says what is wrong with a file that cannot be listed.
        for (file, range) in ranges_read_on_opening(&path).unwrap_or_default() {
            let name = file.strip_prefix(self.folder).map_err(permanent)?.to_string_lossy();
            self.copy(&name, range.start as u64..range.end as u64)?;
        }
        Ok(path)
    }

    fn write_file(&self, name: &str) -> Result<PathBuf, Failure> {
        let (path, size) = (self.folder.join(name), (self.describe)(name)?.size);
        write_to(&path, || File::create(&path).map(drop))?;
        let Some(size) = size else {
            // Its length is known only once all of it has come.
            return self.copy(name, 0..u64::MAX).map(|()| path);
        };
        if is_gguf(name) {
            let (mut end, most) = (0, size.min(GGUF_HEADER));
            while end < most && !has_whole_header(&path) {
                let start = end;
                end = (2 * start).max(FIRST_PIECE).min(most);
                self.copy(name, start..end)?;
            }
        } else if Path::new(name).extension() == Some("safetensors".as_ref()) {
            self.copy(name, 0..LENGTH_BYTES.min(size))?;
            let mut length = [0; LENGTH_BYTES as usize];
            let read = File::open(&path).and_then(|mut file| file.read(&mut length));
            read.map_err(|cause| unreadable(&path, &cause))?;
            let end = LENGTH_BYTES + u64::from_le_bytes(length).min(MOST_BYTES);
            self.copy(name, LENGTH_BYTES..end.min(size))?;
        } else {
            self.copy(name, 0..size.min(MOST_BYTES))?;
        }
        write_to(&path, || File::options().write(true).open(&path)?.set_len(size))?;
        Ok(path)
    }

    fn copy(&self, name: &str, Range { start, end }: Range<u64>) -> Result<(), Failure> {
        if start >= end {
            return Ok(());
        }
        let is_whole = end == u64::MAX;
        let answer = (self.read)(name, Ask::Bytes { start, last: (!is_whole).then(|| end - 1) })?;
        // A server may ignore the range, and send all.
        let skipped = if header(&answer, "content-range").is_some() { 0 } else { start };
        let broke_off = |cause| Failure::Transient(format!("{name} broke off: {cause}"));
        let mut body = answer.into_body().into_reader();
        io::copy(&mut (&mut body).take(skipped), &mut io::sink()).map_err(broke_off)?;
        let mut bytes = Vec::new();
        let wanted = if is_whole { GGUF_HEADER } else { end - start };
        let mut length =
            start + (&mut body).take(wanted).read_to_end(&mut bytes).map_err(broke_off)? as u64;
        if is_whole {
            length += io::copy(&mut body, &mut io::sink()).map_err(broke_off)?;
        } else if length < end {
            return Err(broke_off(io::ErrorKind::UnexpectedEof.into()));
        }
        let path = self.folder.join(name);
        let written = File::options().write(true).open(&path).and_then(|mut file| {
            file.set_len(file.metadata()?.len().max(length))?;
            file.seek(SeekFrom::Start(start))?;
            file.write_all(&bytes)
        });
        written.map_err(|cause| unwritable(&path, &cause))
    }
}
