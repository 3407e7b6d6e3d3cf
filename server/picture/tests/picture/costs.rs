//! No file takes more memory than was said before it was decoded.

use penstock_picture::{Error, Picture};
use penstock_testkit::ThreadAllocations;

use crate::recorded::{bytes, claiming, file, rows};

/// Gives what decoding took, if the file opens and a caller's budget would hold it.
#[track_caller]
fn within_costs(name: &str, file: Vec<u8>) -> Result<usize, Error> {
    let open_cost = Picture::open_cost(file.len());
    let (picture, peak) = ThreadAllocations::peak(|| Picture::open(file));
    assert!(peak <= open_cost, "{name} took {peak} of {open_cost} to open");
    let picture = picture?;
    if picture.decode_cost() > 192 << 20 {
        return Ok(0);
    }
    let (_, peak) = ThreadAllocations::peak(|| picture.decode());
    assert!(peak <= picture.decode_cost(), "{name} took {peak} of {}", picture.decode_cost());
    Ok(peak)
}

#[test]
fn a_billion_pixels_are_refused_by_the_header() {
    for name in ["RGB.png", "RGB.jpeg", "progressive.jpeg", "alpha.webp", "palette.gif"] {
        let error = within_costs(name, claiming(name, [40_000, 25_000])).unwrap_err();
        assert!(error.to_string().starts_with("has 40000 x 25000 pixels"), "{name} {error}");
    }
}

#[test]
fn a_large_picture_takes_no_more_than_its_cost() {
    let names = "RGBA.png deep.png RGB.jpeg CMYK.jpeg progressive.jpeg turned-6.jpeg lossy.webp \
                 animated.webp palette.gif";
    for name in names.split(' ') {
        let peak = within_costs(name, claiming(name, [1400, 1000])).unwrap();
        assert!(peak > 1400 * 1000, "{name} took {peak}");
    }
}

#[test]
fn a_progressive_jpeg_costs_what_its_sampling_takes() {
    for factors in [[0x11, 0x11, 0x11], [0x21, 0x11, 0x11], [0x22, 0x11, 0x11], [0x22, 0x12, 0x21]]
    {
        let mut file = claiming("progressive.jpeg", [4001, 5001]);
        let frame = file.windows(3).position(|it| it == b"\xff\xc2\0").unwrap();
        for (component, factor) in factors.into_iter().enumerate() {
            file[frame + 11 + 3 * component] = factor;
        }
        let cost = Picture::open(file.clone()).unwrap().decode_cost();
        let peak = within_costs("progressive.jpeg", file).unwrap();
        assert!(peak > cost - cost / 12, "{factors:x?} took {peak} of {cost}");
    }
}

#[test]
fn a_photo_of_twelve_megapixels_leaves_room_in_a_callers_budget() {
    for name in ["turned-6.jpeg", "progressive.jpeg", "RGBA.png", "lossy.webp"] {
        let mut file = claiming(name, [4032, 3024]);
        file.resize(4 << 20, 0);
        let cost = Picture::open(file).unwrap().decode_cost();
        assert!(cost < 136 << 20, "{name} costs {cost}");
    }
}

#[test]
fn no_changed_byte_makes_a_file_take_more() {
    let mut random = fastrand::Rng::with_seed(1);
    for row in rows("file") {
        let original = bytes(&row["file"]);
        for _ in 0..60 {
            let (mut file, at) = (original.clone(), random.usize(..original.len().min(200)));
            file[at] = random.choice([0, 1, 0x7f, 0xff]).unwrap();
            drop(within_costs(&format!("{} at {at}", row["name"]), file));
        }
    }
}

#[test]
fn a_webp_chunk_or_frame_cannot_claim_more_than_its_file() {
    let at = |file: &[u8], name| file.windows(4).position(|it| it == name).unwrap();
    let (mut long, mut wide) = (file("turned.webp"), file("turned.webp"));
    let (length, sides) = (at(&long, b"EXIF") + 4, at(&wide, b"VP8 ") + 14);
    long[length..][..4].copy_from_slice(&(1u32 << 30).to_le_bytes());
    wide[sides..][..4].copy_from_slice(&[0xff, 0x3f, 0xff, 0x3f]);
    for (file, cause) in [(long, "it is cut short"), (wide, "a frame is larger than the picture")] {
        let error = within_costs(cause, file).unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
}

#[test]
fn the_tables_that_a_lossless_webp_asks_for_are_counted() {
    // Each is a value and its width in bits.
    let only = |symbol| vec![(1, 1), (0, 1), (1, 1), (symbol, 8)];
    // 256 symbols of 8 bits, by a code of lengths that has the one symbol 8.
    let mut even = vec![(0, 1), (8, 4)];
    even.extend((0..12).map(|place| (u32::from(place == 11), 3)));
    even.extend([(1, 1), (3, 3), (254, 8)]);
    let header = vec![(0x2f, 8), (0, 28), (0, 4), (0, 1), (0, 1), (1, 1), (0, 3), (0, 1)];
    let mut fields = [header, only(255), only(7), only(0), only(0), only(0)].concat();
    fields.extend([even.repeat(4), only(0)].concat().repeat(8 * 256));
    fields.push((0, 32));
    let bits = fields.iter().flat_map(|&(value, width)| (0..width).map(move |at| value >> at & 1));
    let byte = |bits: &[u32]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | bit as u8);
    let stream: Vec<_> = bits.collect::<Vec<_>>().chunks(8).map(byte).collect();
    let length = |more: u32| (stream.len() as u32 + more).to_le_bytes();
    let file = [&b"RIFF"[..], &length(12), b"WEBPVP8L", &length(0), &stream].concat();

    let picture = Picture::open(file.clone()).unwrap();
    assert!(picture.decode().is_ok());
    assert!(picture.decode_cost() > Picture::open_cost(file.len()) + (32 << 20));
    assert!(within_costs("one pixel", file).unwrap() > 4 << 20);
}

#[test]
fn a_pngs_profile_is_not_unpacked_without_end() {
    let profile = [&b"iCCPp\0\0"[..], &fdeflate::compress_to_vec(&vec![0; 24 << 20])].concat();
    let (length, sum) = (profile.len() as u32 - 4, crc32fast::hash(&profile));
    let chunk = [&length.to_be_bytes()[..], &profile, &sum.to_be_bytes()].concat();
    let mut file = file("RGB.png");
    file.splice(33..33, chunk);
    assert!(within_costs("a profile", file).unwrap() < 12 << 20);
}
