//! What `compat/oracles/record_pixels.py` wrote.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_picture::Size;
use serde_json::Value;

/// Those that have this key.
pub fn rows(key: &str) -> Vec<Value> {
    let all = include_str!("../data/pixels.jsonl").lines().map(|it| it.parse::<Value>().unwrap());
    let rows: Vec<_> = all.filter(|row| row.get(key).is_some()).collect();
    assert!(rows.len() > 20);
    rows
}

pub fn bytes(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

pub fn size(pair: &Value) -> Size {
    Size::new(pair[0].as_u64().unwrap() as usize, pair[1].as_u64().unwrap() as usize)
}

pub fn file(name: &str) -> Vec<u8> {
    bytes(&rows("file").iter().find(|row| row["name"] == name).unwrap()["file"])
}

/// A recorded file whose header claims another size.
pub fn claiming(name: &str, [width, height]: [u32; 2]) -> Vec<u8> {
    let mut file = file(name);
    let after = |marks: &[&[u8]]| {
        let ends = |mark: &&[u8]| {
            file.windows(mark.len()).position(|it| it == *mark).map(|at| at + mark.len())
        };
        marks.iter().find_map(ends).unwrap()
    };
    let (at, new) = match &file[..2] {
        b"\x89P" => {
            let head =
                [b"IHDR", &width.to_be_bytes(), &height.to_be_bytes(), &file[24..29]].concat();
            (12, [&head[..], &crc32fast::hash(&head).to_be_bytes()].concat())
        }
        b"GI" => (6, [width, height].map(|side| (side as u16).to_le_bytes()).concat()),
        b"RI" if &file[12..16] == b"VP8X" => {
            (24, [&(width - 1).to_le_bytes()[..3], &(height - 1).to_le_bytes()[..3]].concat())
        }
        b"RI" => (26, [width, height].map(|side| (side as u16).to_le_bytes()).concat()),
        _ => {
            let sides = [height, width].map(|side| (side as u16).to_be_bytes());
            (after(&[b"\xff\xc0\0", b"\xff\xc2\0"]) + 2, sides.concat())
        }
    };
    file[at..][..new.len()].copy_from_slice(&new);
    file
}
