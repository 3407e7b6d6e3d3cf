//! What decoding a WebP file will take. Its decoder has no limit of its own, and allocates for a
//! chunk, a frame or a count of tables before it checks them.

mod lossless;

use crate::pixels::Size;

/// Before a chunk's payload: its name and its length.
const HEAD: usize = 8;
/// Before the chunks of an animation's frame.
const FRAME_HEAD: usize = 16;
/// The most that one group of Huffman tables takes.
const GROUP_BYTES: usize = 32 << 10;
/// What a part of a lossy frame may claim before it is read.
const PARTITION_BYTES: usize = 16 << 20;
/// Where a file says that it is an animation, and the bit.
const ANIMATED: (usize, u8) = (20, 2);

pub type Checked<T> = Result<T, &'static str>;

/// The file without what follows its end. Fails if a chunk claims more bytes than there are.
pub fn trimmed(file: &[u8]) -> Checked<&[u8]> {
    let file = length(file).and_then(|length| file.get(..HEAD + length)).unwrap_or(file);
    chunks(body(file)).try_for_each(|chunk| chunk.map(drop)).map(|()| file)
}

/// The most memory that the decoder takes beside its output.
pub fn work_bytes(file: &[u8], canvas: Size) -> Checked<usize> {
    let mut bytes = frame_bytes(body(file), canvas)?;
    // No other frame is read.
    if let Some((_, frame)) = chunks(body(file)).flatten().find(|(name, _)| name == b"ANMF") {
        if file[ANIMATED.0] & ANIMATED.1 == 0 {
            return Err("it has frames, and is no animation");
        }
        let (head, rest) = frame.split_at_checked(FRAME_HEAD).ok_or("it is cut short")?;
        let edge = |at: usize| u32::from_le_bytes([head[at], head[at + 1], head[at + 2], 0]) + 1;
        let size = within(Size::new(edge(6) as usize, edge(9) as usize), canvas)?;
        bytes += frame_bytes(rest, size)? + 8 * canvas.area();
    }
    Ok(bytes)
}

fn frame_bytes(bytes: &[u8], size: Size) -> Checked<usize> {
    let area = Size::new(size.width + 16, size.height + 16).area();
    let lossless = |stream| Ok(5 * area + GROUP_BYTES * lossless::table_groups(stream, size)?);
    // The decoder reads the first chunk of each kind.
    let (mut lossy, mut whole, mut alpha, mut follows_alpha) = (None, None, None, false);
    for chunk in chunks(bytes) {
        let (name, payload) = chunk?;
        match &name {
            b"VP8L" => _ = whole.get_or_insert(payload.get(5..).unwrap_or_default()),
            b"ALPH" => _ = alpha.get_or_insert(payload),
            b"VP8 " => _ = lossy.get_or_insert(payload),
            _ => {}
        }
        if std::mem::replace(&mut follows_alpha, name == *b"ALPH") && name != *b"VP8 " {
            return Err("no frame follows its transparency");
        }
    }
    let lossy = lossy.and_then(|frame| frame.get(6..10)).map_or(Ok(0), |head| {
        let edge = |at: usize| usize::from(u16::from_le_bytes([head[at], head[at + 1]]) & 0x3fff);
        within(Size::new(edge(0), edge(2)), size).map(|_| 2 * area + PARTITION_BYTES)
    });
    let alpha = match alpha {
        Some([method, stream @ ..]) if method & 3 == 1 => lossless(stream),
        other => Ok(other.map_or(0, |_| area)),
    };
    Ok(lossy? + alpha? + whole.map_or(Ok(0), lossless)?)
}

fn within(frame: Size, canvas: Size) -> Checked<Size> {
    let fits = frame.width <= canvas.width && frame.height <= canvas.height;
    if fits { Ok(frame) } else { Err("a frame is larger than the picture") }
}

fn length(chunk: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*chunk.get(4..)?.first_chunk()?) as usize)
}

/// The whole file is one chunk, which starts with the word `WEBP`.
fn body(file: &[u8]) -> &[u8] {
    file.get(HEAD + 4..).unwrap_or_default()
}

fn chunks(mut rest: &[u8]) -> impl Iterator<Item = Checked<([u8; 4], &[u8])>> {
    std::iter::from_fn(move || {
        let (length, name) = (length(rest)?, *rest.first_chunk()?);
        let payload = rest[HEAD..].get(..length).ok_or("it is cut short");
        rest = rest.get(HEAD + length.next_multiple_of(2)..).unwrap_or_default();
        Some(payload.map(|payload| (name, payload)))
    })
}
