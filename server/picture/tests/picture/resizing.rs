use penstock_picture::{Filter, Pixels, resize_cost};
use penstock_testkit::ThreadAllocations;
use ring::digest::{SHA256, digest};

use crate::recorded::{bytes, rows, size};

#[test]
fn resizing_gives_torchvisions_bytes_within_its_cost() {
    for row in rows("filter") {
        let (from, to) = (size(&row["from"]), size(&row["to"]));
        let noise =
            (0..from.bytes() as u64).map(|it| ((it * it).wrapping_mul(2_654_435_761) >> 13) as u8);
        let pixels = Pixels::new(from, noise.collect());
        let filter = match row["filter"].as_str().unwrap() {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            _ => Filter::Lanczos,
        };
        let (resized, peak) = ThreadAllocations::peak(|| pixels.resized(to, filter));
        assert_eq!(digest(&SHA256, resized.rgb()).as_ref(), bytes(&row["sha256"]), "{row}");
        assert!(peak <= resize_cost(from, to), "{row} took {peak}");
    }
}
