//! Files that the test kit does not write.

use std::io::Cursor;

use image::{DynamicImage, ImageFormat, Rgba, RgbaImage};

/// Blue at the top left and red at the top right, over `rest`. A GIF can hold it exactly.
pub fn flag(rest: [u8; 4]) -> RgbaImage {
    RgbaImage::from_fn(24, 16, |x, y| match (x, y) {
        (..8, ..8) => Rgba([0, 0, 255, 255]),
        (16.., ..4) => Rgba([255, 0, 0, 255]),
        _ => Rgba(rest),
    })
}

pub fn encoded(pixels: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    pixels.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Says that the top of the picture is on the left of what is stored.
const TURNED: &[u8] = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";

fn png_chunk(name: &[u8], data: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[name, data].concat());
    [&(data.len() as u32).to_be_bytes(), name, data, &checksum.to_be_bytes()].concat()
}

/// The same picture, stored on its side.
pub fn turned_png(upright: &RgbaImage) -> Vec<u8> {
    let file = encoded(image::imageops::rotate270(upright), ImageFormat::Png);
    [&file[..33], &png_chunk(b"eXIf", TURNED), &file[33..]].concat()
}

/// A grey JPEG that is stored on its side. Each block is two zero bits, so half a byte of `data` for
/// every 32 pixels is enough.
pub fn jpeg(width: u16, height: u16, data: usize) -> Vec<u8> {
    let segment = |marker: u8, parts: &[&[u8]]| {
        let payload = parts.concat();
        [&[0xff, marker][..], &(payload.len() as u16 + 2).to_be_bytes(), &payload].concat()
    };
    let components = [3, 1, 0x11, 0, 2, 0x11, 0, 3, 0x11, 0];
    [
        vec![0xff, 0xd8],
        segment(0xe1, &[b"Exif\0\0", TURNED]),
        segment(0xdb, &[&[0], &[1; 64]]),
        segment(0xc0, &[&[8], &height.to_be_bytes(), &width.to_be_bytes(), &components]),
        segment(0xc4, &[&[0x00, 1], &[0; 16]]),
        segment(0xc4, &[&[0x10, 1], &[0; 16]]),
        segment(0xda, &[&[3, 1, 0, 2, 0, 3, 0, 0, 63, 0]]),
        vec![0; data],
        vec![0xff, 0xd9],
    ]
    .concat()
}

/// A valid file: one small frame on a canvas of any size.
pub fn gif(width: u16, height: u16) -> Vec<u8> {
    let mut file = encoded(flag([255; 4]), ImageFormat::Gif);
    file.splice(6..10, [width.to_le_bytes(), height.to_le_bytes()].concat());
    file
}

/// In each format, a small file whose header claims a square of this side.
pub fn claims(side: u16) -> [Vec<u8>; 4] {
    let mut png = encoded(flag([255; 4]), ImageFormat::Png);
    let header = [&u32::from(side).to_be_bytes().repeat(2), &png[24..29]].concat();
    png.splice(8..33, png_chunk(b"IHDR", &header));

    let canvas = u32::from(side - 1).to_le_bytes()[..3].repeat(2);
    let small = encoded(flag([255; 4]), ImageFormat::WebP);
    let chunks = [&b"WEBPVP8X\x0a\0\0\0\0\0\0\0"[..], &canvas, &small[12..]].concat();
    let webp = [&b"RIFF"[..], &(chunks.len() as u32).to_le_bytes(), &chunks].concat();
    [png, jpeg(side, side, 64), webp, gif(side, side)]
}
