//! Which number of a matrix a lane holds, as its `value`th. A test compares these with NVIDIA's.

/// The row of A, plus 16 times the column.
pub fn a(lane: usize, value: usize) -> usize {
    lane / 4 + value / 2 % 2 * 8 + 16 * (lane % 4 * 2 + value % 2 + value / 4 * 8)
}

/// The column of B, plus 8 times the row.
pub fn b(lane: usize, value: usize) -> usize {
    lane / 4 + 8 * (lane % 4 * 2 + value % 2 + value / 2 * 8)
}

/// The row of the sums, plus 16 times the column.
pub fn sums(lane: usize, value: usize) -> usize {
    lane / 4 + value / 2 * 8 + 16 * (lane % 4 * 2 + value % 2)
}

/// For `ldmatrix`: 8 times the lane that names a row, plus the place in that row.
pub fn rows(lane: usize, value: usize) -> usize {
    8 * lane + value
}

pub fn plain(lane: usize, value: usize) -> usize {
    rows(value / 2 * 8 + lane / 4, lane % 4 * 2 + value % 2)
}

pub fn transposed(lane: usize, value: usize) -> usize {
    rows(value / 2 * 8 + lane % 4 * 2 + value % 2, lane / 4)
}
