//! Brings one file, resuming what an earlier attempt left, and checks it.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use crate::digest::{Checksum, FileDigest};
use crate::failure::{Failure, permanent};
use crate::progress::{Meter, Progress};
use crate::sink::Sink;
use crate::web::{Ask, Response, header};

/// How many attempts in a row may bring no new bytes.
const MAX_FRUITLESS_ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(300);
const MAX_SILENCE: Duration = Duration::from_mins(1);
/// `CloudFront`, which the hub and many registries redirect to, refuses to send over 50 GB at once.
const LONGEST_ANSWER: u64 = 16 << 30;
const BUFFER_BYTES: usize = 1 << 18;
const BUFFERS_IN_FLIGHT: usize = 8;

/// What a source says of a file before it sends it.
#[derive(Clone)]
pub(crate) struct RemoteFile {
    pub name: String,
    pub checksum: Option<Checksum>,
    pub size: Option<u64>,
    /// Text that changes whenever the file does. It stands in where there is no checksum.
    pub version: Option<String>,
}

impl RemoteFile {
    /// From the answer to a probe.
    pub fn probed(name: &str, answer: &Response) -> Self {
        let whole = header(answer, "content-range").and_then(|range| range.rsplit('/').next());
        let size = whole.or_else(|| header(answer, "content-length"));
        // An empty file has no first byte, and the length is then that of the complaint.
        let size =
            if answer.status() == 416 { Some(0) } else { size.and_then(|it| it.parse().ok()) };
        Self { name: name.into(), checksum: None, size, version: version(answer) }
    }

    /// The file as the source states it, if it states enough.
    pub fn stated(&self) -> Option<FileDigest> {
        let Some(Checksum::Sha256(sha256)) = self.checksum.clone() else { return None };
        Some(FileDigest { name: self.name.clone(), sha256, bytes: self.size? })
    }
}

pub(crate) struct Download<'a> {
    pub file: &'a RemoteFile,
    pub read: &'a dyn Fn(Ask) -> Result<Response, Failure>,
}

impl Download<'_> {
    pub fn run(&self, sink: &mut dyn Sink, progress: &Progress) -> Result<FileDigest, Failure> {
        let RemoteFile { name, checksum, size, .. } = self.file;
        let mut meter = Meter::new(progress, name, *size);
        let mut was_resumed = self.can_resume() && sink.held() > 0;
        loop {
            self.persist(sink, &mut meter)?;
            let (sha256, is_right) = sink.finish(checksum.as_ref())?;
            if is_right {
                return Ok(FileDigest { name: name.clone(), sha256, bytes: sink.held() });
            }
            sink.discard()?;
            // What a crash left may be the damaged part, so the source gets one clean try.
            if !std::mem::take(&mut was_resumed) {
                let expected = checksum.as_ref().map_or("", Checksum::hex);
                return Err(permanent(format!(
                    "{name} arrived with the wrong digest (sha256:{sha256}); expected {expected}"
                )));
            }
        }
    }

    /// With neither, nothing would show that two halves came from different files.
    fn can_resume(&self) -> bool {
        self.file.checksum.is_some() || self.file.version.is_some()
    }

    /// Tries again for as long as that brings more of the file.
    fn persist(&self, sink: &mut dyn Sink, meter: &mut Meter) -> Result<(), Failure> {
        let (mut furthest, mut fruitless) = (sink.held(), 0);
        loop {
            let result = self.attempt(if self.can_resume() { sink.held() } else { 0 }, sink, meter);
            fruitless = if sink.held() > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(sink.held());
            if !matches!(result, Err(Failure::Transient(_))) || fruitless == MAX_FRUITLESS_ATTEMPTS
            {
                return result;
            }
            std::thread::sleep(RETRY_PAUSE * fruitless);
        }
    }

    fn attempt(&self, start: u64, sink: &mut dyn Sink, meter: &mut Meter) -> Result<(), Failure> {
        let RemoteFile { name, checksum, size, version: expected } = self.file;
        if start > 0 && Some(start) == *size {
            return Ok(());
        }
        // A part ends early, like any answer that breaks off, and the next attempt goes on from there.
        let is_long = self.can_resume() && size.is_some_and(|size| size > start + LONGEST_ANSWER);
        let last = is_long.then_some(start + LONGEST_ANSWER - 1);
        let answer = (self.read)(Ask::Bytes { start, last })?;
        let range = header(&answer, "content-range").unwrap_or_default();
        let start = match answer.status().as_u16() {
            200 if range.is_empty() => 0,
            // Some S3 servers send a range as 200.
            200 | 206 if range.starts_with(&format!("bytes {start}-")) => start,
            200 | 206 | 416 if start > 0 => return self.attempt(0, sink, meter),
            _ => return Err(permanent(format!("{name} was answered with {}", answer.status()))),
        };
        if checksum.is_none() && expected.is_some() && version(&answer) != *expected {
            sink.discard()?;
            return Err(Failure::Transient(format!("{name} changed as it was fetched; try again")));
        }
        sink.begin(start)?;
        meter.start(start);
        let broke_off = |cause: &dyn std::fmt::Display| {
            Failure::Transient(format!("{name} broke off: {cause}; try again to resume it"))
        };
        let (chunks, mut end) = (read_aside(answer), start);
        loop {
            let chunk = chunks.recv_timeout(MAX_SILENCE).map_err(|_| broke_off(&"it stalled"))?;
            let chunk = chunk.map_err(|cause| broke_off(&cause))?;
            if chunk.is_empty() {
                break;
            }
            end += chunk.len() as u64;
            if size.is_some_and(|size| end > size) {
                sink.discard()?;
                return Err(permanent(format!("{name} is longer than its source stated")));
            }
            sink.append(&chunk)?;
            meter.advance(chunk.len() as u64);
        }
        if size.is_some_and(|size| end < size) { Err(broke_off(&"it ended early")) } else { Ok(()) }
    }
}

fn version(answer: &Response) -> Option<String> {
    let strong_tag = header(answer, "etag").filter(|tag| !tag.starts_with("W/"));
    strong_tag.or_else(|| header(answer, "last-modified")).map(Into::into)
}

/// The client can limit only a body's whole time, so silence is timed from another thread. An
/// empty chunk is the end.
fn read_aside(answer: Response) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = sync_channel(BUFFERS_IN_FLIGHT);
    let (mut body, mut buffer) = (answer.into_body().into_reader(), vec![0; BUFFER_BYTES]);
    std::thread::spawn(move || {
        loop {
            let chunk = body.read(&mut buffer).map(|count| buffer[..count].to_vec());
            let has_more = chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if sender.send(chunk).is_err() || !has_more {
                break;
            }
        }
    });
    chunks
}
