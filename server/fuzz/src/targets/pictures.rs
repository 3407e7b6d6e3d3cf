//! A file that opens decodes to the size that its header gave, or is refused.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_picture::{Filter, Picture, Size};
use serde_json::Value;

use crate::Target;

pub const TARGET: Target = Target { run, seeds, words };

/// As a caller's budget would have it.
const MOST_BYTES: usize = 32 << 20;

fn run(bytes: &[u8]) -> bool {
    let picture = Picture::open(bytes.to_vec()).ok().filter(|it| it.decode_cost() <= MOST_BYTES);
    let Some((picture, Ok(pixels))) = picture.as_ref().map(|it| (it, it.decode())) else {
        return false;
    };
    assert_eq!(pixels.size(), picture.size());
    assert_eq!(pixels.resized(Size::new(5, 7), Filter::Lanczos).rgb().len(), 105);
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let recorded = include_str!("../../../picture/tests/data/pixels.jsonl").lines();
    let rows = recorded.map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter_map(|row| BASE64_STANDARD.decode(row["file"].as_str()?).ok()).collect()
}

fn words() -> Vec<String> {
    let names = "IHDR PLTE tRNS iCCP eXIf IDAT acTL fcTL VP8X VP8L ALPH ANMF EXIF Exif Adobe";
    names.split(' ').map(String::from).collect()
}
