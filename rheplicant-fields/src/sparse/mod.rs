//! Sparse matrices, and Gaussians with a sparse precision.

mod cholesky;
mod gaussian;

pub(crate) use cholesky::{Cholesky, Pattern};
pub(crate) use gaussian::{Gaussian, Null};
pub(crate) use rheplicant::slices::dot;

use rheplicant::{Array, Field, Shape, math};

use crate::Result;
use crate::error::{require, require_cells};

type Entry = (usize, usize, f64);

/// A matrix that stores only some of its entries. One that is given as zero is still stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Sparse {
    width: usize,
    /// Where each row begins in `columns` and `values`, and where the last ends.
    starts: Vec<usize>,
    columns: Vec<usize>,
    values: Vec<f64>,
}

impl Sparse {
    /// From entries `(row, column, value)`, counted from 0. Those in one place are added.
    pub fn new(shape: Shape, entries: impl IntoIterator<Item = Entry>) -> Result<Self> {
        shape.into_iter().try_for_each(require_cells)?;
        let entries: Vec<_> = entries.into_iter().collect();
        let fits = |&(i, j, value): &Entry| i < shape[0] && j < shape[1] && value.is_finite();
        if let Some((row, column, value)) = entries.iter().find(|entry| !fits(entry)) {
            let expected = format!("finite, and inside the {} x {} matrix", shape[0], shape[1]);
            require(false, &format!("the entry [{row}, {column}]"), value, expected)?;
        }
        Ok(Self::collect(shape, entries))
    }

    /// The entries of `matrix` that are not zero.
    pub fn from_dense(matrix: &Array) -> Result<Self> {
        let width = matrix.shape()[1];
        let kept = matrix.values().iter().enumerate().filter(|(_, value)| **value != 0.0);
        Self::new(matrix.shape(), kept.map(|(at, &value)| (at / width, at % width, value)))
    }

    pub(crate) fn collect(
        [height, width]: Shape,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|&(row, column, _)| (row, column));
        let (mut starts, mut columns, mut values) = (vec![0; height + 1], Vec::new(), Vec::new());
        for same in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            starts[same[0].0 + 1] += 1;
            columns.push(same[0].1);
            values.push(same.iter().map(|entry| entry.2).sum());
        }
        (0..height).for_each(|row| starts[row + 1] += starts[row]);
        Self { width, starts, columns, values }
    }

    pub(crate) fn diagonal(values: impl IntoIterator<Item = f64>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        let width = values.len();
        Self { width, starts: (0..=width).collect(), columns: (0..width).collect(), values }
    }

    pub(crate) fn identity(size: usize) -> Self {
        Self::diagonal(vec![1.0; size])
    }

    /// Rows and columns.
    pub fn shape(&self) -> Shape {
        [self.starts.len() - 1, self.width]
    }

    pub(crate) fn values(&self) -> &[f64] {
        &self.values
    }

    /// The columns and values of one row, in order.
    pub(crate) fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + Clone {
        let span = self.starts[row]..self.starts[row + 1];
        self.columns[span.clone()].iter().copied().zip(self.values[span].iter().copied())
    }

    /// The stored entries, row by row.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        (0..self.shape()[0]).flat_map(|i| self.row(i).map(move |(j, value)| (i, j, value)))
    }

    /// The place of an entry among those that are stored.
    pub(crate) fn position(&self, row: usize, column: usize) -> Option<usize> {
        let start = self.starts[row];
        Some(start + self.columns[start..self.starts[row + 1]].binary_search(&column).ok()?)
    }

    pub(crate) fn at(&self, row: usize, column: usize) -> f64 {
        self.position(row, column).map_or(0.0, |at| self.values[at])
    }

    /// `A x`.
    pub(crate) fn apply(&self, x: &[f64]) -> Vec<f64> {
        (0..self.shape()[0]).map(|i| self.row(i).map(|(j, value)| value * x[j]).sum()).collect()
    }

    /// `A^T y`, where `y` may stop short of the last rows.
    pub(crate) fn apply_transposed(&self, y: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.width];
        for (i, y) in y.iter().enumerate() {
            self.row(i).for_each(|(j, value)| sums[j] += value * y);
        }
        sums
    }

    /// `A x` for a row `x`, in tensor code: one gather for each entry of the fullest row.
    pub(crate) fn gather(&self, x: &Field) -> Field {
        let (rows, device) = (0..self.shape()[0], x.tensor().device());
        let term = |k: usize| {
            let (columns, values): (Vec<_>, Vec<_>) =
                rows.clone().map(|i| self.row(i).nth(k).unwrap_or((0, 0.0))).unzip();
            let picked = Field::from(x.tensor().select(1, math::indices(&columns, &device)));
            picked * Field::from(Array::row(values))
        };
        let fullest = rows.clone().map(|i| self.row(i).len()).max().unwrap_or(0);
        (1..fullest).fold(term(0), |sum, k| sum + term(k))
    }

    pub(crate) fn scaled(mut self, factor: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value *= factor);
        self
    }

    pub(crate) fn transposed(&self) -> Self {
        Self::collect([self.width, self.shape()[0]], self.entries().map(|(i, j, a)| (j, i, a)))
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self::collect(self.shape(), self.entries().chain(other.entries()))
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        let products =
            self.entries().flat_map(|(i, k, a)| other.row(k).map(move |(j, b)| (i, j, a * b)));
        Self::collect([self.shape()[0], other.width], products)
    }

    /// `A^T diag(weights) A`.
    pub(crate) fn gram(&self, weights: impl IntoIterator<Item = f64>) -> Self {
        self.transposed().times(&Self::diagonal(weights).times(self))
    }

    pub(crate) fn kronecker(&self, other: &Self) -> Self {
        let [height, width] = other.shape();
        let products = self.entries().flat_map(|(i, j, a)| {
            other.entries().map(move |(k, l, b)| (i * height + k, j * width + l, a * b))
        });
        Self::collect([self.shape()[0] * height, self.width * width], products)
    }

    /// The matrices in turn, each moved `down` and `across` past those before it, or not.
    pub(crate) fn join<'a>(parts: impl IntoIterator<Item = &'a Self>, moves: [bool; 2]) -> Self {
        let (mut entries, mut shape) = (Vec::new(), [0; 2]);
        for part in parts {
            let [top, left] = [0, 1].map(|axis| if moves[axis] { shape[axis] } else { 0 });
            entries.extend(part.entries().map(|(i, j, value)| (top + i, left + j, value)));
            shape = [top + part.shape()[0], left + part.width];
        }
        Self::collect(shape, entries)
    }
}
