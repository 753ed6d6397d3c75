//! The triangle of a dense QR factorisation, built up a few rows at a time.

use std::ops::Range;

use faer::Mat;
use pulp::{Arch, Simd, WithSimd};

/// From this many rows and columns, faer's blocked factorisation is the faster.
const BLOCKED: usize = 128;
/// The values that are reflected together, which fit the first cache.
const BLOCK_VALUES: usize = 4096;
/// A smaller sum of squares has lost digits to underflow.
const TINY: f64 = 1e-280;

/// An upper-triangular `R`, with no negative pivot, whose `R^T R` is the sum of `row^T row` over all
/// the rows that it has absorbed. It is the dense part of a [`Factor`](crate::Factor).
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Root(Vec<Vec<f64>>);

impl Root {
    /// No information on `dim` columns.
    pub fn zero(dim: usize) -> Self {
        Self(vec![vec![0.0; dim]; dim])
    }

    /// From its rows, if they make such a triangle.
    pub fn from_rows(rows: Vec<Vec<f64>>) -> Option<Self> {
        let fits = |(i, row): (usize, &Vec<f64>)| {
            row.len() == rows.len() && row[i] >= 0.0 && row[..i].iter().all(|&value| value == 0.0)
        };
        rows.iter().enumerate().all(fits).then_some(Self(rows))
    }

    /// The number of columns, and of rows.
    pub fn dim(&self) -> usize {
        self.0.len()
    }

    /// The rows.
    pub fn rows(&self) -> &[Vec<f64>] {
        &self.0
    }

    /// Whether every entry is finite.
    pub fn is_finite(&self) -> bool {
        self.0.iter().flatten().all(|value| value.is_finite())
    }

    /// The length of a column, which is its length in all the rows absorbed.
    pub fn norm(&self, column: usize) -> f64 {
        self.0[..=column].iter().map(|row| row[column] * row[column]).sum::<f64>().sqrt()
    }

    /// The rows and columns in `range`. Earlier columns are then projected out, and later ones ignored.
    pub fn block(&self, range: Range<usize>) -> Self {
        Self(self.0[range.clone()].iter().map(|row| row[range.clone()].to_vec()).collect())
    }

    /// Takes in `count` rows, whose values are `entry(row, column)`.
    pub fn absorb(&mut self, count: usize, entry: impl Fn(usize, usize) -> f64) {
        absorb(&mut self.0, count, entry);
    }

    /// Takes in `count` rows. `fill(column, first row, values)` writes part of a column.
    pub(crate) fn absorb_columns(&mut self, count: usize, fill: impl Fn(usize, usize, &mut [f64])) {
        absorb_columns(&mut self.0, count, fill);
    }

    /// Sets the last pivot to zero, and returns what it was. If the last column holds the data,
    /// that is the length of the residual.
    pub fn take_corner(&mut self) -> f64 {
        self.0.last_mut().and_then(|row| row.last_mut()).map_or(0.0, std::mem::take)
    }

    /// Takes each of the first `count` columns to lie in the span of those before it, if its pivot is
    /// within `tolerance` of its length. Its row becomes zero. Returns how many of them are left.
    pub fn drop_dependent(&mut self, count: usize, tolerance: f64) -> usize {
        let mut rank = 0;
        for k in 0..count {
            if self.0[k][k] > tolerance * self.norm(k) {
                rank += 1;
                continue;
            }
            let zeros = vec![0.0; self.dim()];
            let row = std::mem::replace(&mut self.0[k], zeros);
            self.absorb(1, |_, j| if j > k { row[j] } else { 0.0 });
        }
        rank
    }

    /// `x = R^-1 x`, for as many leading columns as `x` is long. A zero pivot gives zero.
    pub fn solve(&self, x: &mut [f64]) {
        for (i, row) in self.0[..x.len()].iter().enumerate().rev() {
            let known: f64 = row[i + 1..].iter().zip(&x[i + 1..]).map(|(r, x)| r * x).sum();
            x[i] = if row[i] == 0.0 { 0.0 } else { (x[i] - known) / row[i] };
        }
    }
}

