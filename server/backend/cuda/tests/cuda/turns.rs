//! The rotations that the host keeps.

use std::borrow::Cow;

use penstock_backend::{Rope, RopePairs};
use penstock_cuda::plan::Turns;

#[test]
fn no_more_than_64_mib_of_turns_are_kept_and_later_ones_have_the_same_bits() {
    for (head_size, first_unkept) in [(128, 131_072), (512, 32_768)] {
        let rope = Rope::new(RopePairs::Halves, head_size, 1e6);
        let mut turns = Turns::new(rope.clone());
        for (position, is_kept) in [(first_unkept - 1, true), (first_unkept, false)] {
            let found = turns.at(position);
            assert_eq!(matches!(found, Cow::Borrowed(_)), is_kept, "{position}");
            assert!(found.iter().copied().eq(rope.turns(position).flatten().map(f32::to_bits)));
        }
    }
}
