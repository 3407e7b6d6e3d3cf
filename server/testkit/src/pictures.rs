//! Pictures' files: seeded ones for tiny models, and drawings that a real model can describe.

use std::io::Cursor;

use base64::Engine;
use image::{ImageFormat, Rgb, RgbImage};

use crate::random::Random;

pub type Colour = [u8; 3];
pub const RED: Colour = [225, 20, 20];
pub const GREEN: Colour = [20, 170, 40];
pub const BLUE: Colour = [20, 50, 225];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Circle,
    Square,
    Triangle,
}

/// The side of a drawing, in pixels.
const SIDE: u32 = 384;

/// The strokes of A to Z. A point is two digits: x from 0 to 6, and y from 0 down to 8.
const LETTERS: [&str; 26] = [
    "08 30 68,15 55",
    "04 44 53 51 40 00 08 48 67 65 44",
    "61 40 20 11 03 05 17 28 48 67",
    "00 08 38 57 65 63 51 30 00",
    "50 00 08 58,04 44",
    "50 00 08,04 44",
    "61 40 20 11 03 05 17 28 48 67 64 34",
    "00 08,60 68,04 64",
    "30 38,10 50,18 58",
    "50 56 47 38 28 17 06",
    "00 08,50 05,23 68",
    "00 08 58",
    "08 00 36 60 68",
    "08 00 68 60",
    "20 11 03 05 17 28 48 57 65 63 51 40 20",
    "08 00 40 61 63 44 04",
    "20 11 03 05 17 28 48 57 65 63 51 40 20,36 69",
    "08 00 40 61 63 44 04,34 68",
    "61 40 20 01 02 13 55 66 67 48 28 07",
    "00 60,30 38",
    "00 05 17 28 48 57 65 60",
    "00 38 60",
    "00 18 32 58 60",
    "00 68,60 08",
    "00 34 60,34 38",
    "00 60 08 68",
];

/// Four rows of four colours, under noise. `compat/oracles/seeded.py` makes the same pixels.
pub fn png(width: u32, height: u32, seed: u64) -> Vec<u8> {
    file(&seeded(width, height, seed), ImageFormat::Png)
}

pub fn jpeg(width: u32, height: u32, seed: u64) -> Vec<u8> {
    file(&seeded(width, height, seed), ImageFormat::Jpeg)
}

/// A PNG of one filled figure on white.
pub fn shape(figure: Figure, colour: Colour) -> Vec<u8> {
    drawing(colour, |x, y| match figure {
        Figure::Circle => 120.0 - (x * x + y * y).sqrt(),
        Figure::Square => 110.0 - x.abs().max(y.abs()),
        Figure::Triangle => (110.0 - y).min((y + 120.0) * 0.5 - x.abs() * 0.866),
    })
}

/// A PNG of one word in black capitals on white.
pub fn word(capitals: &str) -> Vec<u8> {
    const ADVANCE: f32 = 8.5;
    let width = ADVANCE * capitals.len() as f32 - 2.5;
    let mut segments = Vec::new();
    for (index, letter) in capitals.bytes().enumerate() {
        assert!(letter.is_ascii_uppercase(), "{capitals:?} is not all capitals");
        let left = ADVANCE * index as f32 - width / 2.0;
        let point = |it: &[u8]| [left + f32::from(it[0] - b'0'), f32::from(it[1] - b'0') - 4.0];
        for stroke in LETTERS[usize::from(letter - b'A')].split(',') {
            let points: Vec<_> = stroke.as_bytes().chunks(3).map(point).collect();
            segments.extend(points.windows(2).map(|ends| (ends[0], ends[1])));
        }
    }
    let unit = SIDE as f32 * 0.8 / width.max(24.0);
    drawing([0; 3], |x, y| {
        let distances = segments.iter().map(|&ends| distance([x / unit, y / unit], ends));
        (0.6 - distances.fold(f32::MAX, f32::min)) * unit
    })
}

/// The drawing of a word in capitals, or of a name such as `red-circle`.
pub fn named(subject: &str) -> Option<Vec<u8>> {
    let Some((colour, figure)) = subject.split_once('-') else {
        return subject.bytes().all(|letter| letter.is_ascii_uppercase()).then(|| word(subject));
    };
    let colours = [("red", RED), ("green", GREEN), ("blue", BLUE)];
    let figures = [Figure::Circle, Figure::Square, Figure::Triangle];
    let figure = figures.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(figure))?;
    Some(shape(figure, colours.into_iter().find(|(name, _)| *name == colour)?.1))
}

pub fn base64(file: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(file)
}

/// A file of no known format is called a PNG.
pub fn data_url(file: &[u8]) -> String {
    let format = image::guess_format(file).unwrap_or(ImageFormat::Png);
    format!("data:{};base64,{}", format.to_mime_type(), base64(file))
}

fn seeded(width: u32, height: u32, seed: u64) -> RgbImage {
    let mut random = Random::named(&format!("picture {seed}"));
    let mut colour =
        |middle: f32| [(); 3].map(|()| (random.next() * (middle * 0.5) + middle) as u8);
    let blocks: Vec<Colour> = (0..16).map(|_| colour(96.0)).collect();
    RgbImage::from_fn(width, height, |x, y| {
        let (block, noise) = (blocks[(y * 4 / height * 4 + x * 4 / width) as usize], colour(40.0));
        Rgb([0, 1, 2].map(|channel| block[channel] + noise[channel]))
    })
}

/// `depth` is how many pixels inside the ink a point is, which it takes from the centre.
fn drawing(ink: Colour, depth: impl Fn(f32, f32) -> f32) -> Vec<u8> {
    let centred = |at: u32| at as f32 - (SIDE - 1) as f32 / 2.0;
    let pixels = RgbImage::from_fn(SIDE, SIDE, |x, y| {
        let cover = (depth(centred(x), centred(y)) + 0.5).clamp(0.0, 1.0);
        Rgb(ink.map(|channel| (255.5 - cover * f32::from(255 - channel)) as u8))
    });
    file(&pixels, ImageFormat::Png)
}

/// From a point to a line segment.
fn distance([x, y]: [f32; 2], (from, to): ([f32; 2], [f32; 2])) -> f32 {
    let (x, y, across, down) = (x - from[0], y - from[1], to[0] - from[0], to[1] - from[1]);
    let along = ((x * across + y * down) / (across * across + down * down)).clamp(0.0, 1.0);
    let (x, y) = (x - along * across, y - along * down);
    (x * x + y * y).sqrt()
}

fn file(pixels: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    pixels.write_to(&mut file, format).expect("the format takes a picture of this size");
    file.into_inner()
}
