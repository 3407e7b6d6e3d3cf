//! The learnt vectors that tell a tower where a patch lies.

use penstock_backend::Tensor;
use penstock_picture::Size;

/// Rows of numbers. They are read as each picture is encoded, so they are not left in their file.
pub(super) struct Table {
    numbers: Vec<f32>,
    width: usize,
}

impl Table {
    pub fn new(tensor: &Tensor) -> Self {
        let table = Self { numbers: tensor.to_f32(), width: tensor.columns() };
        tensor.release();
        table
    }

    fn rows(&self) -> usize {
        self.numbers.len() / self.width
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.numbers[row * self.width..][..self.width]
    }
}

pub(super) enum Positions {
    /// A square table is laid over the tile, and a patch takes the cell that holds its corner.
    Nearest(Table),
    /// Likewise, with their corners aligned, and a patch blends the four cells around it.
    Bilinear(Table),
    /// The sum of a row for the patch's column, and one for its row.
    Summed([Table; 2]),
}

impl Positions {
    /// The most patches on a side.
    pub fn reach(&self) -> usize {
        if let Self::Summed([table, _]) = self { table.rows() } else { usize::MAX }
    }

    /// For the patch at `[x, y]` of a `grid` of patches.
    pub fn write(&self, [x, y]: [usize; 2], grid: Size, out: &mut [f32]) {
        match self {
            Self::Nearest(table) => {
                let side = table.rows().isqrt();
                out.copy_from_slice(
                    table.row(y * side / grid.height * side + x * side / grid.width),
                );
            }
            Self::Bilinear(table) => {
                let side = table.rows().isqrt();
                out.fill(0.0);
                for (row, of_row) in taps(y, grid.height, side) {
                    for (column, of_column) in taps(x, grid.width, side) {
                        add(out, table.row(row * side + column), of_row * of_column);
                    }
                }
            }
            Self::Summed([of_columns, of_rows]) => {
                out.copy_from_slice(of_columns.row(x));
                add(out, of_rows.row(y), 1.0);
            }
        }
    }
}

/// The two cells of `side` that lie around patch `at` of `count`, and their weights.
fn taps(at: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let exact = at as f32 * (side - 1) as f32 / (count - 1).max(1) as f32;
    let (first, share) = (exact as usize, exact.fract());
    [(first.min(side - 1), 1.0 - share), ((first + 1).min(side - 1), share)]
}

fn add(sums: &mut [f32], terms: &[f32], weight: f32) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term * weight;
    }
}
