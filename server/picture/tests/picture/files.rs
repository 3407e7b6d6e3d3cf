use penstock_picture::{Error, Picture, Pixels};

use crate::recorded::{bytes, file, rows, size};

fn decoded(file: &[u8]) -> Result<Pixels, Error> {
    Picture::open(file.to_vec())?.decode()
}

#[test]
fn each_format_is_upright_and_on_white_as_pillow_shows_it() {
    for row in rows("file") {
        let (name, picture) = (row["name"].as_str().unwrap(), Picture::open(bytes(&row["file"])));
        let picture = picture.unwrap_or_else(|error| panic!("{name} {error}"));
        let pixels = picture.decode().unwrap_or_else(|error| panic!("{name} {error}"));
        assert_eq!([picture.size(), pixels.size()], [size(&row["size"]); 2], "{name}");
        let errors = pixels.rgb().iter().zip(bytes(&row["rgb"])).map(|(a, b)| a.abs_diff(b));
        // JPEG leaves the rounding to the decoder.
        let allowed = if name.ends_with("jpeg") { 3 } else { 0 };
        let worst = errors.max().unwrap();
        assert!(worst <= allowed, "{name} is off by {worst}");
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused_unless_every_pixel_is_there() {
    for row in rows("file") {
        let (name, file) = (&row["name"], bytes(&row["file"]));
        let whole = decoded(&file).unwrap();
        for length in (0..file.len()).step_by(7) {
            let same = decoded(&file[..length]).map(|pixels| pixels == whole);
            assert_ne!(same, Ok(false), "{name} at {length} of {} bytes", file.len());
        }
    }
}

#[test]
fn bytes_after_the_end_change_nothing() {
    for name in ["RGBA.png", "RGB.jpeg", "progressive.jpeg", "alpha.webp", "palette.gif"] {
        let longer = [&file(name)[..], b"a motion photo's video, or a line break\r\n"].concat();
        assert_eq!(decoded(&longer), decoded(&file(name)), "{name}");
    }
}

#[test]
fn an_error_names_the_format_or_those_that_are_read() {
    for other in [&b""[..], b"BM\0\0\0\0", b"<svg/>", b"\0\0\0\x18ftypheic", b"RIFF\0\0\0\0WAVE"] {
        assert_eq!(decoded(other), Err(Error::Unknown));
    }
    let error = decoded(&file("RGB.png")[..60]).unwrap_err().to_string();
    assert!(error.starts_with("is a broken PNG file: "), "{error}");
}

#[test]
fn only_the_same_file_has_the_same_digest() {
    let digest = |name| Picture::open(file(name)).unwrap().digest();
    assert_eq!(digest("turned-2.jpeg"), digest("turned-2.jpeg"));
    assert_ne!(digest("turned-2.jpeg"), digest("turned-3.jpeg"));
}
