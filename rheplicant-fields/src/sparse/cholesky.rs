//! The sparse Cholesky factor, from faer, and the part of the inverse that it gives cheaply.

use std::ops::Range;
use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{
    SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Par, Side};

use super::Sparse;
use crate::error::require;
use crate::{Error, Result};

/// The most entries in a factor: 2 GiB.
const MAX_FILL: usize = 1 << 28;

/// Where a symmetric matrix has entries, and so where its factor does. It serves any values.
#[derive(Debug)]
pub(crate) struct Pattern {
    lower: Sparse,
    symbolic: SymbolicCholesky<usize>,
    /// The unknown in each place of the order of elimination, and the place of each unknown.
    order: Vec<usize>,
    place: Vec<usize>,
    /// For each column of the factor, from its diagonal down: its span of `rows`, and where its
    /// values begin. The columns of a supernode share their rows.
    columns: Vec<(Range<usize>, usize)>,
    rows: Vec<usize>,
}

fn by_column(lower: &Sparse) -> SymbolicSparseColMatRef<'_, usize> {
    let size = lower.width;
    SymbolicSparseColMatRef::new_checked(size, size, &lower.starts, None, &lower.columns)
}

impl Pattern {
    /// The diagonal, and these places with their mirror images.
    pub fn new(size: usize, places: impl Iterator<Item = (usize, usize)>) -> Result<Arc<Self>> {
        let places = (0..size).map(|i| (i, i)).chain(places.filter(|(i, j)| i != j));
        let lower = Sparse::collect([size; 2], places.map(|(i, j)| (i.max(j), i.min(j), 0.0)));
        let too_full = |found: String| {
            let expected = format!("at most {MAX_FILL}; use fewer nodes");
            rheplicant::Error::setting("the number of entries in the factor", found, expected)
        };
        let (ordering, settings) = (SymmetricOrdering::Amd, Default::default());
        let symbolic =
            factorize_symbolic_cholesky(by_column(&lower), Side::Upper, ordering, settings)
                .map_err(|error| too_full(error.to_string()))?;
        if symbolic.len_val() > MAX_FILL {
            return Err(too_full(symbolic.len_val().to_string()).into());
        }
        let (mut columns, mut rows) = (Vec::with_capacity(size), Vec::new());
        match symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(factor) => {
                columns.extend(factor.col_ptr().windows(2).map(|at| (at[0]..at[1], at[0])));
                rows.extend(factor.row_idx());
            }
            SymbolicCholeskyRaw::Supernodal(factor) => {
                for node in 0..factor.n_supernodes() {
                    let own = factor.supernode_begin()[node]..factor.supernode_end()[node];
                    let (first, values) = (rows.len(), factor.col_ptr_for_val()[node]);
                    rows.extend(
                        own.clone().chain(factor.supernode(node).pattern().iter().copied()),
                    );
                    let (end, height) = (rows.len(), rows.len() - first);
                    columns
                        .extend((0..own.len()).map(|k| (first + k..end, values + k * height + k)));
                }
            }
        }
        let (order, place) = symbolic.perm().expect("the unknowns were reordered").arrays();
        let (order, place) = (order.to_vec(), place.to_vec());
        Ok(Arc::new(Self { lower, symbolic, order, place, columns, rows }))
    }

    pub fn of(matrix: &Sparse) -> Result<Arc<Self>> {
        Self::new(matrix.width, matrix.entries().map(|(i, j, _)| (i, j)))
    }

    pub fn size(&self) -> usize {
        self.order.len()
    }

    /// The places on and below the diagonal, in the order in which their values are listed.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.lower.entries().map(|(i, j, _)| (i, j))
    }

    pub fn count(&self) -> usize {
        self.lower.values.len()
    }

    /// Where a place of the pattern comes in that order.
    pub fn position(&self, i: usize, j: usize) -> usize {
        self.lower.position(i.max(j), i.min(j)).expect("the place is in the pattern")
    }

    /// The values of a symmetric matrix in that order.
    pub fn values(&self, matrix: &Sparse) -> Vec<f64> {
        let mut values = vec![0.0; self.count()];
        let lower = matrix.entries().filter(|(i, j, _)| i >= j);
        lower.for_each(|(i, j, value)| values[self.position(i, j)] = value);
        values
    }

    /// The rows of a column of the factor, and their span of its values.
    fn column(&self, column: usize) -> (&[usize], Range<usize>) {
        let (rows, first) = &self.columns[column];
        (&self.rows[rows.clone()], *first..first + rows.len())
    }
}

/// `L` with `L L^T` the matrix, once its unknowns are in the order of elimination.
#[derive(Debug)]
pub(crate) struct Cholesky {
    pub pattern: Arc<Pattern>,
    values: Vec<f64>,
}

