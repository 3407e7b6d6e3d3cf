//! Sums that each rest on one rule of a tensor core's rounding, worked out from those rules.

use crate::instructions::numbers::{BF16, F16, F32, Format, power_of_two as two};
use crate::instructions::tile::{Tile, multiply};
use crate::probe::Card;
use crate::support::on_stand_in;

#[test]
#[ignore = "needs the stand-in"]
fn worked_sums() {
    let card = Card::open();
    let check = |rule: &str, format: Format, addend, factors: &[[f64; 2]], sums: [f64; 2]| {
        let mut tile = Tile::default();
        tile.sums[0][0] = F32.nearest(addend, 0.0);
        for (k, factors) in factors.iter().enumerate() {
            [tile.a[0][k], tile.b[0][k]] = factors.map(|factor| format.nearest(factor, 0.0));
        }
        let found = multiply(&card, format, &[tile])[0][0][0];
        let expected = sums[usize::from(card.capability() < 90)];
        assert_eq!(found, F32.nearest(expected, 0.0), "{rule}: {:e}", F32.value(found));
    };
    // The last two numbers are Hopper's sum and Ampere's.
    let bit = |exponent: i32| [two(-13), two(exponent + 13)];
    for format in [F16, BF16] {
        check("25 bits, or 24", format, 1.0, &[bit(-25); 4], [1.0 + two(-23), 1.0]);
        check("24 bits", format, 1.0, &[bit(-24); 2], [1.0 + two(-23); 2]);
        check("terms are cut apart", format, 1.0, &[bit(-26); 16], [1.0; 2]);
        check("terms are cut toward zero", format, 1.0, &[[-two(-13), two(-13)]; 8], [1.0; 2]);
        check("the sum is truncated", format, 1.0, &[bit(-24); 3], [1.0 + two(-23); 2]);
        let unnormalized = [[1.5, 1.5], bit(-24), bit(-24), bit(-24), bit(-24)];
        check("1.5 x 1.5 has exponent 0", format, 0.0, &unnormalized, [2.25 + two(-22); 2]);
        let small = two(-20) + two(-43);
        check("zeros take no part", format, small, &[[0.0, two(15)]], [small; 2]);
        let mut halves = [[0.0; 2]; 9];
        (halves[0], halves[1], halves[8]) = ([128.0, 128.0], [128.0, -128.0], bit(-14));
        check("16 at a time, or 8", format, 0.0, &halves, [0.0, two(-14)]);
        check("zero is positive", format, -0.0, &[[-1.0, 0.0]; 16], [0.0; 2]);
        check("infinity x 0", format, 1.0, &[[f64::INFINITY, 0.0]], [f64::NAN; 2]);
    }
    let subnormal = [[two(-24), two(15)], bit(-25)];
    check("a subnormal has the least exponent", F16, 0.0, &subnormal, [two(-9); 2]);
    check("a subnormal sum", BF16, 0.0, &[[1.75 * two(-74), two(-74)]], [3.0 * two(-149); 2]);
    let dust = [[two(-75), two(-74)], [-two(-79), two(-79)]];
    check("the lowest exponent", BF16, 0.0, &dust, [0.0, two(-149)]);
    check("overflow", BF16, 0.0, &[[two(64), two(64)]], [f64::INFINITY; 2]);
    let largest = f64::from(f32::MAX);
    check("no overflow by rounding", BF16, largest, &[[two(51), two(52)]], [largest; 2]);
}

#[test]
fn mma_rounds_as_hopper_or_as_ampere() {
    for capability in ["90", "80"] {
        on_stand_in("twins::rounding::worked_sums", &[("STAND_IN_CAPABILITY", capability)]);
    }
}