pub(super) fn absorb(root: &mut [Vec<f64>], count: usize, entry: impl Fn(usize, usize) -> f64) {
    absorb_columns(root, count, |column, first, values| {
        values.iter_mut().zip(first..).for_each(|(value, row)| *value = entry(row, column));
    });
}

fn absorb_columns(root: &mut [Vec<f64>], count: usize, fill: impl Fn(usize, usize, &mut [f64])) {
    let dim = root.len();
    if dim == 0 || count == 0 {
        return;
    }
    if dim.min(count) >= BLOCKED {
        let most = 8192.max(4 * dim);
        for first in (0..count).step_by(most) {
            let height = dim + most.min(count - first);
            let mut stacked = Mat::from_fn(height, dim, |i, j| root.get(i).map_or(0.0, |r| r[j]));
            (0..dim).for_each(|j| fill(j, first, &mut stacked.col_as_slice_mut(j)[dim..]));
            let qr = stacked.qr();
            let r = qr.thin_R();
            for (i, row) in root.iter_mut().enumerate() {
                (i..dim).for_each(|j| row[j] = r[(i, j)] * r[(i, i)].signum());
            }
        }
        return;
    }
    let most = (BLOCK_VALUES / dim).next_multiple_of(32).clamp(BLOCKED, 512).min(count);
    // Seven more, to start on a cache line.
    let mut space = vec![0.0; most * dim + 7];
    let start = space.as_ptr().align_offset(64).min(7);
    for first in (0..count).step_by(most) {
        let height = most.min(count - first);
        let block = &mut space[start..][..height * dim];
        block.chunks_mut(height).enumerate().for_each(|(j, values)| fill(j, first, values));
        Arch::new().dispatch(Reflect { root, block, height });
    }
}

/// Householder reflections that clear a block of columns into the triangle above it.
struct Reflect<'a> {
    root: &'a mut [Vec<f64>],
    block: &'a mut [f64],
    height: usize,
}

impl WithSimd for Reflect<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { root, block, height } = self;
        for (k, row) in root.iter_mut().enumerate() {
            let (pivot, later) = block[k * height..].split_at_mut(height);
            let squares = dot(simd, pivot, pivot);
            if squares < TINY {
                continue;
            }
            let norm = (squares + row[k] * row[k]).sqrt();
            let head = row[k] + norm;
            let scale = (norm * head).recip();
            row[k] = norm;
            // Several products come before their updates, so that none waits for the last.
            for (columns, entries) in later.chunks_mut(8 * height).zip(row[k + 1..].chunks_mut(8)) {
                let mut shifts = [0.0; 8];
                for (j, entry) in entries.iter_mut().enumerate() {
                    let overlap = dot(simd, pivot, &columns[j * height..][..height]);
                    shifts[j] = (head * *entry + overlap) * scale;
                    *entry = shifts[j] * head - *entry;
                }
                for (column, shift) in columns.chunks_mut(height).zip(shifts) {
                    add_scaled(simd, column, -shift, pivot);
                }
            }
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (S::as_simd_f64s(a), S::as_simd_f64s(b));
    let ((a4, a), (b4, b)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [simd.splat_f64s(0.0); 4];
    for (a, b) in a4.iter().zip(b4) {
        for i in 0..4 {
            sums[i] = simd.mul_add_e_f64s(a[i], b[i], sums[i]);
        }
    }
    let mut sum = simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
    for (&a, &b) in a.iter().zip(b) {
        sum = simd.mul_add_e_f64s(a, b, sum);
    }
    let mut total = simd.reduce_sum_f64s(sum);
    for (a, b) in a_rest.iter().zip(b_rest) {
        total += a * b;
    }
    total
}

#[inline(always)]
fn add_scaled<S: Simd>(simd: S, y: &mut [f64], scale: f64, x: &[f64]) {
    let ((y, y_rest), (x, x_rest)) = (S::as_mut_simd_f64s(y), S::as_simd_f64s(x));
    let scales = simd.splat_f64s(scale);
    for (y, &x) in y.iter_mut().zip(x) {
        *y = simd.mul_add_e_f64s(scales, x, *y);
    }
    for (y, x) in y_rest.iter_mut().zip(x_rest) {
        *y += scale * x;
    }
}
