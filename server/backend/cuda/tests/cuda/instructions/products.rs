//! `mma`, and the facts about it that make a row's results independent of its batch.

use fastrand::Rng;

use super::numbers::{BF16, F16, F32, Family, Format, power_of_two};
use super::recording::{assert_same, record_or_compare};
use super::tile::{Sums, Tile, multiply};
use crate::probe::Card;

const CASES: usize = 256;

fn tiles(format: Format, seed: u64) -> Vec<Tile> {
    let mut rng = Rng::with_seed(seed);
    (0..CASES).map(|case| Tile::draw(format, Family::of_case(case), &mut rng)).collect()
}

fn words(sums: &[Sums]) -> &[u32] {
    sums.as_flattened().as_flattened()
}

/// The sum, and the most by which a tensor core may miss it: each term loses up to a 24th bit of
/// the largest, and the result is truncated up to twice.
fn sum_and_bound(format: Format, a: &[u32; 16], b: &[u32; 16], addend: u32) -> (f64, f64) {
    // A subnormal is aligned as the least normal number is.
    let size = |bits| match format.value(bits).abs() {
        0.0 => 0.0,
        size => size.max(format.least_normal()),
    };
    let (mut sum, mut sizes) = (F32.value(addend), F32.value(addend).abs() + F32.least_normal());
    for (&a, &b) in a.iter().zip(b) {
        sum += format.value(a) * format.value(b);
        sizes += size(a) * size(b);
    }
    (sum, sizes * power_of_two(-19))
}

fn check(format: Format) {
    let (card, tiles) = (Card::open(), tiles(format, 1));
    let (results, name) = (multiply(&card, format, &tiles), format!("mma_{}", format.name));
    for (at, &bits) in words(&results).iter().enumerate() {
        let (case, column, row) = (at / 128, at / 16 % 8, at % 16);
        let (Tile { a, b, sums }, family) = (&tiles[case], Family::of_case(case));
        let (sum, bound) = sum_and_bound(format, &a[row], &b[column], sums[column][row]);
        let found = F32.value(bits);
        let is_right = match family {
            Family::Integers => found == sum,
            _ if !sum.is_finite() => bits == F32.nearest(sum, 0.0),
            // Half of the products may overflow where all of them would not.
            _ if found.is_infinite() => bound >= power_of_two(128 - 19),
            _ => (found - sum).abs() <= bound,
        };
        let place = format_args!("case {case} ({family:?}), row {row}, column {column}");
        assert!(is_right, "{name}: {place} is {found:e}, not {sum:e}");
    }
    record_or_compare(&card, &name, words(&results), 128);
}

#[test]
#[ignore = "needs a driver"]
fn mma_f16() {
    check(F16);
}

#[test]
#[ignore = "needs a driver"]
fn mma_bf16() {
    check(BF16);
}

#[test]
#[ignore = "needs a driver"]
fn a_column_gives_the_same_bits_in_any_place_among_any_others() {
    let card = Card::open();
    for format in [F16, BF16] {
        let (own, mut others) = (tiles(format, 2), tiles(format, 3));
        let (mut rng, mut places) = (Rng::with_seed(4), Vec::new());
        rng.shuffle(&mut others);
        for (case, (tile, other)) in own.iter().zip(&mut others).enumerate() {
            let (from, to) = (rng.usize(..8), rng.usize(..8));
            if case % 3 == 0 {
                *other = Tile::default();
            }
            (other.a, other.b[to], other.sums[to]) = (tile.a, tile.b[from], tile.sums[from]);
            places.push((case, from, to));
        }
        let [before, after] = [own, others].map(|tiles| multiply(&card, format, &tiles));
        let (expected, found): (Vec<_>, Vec<_>) = places
            .into_iter()
            .map(|(case, from, to)| (before[case][from], after[case][to]))
            .unzip();
        assert_same(format.name, found.as_flattened(), expected.as_flattened(), 16);
    }
}

/// In attention, the tokens are the rows.
#[test]
#[ignore = "needs a driver"]
fn a_row_gives_the_same_bits_in_any_place_among_any_others() {
    let card = Card::open();
    for format in [F16, BF16] {
        let (own, mut others) = (tiles(format, 5), tiles(format, 6));
        let (mut rng, mut places) = (Rng::with_seed(7), Vec::new());
        rng.shuffle(&mut others);
        for (case, (tile, other)) in own.iter().zip(&mut others).enumerate() {
            let (from, to) = (rng.usize(..16), rng.usize(..16));
            (other.a[to], other.b) = (tile.a[from], tile.b);
            (0..8).for_each(|column| other.sums[column][to] = tile.sums[column][from]);
            places.push((case, from, to));
        }
        let [before, after] = [own, others].map(|tiles| multiply(&card, format, &tiles));
        let pair = |(case, from, to): (usize, usize, usize)| {
            (before[case].map(|column| column[from]), after[case].map(|column| column[to]))
        };
        let (expected, found): (Vec<_>, Vec<_>) = places.into_iter().map(pair).unzip();
        assert_same(format.name, found.as_flattened(), expected.as_flattened(), 8);
    }
}

fn finite_tiles(format: Format, seed: u64) -> Vec<Tile> {
    let cases = tiles(format, seed).into_iter().enumerate();
    cases.filter(|(case, _)| Family::of_case(*case) != Family::Specials).map(|it| it.1).collect()
}

/// Only the sign of a zero may go.
#[test]
#[ignore = "needs a driver"]
fn zero_products_leave_the_sums_bits() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(8));
    for format in [F16, BF16] {
        let mut tiles = finite_tiles(format, 9);
        for tile in &mut tiles {
            for k in 0..16 {
                let side = if rng.bool() { &mut tile.a[..] } else { &mut tile.b[..] };
                for numbers in side.iter_mut() {
                    numbers[k] &= format.sign();
                }
            }
        }
        let unsigned = |sums: &[Sums]| -> Vec<u32> {
            words(sums).iter().map(|&bits| if bits == F32.sign() { 0 } else { bits }).collect()
        };
        let before: Vec<_> = tiles.iter().map(|tile| tile.sums).collect();
        let after = multiply(&card, format, &tiles);
        assert_same(format.name, &unsigned(&after), &unsigned(&before), 128);
    }
}

/// So the values of masked keys do not matter, as long as they are finite.
#[test]
#[ignore = "needs a driver"]
fn what_a_zero_multiplies_changes_no_bit() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(10));
    for format in [F16, BF16] {
        let mut quiet = finite_tiles(format, 11);
        let mut loud = quiet.clone();
        for (quiet, loud) in quiet.iter_mut().zip(&mut loud) {
            for k in (0..16).filter(|_| rng.bool()) {
                quiet.a.iter_mut().chain(&mut quiet.b).chain(&mut loud.a).for_each(|it| it[k] = 0);
                loud.b.iter_mut().for_each(|column| column[k] = format.infinity() - 1);
            }
        }
        let [quiet, loud] = [quiet, loud].map(|tiles| multiply(&card, format, &tiles));
        assert_same(format.name, words(&loud), words(&quiet), 128);
    }
}
