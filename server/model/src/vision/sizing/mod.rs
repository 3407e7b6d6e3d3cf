//! The rules for how large a picture is made. Each repeats its processor's arithmetic in the same
//! order, since a last bit decides how a size is rounded.

mod budget;
mod plan;
mod rounding;
mod tiling;

pub(super) use self::budget::Budget;
pub(super) use self::plan::{Bounds, Plan, Sizing};
pub(super) use self::rounding::Rounding;
pub(super) use self::tiling::{TILE_MARK, TILE_PLACEHOLDER, Tiling};
