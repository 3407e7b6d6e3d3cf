//! A picture that is kept as its file, and decoded only when its pixels are needed.

use std::sync::Arc;

use image::ColorType;
use image::metadata::Orientation;
use ring::digest::{SHA256, digest};

use crate::decoder::Decoder;
use crate::error::Error;
use crate::pixels::{Pixels, Size};

pub const MAX_PIXELS: usize = 1 << 27;
const MAX_SIDE: usize = u16::MAX as usize;

/// SHA-256 of a picture's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

#[derive(Clone)]
pub struct Picture {
    file: Arc<Vec<u8>>,
    digest: Digest,
    size: Size,
    decode_cost: usize,
}

impl Picture {
    /// The most memory that [`open`](Self::open) takes for a file of this length, beside the file.
    pub fn open_cost(file_bytes: usize) -> usize {
        Decoder::header_bytes(file_bytes, true)
    }

    /// Reads the header alone, so a file that is broken further on fails only in `decode`.
    pub fn open(file: Vec<u8>) -> Result<Self, Error> {
        let mut decoder = Decoder::new(&file)?;
        let Size { width, height } = decoder.size;
        if decoder.size.area() == 0 {
            return Err(decoder.broken("it has no pixels"));
        }
        if decoder.size.area() > MAX_PIXELS || width.max(height) > MAX_SIDE {
            return Err(Error::TooLarge { width, height, most: MAX_PIXELS, side: MAX_SIDE });
        }
        let size = Turn::of(decoder.orientation).size(decoder.size);
        let copy = if is_finished(decoder.color, decoder.orientation) { 0 } else { size.bytes() };
        let decode_cost = decoder.output_bytes() + decoder.work_bytes()?.max(copy);
        drop(decoder);
        let digest = Digest(digest(&SHA256, &file).as_ref().try_into().expect("it has 32 bytes"));
        Ok(Self { file: Arc::new(file), digest, size, decode_cost })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// When it is upright.
    pub fn size(&self) -> Size {
        self.size
    }

    pub fn file(&self) -> &[u8] {
        &self.file
    }

    /// The most memory that [`decode`](Self::decode) takes, its result included.
    pub fn decode_cost(&self) -> usize {
        self.decode_cost
    }

    /// Upright, and on white where it is transparent.
    pub fn decode(&self) -> Result<Pixels, Error> {
        let decoder = Decoder::new(&self.file)?;
        let Decoder { size: stored, orientation, color, .. } = decoder;
        let samples = decoder.read()?;
        if is_finished(color, orientation) {
            return Ok(Pixels::new(self.size, samples));
        }
        let (turn, stride) = (Turn::of(orientation), usize::from(color.bytes_per_pixel()));
        let mut rgb = Vec::with_capacity(self.size.bytes());
        for y in 0..self.size.height {
            for x in 0..self.size.width {
                let pixel = &samples[turn.source(x, y, stored) * stride..][..stride];
                rgb.extend(on_white(pixel, color));
            }
        }
        Ok(Pixels::new(self.size, rgb))
    }
}

/// What users send stays out of logs.
impl std::fmt::Debug for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.size.fmt(f)
    }
}

fn is_finished(color: ColorType, orientation: Orientation) -> bool {
    color == ColorType::Rgb8 && orientation == Orientation::NoTransforms
}

fn on_white(pixel: &[u8], color: ColorType) -> [u8; 3] {
    let channels = usize::from(color.channel_count());
    let sample = |channel: usize| match pixel.len() / channels {
        1 => u32::from(pixel[channel]),
        _ => u32::from(u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]) >> 8),
    };
    let alpha = if color.has_alpha() { sample(channels - 1) } else { 255 };
    let shown = |channel| ((sample(channel) * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
    if color.has_color() { [0, 1, 2].map(shown) } else { [shown(0); 3] }
}

/// How to find an upright pixel among the stored ones.
#[derive(Clone, Copy)]
struct Turn {
    swaps_axes: bool,
    from_right: bool,
    from_bottom: bool,
}

impl Turn {
    fn of(orientation: Orientation) -> Self {
        let number = orientation.to_exif();
        Self {
            swaps_axes: number >= 5,
            from_right: matches!(number, 2 | 3 | 7 | 8),
            from_bottom: matches!(number, 3 | 4 | 6 | 7),
        }
    }

    fn size(self, stored: Size) -> Size {
        if self.swaps_axes { Size::new(stored.height, stored.width) } else { stored }
    }

    fn source(self, x: usize, y: usize, stored: Size) -> usize {
        let (x, y) = if self.swaps_axes { (y, x) } else { (x, y) };
        let x = if self.from_right { stored.width - 1 - x } else { x };
        let y = if self.from_bottom { stored.height - 1 - y } else { y };
        y * stored.width + x
    }
}
