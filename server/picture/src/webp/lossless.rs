//! Reads a lossless stream (RFC 9649) as far as its count of Huffman tables. A picture of a few
//! pixels may ask for 65,536 groups of them, each some 300 times the bytes that describe it.

use crate::pixels::Size;

const LITERALS: usize = 256;
/// In the first code, after the literals.
const RUNS: usize = 24;
const LENGTH_ORDER: [usize; 19] =
    [17, 18, 0, 1, 2, 3, 4, 5, 16, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// At least the number of groups that the decoder will build.
pub fn table_groups(stream: &[u8], size: Size) -> Result<usize, &'static str> {
    Bits { stream, at: 0 }.groups(size).ok_or("its lossless stream is damaged")
}

struct Bits<'a> {
    stream: &'a [u8],
    at: usize,
}

/// A canonical prefix code.
struct Code {
    /// How many symbols have each length.
    counts: [usize; 16],
    /// By length, then by value.
    symbols: Vec<usize>,
}

impl Code {
    fn new(lengths: &[usize]) -> Self {
        let mut symbols: Vec<_> = (0..lengths.len()).filter(|&it| lengths[it] > 0).collect();
        symbols.sort_by_key(|&symbol| lengths[symbol]);
        let count = |length| symbols.iter().filter(|&&it| lengths[it] == length).count();
        let counts = std::array::from_fn(count);
        Self { counts, symbols }
    }

    fn highest_literal(&self) -> usize {
        self.symbols.iter().copied().filter(|&it| it < LITERALS).max().unwrap_or(0)
    }
}

impl Bits<'_> {
    fn take(&mut self, count: usize) -> Option<usize> {
        (0..count).try_fold(0, |value, place| {
            let bit = self.stream.get(self.at / 8)? >> (self.at % 8) & 1;
            self.at += 1;
            Some(value | usize::from(bit) << place)
        })
    }

    fn groups(&mut self, Size { mut width, height }: Size) -> Option<usize> {
        let mut seen = [false; 4];
        while self.take(1)? == 1 {
            let transform = self.take(2)?;
            match transform {
                _ if std::mem::replace(&mut seen[transform], true) => return None,
                0 | 1 => {
                    let block = 4 << self.take(3)?;
                    self.skip_pixels(width.div_ceil(block) * height.div_ceil(block))?;
                }
                2 => {}
                _ => {
                    let colors = self.take(8)? + 1;
                    self.skip_pixels(colors)?;
                    width =
                        width.div_ceil(1 << [2, 4, 16].iter().filter(|&&it| colors <= it).count());
                }
            }
        }
        self.cache_size()?;
        if self.take(1)? == 0 {
            return Some(1);
        }
        // A group's number is a pixel's red and green, and no pixel has more than the codes can spell.
        self.take(3)?;
        let [green, red, ..] = self.codes()?;
        Some((red.highest_literal() << 8 | green.highest_literal()) + 1)
    }

    fn cache_size(&mut self) -> Option<usize> {
        Some(if self.take(1)? == 1 { 1 << self.take(4)? } else { 0 })
    }

    fn codes(&mut self) -> Option<[Code; 5]> {
        let first = LITERALS + RUNS + self.cache_size()?;
        let mut code = |symbols| self.code(symbols);
        Some([code(first)?, code(LITERALS)?, code(LITERALS)?, code(LITERALS)?, code(40)?])
    }

    fn skip_pixels(&mut self, mut left: usize) -> Option<()> {
        let [first, colors @ .., distance] = &self.codes()?;
        while left > 0 {
            let symbol = self.symbol(first)?;
            let mut pixels = 1;
            if symbol < LITERALS {
                colors.iter().try_for_each(|code| self.symbol(code).map(drop))?;
            } else if symbol < LITERALS + RUNS {
                pixels = self.number(symbol - LITERALS)?;
                self.symbol(distance).and_then(|prefix| self.number(prefix))?;
            }
            left = left.checked_sub(pixels)?;
        }
        Some(())
    }

    fn number(&mut self, prefix: usize) -> Option<usize> {
        if prefix < 4 {
            return Some(prefix + 1);
        }
        let extra = (prefix - 2) / 2;
        Some(((2 + prefix % 2) << extra) + self.take(extra)? + 1)
    }

    fn code(&mut self, symbols: usize) -> Option<Code> {
        if self.take(1)? == 1 {
            let (has_two, width) = (self.take(1)? == 1, 1 + 7 * self.take(1)?);
            let mut listed = vec![self.take(width)?];
            if has_two {
                listed.push(self.take(8)?);
            }
            let is_plain = listed.iter().all(|&symbol| symbol < symbols);
            let counts = std::array::from_fn(|length| if length == 1 { listed.len() } else { 0 });
            return is_plain.then_some(Code { counts, symbols: listed });
        }
        let mut own = [0; LENGTH_ORDER.len()];
        for &symbol in &LENGTH_ORDER[..4 + self.take(4)?] {
            own[symbol] = self.take(3)?;
        }
        let (own, mut most) = (Code::new(&own), symbols);
        if self.take(1)? == 1 {
            let width = 2 + 2 * self.take(3)?;
            most = 2 + self.take(width)?;
        }
        let (mut lengths, mut last) = (Vec::new(), 8);
        while lengths.len() < symbols && most > 0 {
            let (length, times) = match self.symbol(&own)? {
                16 => (last, 3 + self.take(2)?),
                17 => (0, 3 + self.take(3)?),
                18 => (0, 11 + self.take(7)?),
                length => (length, 1),
            };
            lengths.extend(std::iter::repeat_n(length, times));
            (last, most) = (if length > 0 { length } else { last }, most - 1);
        }
        (lengths.len() <= symbols).then(|| Code::new(&lengths))
    }

    fn symbol(&mut self, code: &Code) -> Option<usize> {
        if let [only] = code.symbols[..] {
            return Some(only);
        }
        let (mut offset, mut passed) = (0, 0);
        for &count in &code.counts[1..] {
            offset = 2 * offset + self.take(1)?;
            if offset < count {
                return Some(code.symbols[passed + offset]);
            }
            (offset, passed) = (offset - count, passed + count);
        }
        None
    }
}
