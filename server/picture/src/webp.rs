//! The two sizes in a WebP file that its decoder allocates for unchecked.

use crate::pixels::Size;

/// Before a chunk's payload: its name and its length.
const HEAD: usize = 8;
/// Before the chunks of an animation's frame.
const FRAME_HEAD: usize = 16;

/// Fails if a chunk claims more bytes than there are, or a frame more pixels than the `canvas`.
pub fn check(file: &[u8], canvas: Size) -> Result<(), &'static str> {
    let end = length(file).map_or(0, |length| file.len().min(length + HEAD));
    let mut frames = Vec::new();
    check_chunks(file.get(12..end).unwrap_or_default(), canvas, &mut frames)?;
    frames.into_iter().try_for_each(|frame| check_chunks(frame, canvas, &mut Vec::new()))
}

fn length(chunk: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*chunk.get(4..)?.first_chunk()?) as usize)
}

/// Notes the first frame of an animation, since no other is read.
fn check_chunks<'a>(
    mut rest: &'a [u8],
    canvas: Size,
    frames: &mut Vec<&'a [u8]>,
) -> Result<(), &'static str> {
    let mut follows_alpha = false;
    while let Some(length) = length(rest) {
        let (name, payload) = (&rest[..4], rest[HEAD..].get(..length).ok_or("it is cut short")?);
        let side = |at: usize| {
            let bytes = payload.get(at..).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |&bytes| usize::from(u16::from_le_bytes(bytes) & 0x3fff))
        };
        if (name == b"VP8 " || follows_alpha) && (side(6) > canvas.width || side(8) > canvas.height)
        {
            return Err("a frame is larger than the picture");
        }
        if name == b"ANMF" && frames.is_empty() {
            frames.extend(payload.get(FRAME_HEAD..));
        }
        follows_alpha = name == b"ALPH";
        rest = rest.get(HEAD + length.next_multiple_of(2)..).unwrap_or_default();
    }
    Ok(())
}