impl Cholesky {
    /// `entries` follow [`Pattern::places`].
    pub fn new(pattern: &Arc<Pattern>, entries: &[f64]) -> Result<Self> {
        let refusal = || Error::NotPositive("the precision matrix".into());
        let bad = entries.iter().find(|value| !value.is_finite());
        require(bad.is_none(), "an entry of the precision", bad.unwrap_or(&0.0), "finite")?;
        let (symbolic, matrix) =
            (&pattern.symbolic, SparseColMatRef::new(by_column(&pattern.lower), entries));
        let mut values = vec![0.0; symbolic.len_val()];
        let room = symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        symbolic
            .factorize_numeric_llt(
                &mut values,
                matrix,
                Side::Upper,
                Default::default(),
                Par::Seq,
                MemStack::new(&mut MemBuffer::new(room)),
                Default::default(),
            )
            .map_err(|_| refusal())?;
        // A singular matrix can leave a pivot that is positive by rounding alone.
        let is_real = |(k, &i): (usize, &usize)| {
            values[pattern.columns[k].1].powi(2) > 1e-14 * entries[pattern.position(i, i)]
        };
        match pattern.order.iter().enumerate().all(is_real) {
            true => Ok(Self { pattern: pattern.clone(), values }),
            false => Err(refusal()),
        }
    }

    /// The log-determinant of the matrix.
    pub fn log_det(&self) -> f64 {
        self.pattern.columns.iter().map(|column| 2.0 * self.values[column.1].ln()).sum()
    }

    /// `L^-1 b`: the transpose of [`colour`](Self::colour).
    pub fn reduce(&self, b: &[f64]) -> Vec<f64> {
        let mut y: Vec<_> = self.pattern.order.iter().map(|&i| b[i]).collect();
        for j in 0..y.len() {
            let (rows, span) = self.pattern.column(j);
            let column = &self.values[span];
            let own = y[j] / column[0];
            y[j] = own;
            rows.iter().zip(column).skip(1).for_each(|(&i, value)| y[i] -= value * own);
        }
        y
    }

    /// `L^-T z`, which turns white noise into a draw whose precision is the matrix.
    pub fn colour(&self, mut z: Vec<f64>) -> Vec<f64> {
        for j in (0..z.len()).rev() {
            let (rows, span) = self.pattern.column(j);
            let column = &self.values[span];
            let known: f64 = rows.iter().zip(column).skip(1).map(|(&i, value)| value * z[i]).sum();
            z[j] = (z[j] - known) / column[0];
        }
        self.pattern.place.iter().map(|&at| z[at]).collect()
    }

    /// `L^T x`: the inverse of [`colour`](Self::colour).
    pub fn whiten(&self, x: &[f64]) -> Vec<f64> {
        let product = |j: usize| {
            let (rows, span) = self.pattern.column(j);
            rows.iter().zip(&self.values[span]).map(|(&i, l)| l * x[self.pattern.order[i]]).sum()
        };
        (0..x.len()).map(product).collect()
    }

    pub fn solve(&self, b: &[f64]) -> Vec<f64> {
        self.colour(self.reduce(b))
    }

    /// The inverse of the matrix at [`Pattern::places`], by Takahashi's recursion.
    pub fn inverse(&self) -> Vec<f64> {
        let (pattern, size) = (&*self.pattern, self.pattern.size());
        let mut inverse = vec![0.0; self.values.len()];
        // One column of L, spread out, and its product with the part of the inverse that is known.
        let (mut spread, mut sums) = (vec![0.0; size], vec![0.0; size]);
        for j in (0..size).rev() {
            let (rows, span) = pattern.column(j);
            let (pivot, below) = (self.values[span.start], &rows[1..]);
            for (&i, value) in below.iter().zip(&self.values[span.start + 1..]) {
                (spread[i], sums[i]) = (value / pivot, 0.0);
            }
            for &k in below {
                let (others, known) = pattern.column(k);
                let (known, weight) = (&inverse[known], spread[k]);
                let mut own = known[0] * weight;
                for (&i, value) in others.iter().zip(known).skip(1) {
                    sums[i] += value * weight;
                    own += value * spread[i];
                }
                sums[k] += own;
            }
            inverse[span.start] = pivot.powi(-2);
            for (at, &i) in (span.start + 1..).zip(below) {
                inverse[at] = -sums[i];
                inverse[span.start] += sums[i] * std::mem::take(&mut spread[i]);
            }
        }
        let entry = |(i, j): (usize, usize)| {
            let (i, j) = (pattern.place[i], pattern.place[j]);
            let (rows, span) = pattern.column(i.min(j));
            inverse[span.start + rows.partition_point(|&row| row < i.max(j))]
        };
        pattern.places().map(entry).collect()
    }
}
