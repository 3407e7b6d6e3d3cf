//! Qwen's: a picture keeps its size, rounded to whole embeddings, unless its area is out of bounds.

use penstock_picture::Size;

use super::plan::{Bounds, MOST_EMBEDDINGS, Plan, Sizing};

/// The released limit is four times this, whose attention would take sixteen times the work.
const USUAL_MOST: usize = 4096;
const MOST_ASPECT: usize = 200;

#[derive(Debug)]
pub struct Rounding {
    /// The pixels along a side of what gives one embedding.
    span: usize,
    /// With the next, the least and the most pixels.
    own_areas: [usize; 2],
    areas: [usize; 2],
    /// The most embeddings. The areas alone are overshot by thin pictures, and by rounding up.
    most: usize,
}

impl Rounding {
    pub fn new(span: usize, areas: [usize; 2]) -> Self {
        Self { span, own_areas: areas, areas, most: USUAL_MOST }
    }
}

impl Sizing for Rounding {
    fn bound(&mut self, bounds: Bounds) -> Result<(), String> {
        bounds.check(1..=MOST_EMBEDDINGS, MOST_EMBEDDINGS)?;
        let ([own_min, own_max], unit) = (self.own_areas, self.span * self.span);
        let min = bounds.min.map(|count| (count * unit).max(1));
        let usual_max = own_max.min(USUAL_MOST * unit).max(min.unwrap_or(0));
        let max = bounds.max.map_or(usual_max, |count| count * unit);
        self.areas = [min.unwrap_or(own_min).min(max), max];

        let [fewest, most] = self.areas.map(|area| area.div_ceil(unit));
        let longest = |count: usize| (count * MOST_ASPECT).isqrt() + 1;
        let rounded_up = fewest + longest(fewest) + fewest.isqrt() + 2;
        let cap = if bounds.min.is_some() { MOST_EMBEDDINGS } else { USUAL_MOST };
        self.most = bounds.max.unwrap_or(most.max(longest(most)).max(rounded_up).min(cap));
        Ok(())
    }

    fn most_in_tile(&self) -> usize {
        self.most
    }

    fn plan(&self, size: Size) -> Result<Plan, String> {
        let (sides, [min, max]) = ([size.width, size.height], self.areas);
        if size.width.max(size.height) > MOST_ASPECT * size.width.min(size.height) {
            return Err(format!("this model takes no side over {MOST_ASPECT} times the other"));
        }
        let (span, area) = (self.span as f64, size.area() as f64);
        let counts = |count: &dyn Fn(f64) -> f64| sides.map(|side| count(side as f64) as usize);
        let shrunk = counts(&|side| (side / (area / max as f64).sqrt() / span).floor().max(1.0));
        let rounded = counts(&|side| (side / span).round_ties_even());
        let wanted = match rounded[0] * rounded[1] * self.span * self.span {
            pixels if pixels > max => shrunk,
            pixels if pixels < min => {
                counts(&|side| (side * (min as f64 / area).sqrt() / span).ceil())
            }
            _ => rounded,
        };
        let fits = wanted[0] * wanted[1] <= self.most;
        let [across, down] = if fits { wanted } else { shrunk.map(|count| count.min(self.most)) };
        Ok(Plan::whole(Size::new(across * self.span, down * self.span)))
    }
}
