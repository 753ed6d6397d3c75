//! A Gaussian with a sparse precision, under linear constraints.
//!
//! An intrinsic precision is singular until it is constrained. Pinning one node for each constraint
//! makes it factorisable. Conditioning on the constraints and then releasing the pins are both
//! changes of low rank, so the result is exact, and needs no jitter.

use std::sync::Arc;

use faer::{ColRef, Mat, Side};
use rheplicant::Stream;

use super::{Cholesky, Pattern, Sparse};
use crate::error::require;
use crate::{Error, Result};

/// The most values in a correction of low rank: 512 MiB.
const MAX_CORRECTION: usize = 1 << 26;

/// The directions in which a precision is zero.
#[derive(Clone, Debug)]
pub(crate) struct Null {
    /// A basis of them, in rows. The field is held at right angles to each.
    pub rows: Sparse,
    /// As many nodes, which fix those directions. Each has a precision of about the field's own.
    pub pins: Vec<(usize, f64)>,
}

impl Null {
    pub fn none(size: usize) -> Self {
        Self { rows: Sparse::collect([0, size], []), pins: Vec::new() }
    }

    /// Those of independent fields laid end to end, each with its precision multiplied so.
    pub fn join<'a>(parts: impl Iterator<Item = (&'a Self, f64)> + Clone) -> Self {
        let (mut pins, mut first) = (Vec::new(), 0);
        for (part, factor) in parts.clone() {
            pins.extend(part.pins.iter().map(|&(node, own)| (first + node, own * factor)));
            first += part.rows.width;
        }
        Self { rows: Sparse::join(parts.map(|part| &part.0.rows), [true; 2]), pins }
    }

    /// Those of the Kronecker product.
    pub fn kronecker(&self, other: &Self) -> Self {
        let (height, width) = (self.rows.width, other.rows.width);
        // A pinned row adds no direction that the others do not span.
        let is_free = |i: &usize| !other.pins.is_empty() && self.pins.iter().all(|pin| pin.0 != *i);
        let free: Vec<_> = (0..height).filter(is_free).collect();
        let picks = free.iter().enumerate().map(|(row, &i)| (row, i, 1.0));
        let picks = Sparse::collect([free.len(), height], picks);
        let rows = [self.rows.kronecker(&Sparse::identity(width)), picks.kronecker(&other.rows)];
        let down = self.pins.iter().flat_map(|&(i, a)| (0..width).map(move |j| (i * width + j, a)));
        let across =
            free.iter().flat_map(|i| other.pins.iter().map(move |p| (i * width + p.0, p.1)));
        Self { rows: Sparse::join(&rows, [true, false]), pins: down.chain(across).collect() }
    }

    /// The factor of a precision, given at [`Pattern::places`], with the pins in.
    pub fn pinned(&self, pattern: &Arc<Pattern>, mut entries: Vec<f64>) -> Result<Cholesky> {
        self.pins.iter().for_each(|&(node, own)| entries[pattern.position(node, node)] += own);
        Cholesky::new(pattern, &entries)
    }
}

/// Its covariance is that of `factor`, less `lost lost^T`, plus `gained gained^T`.
pub(crate) struct Gaussian {
    factor: Cholesky,
    lost: Mat<f64>,
    gained: Mat<f64>,
    /// The log-determinant of the precision within the constraints, plus that of the matrix of
    /// the constraints' products with each other.
    pub log_det: f64,
}

impl Gaussian {
    /// `entries` are those of the precision at [`Pattern::places`].
    pub fn new(pattern: &Arc<Pattern>, entries: Vec<f64>, null: &Null) -> Result<Self> {
        let (size, count) = (pattern.size(), null.pins.len());
        let (name, most) = ("the number of sum-to-zero constraints", MAX_CORRECTION / size);
        require(count <= most, name, count, format!("at most {most} for this many nodes"))?;
        let factor = null.pinned(pattern, entries)?;
        let (log_det, none) = (factor.log_det(), Mat::zeros(size, 0));
        let mut this = Self { factor, lost: none.clone(), gained: none, log_det };
        if count > 0 {
            let pins = null.pins.iter().enumerate().map(|(k, &(node, own))| (k, node, own.sqrt()));
            let pins = Sparse::collect([count, size], pins);
            this.lost = this.correction(&null.rows, |_, product| product)?;
            this.gained = this.correction(&pins, |identity, product| identity - product)?;
        }
        Ok(this)
    }

    /// `S U^T R^-T`, for the covariance `S` so far and `R R^T = middle(I, U S U^T)`.
    fn correction(&mut self, rows: &Sparse, middle: fn(f64, f64) -> f64) -> Result<Mat<f64>> {
        let [count, size] = rows.shape();
        let (mut images, mut small) = (Mat::zeros(size, count), Mat::zeros(count, count));
        for k in 0..count {
            let mut row = vec![0.0; size];
            rows.row(k).for_each(|(node, value)| row[node] = value);
            let image = self.solve(&row);
            for (l, product) in rows.apply(&image).into_iter().enumerate() {
                small[(l, k)] = middle(f64::from(k == l), product);
            }
            images.col_as_slice_mut(k).copy_from_slice(&image);
        }
        let root = small.llt(Side::Lower);
        let root = root.map_err(|_| Error::NotPositive("the constrained precision".into()))?;
        root.L().solve_lower_triangular_in_place(images.transpose_mut());
        self.log_det += (0..count).map(|k| 2.0 * root.L()[(k, k)].ln()).sum::<f64>();
        Ok(images)
    }

    /// The covariance times `b`.
    pub fn solve(&self, b: &[f64]) -> Vec<f64> {
        let mut x = self.factor.solve(b);
        for (part, sign) in [(&self.lost, -1.0), (&self.gained, 1.0)] {
            let change = part * (part.transpose() * ColRef::from_slice(b));
            x.iter_mut().zip(change.iter()).for_each(|(x, change)| *x += sign * change);
        }
        x
    }

    /// The covariance at [`Pattern::places`].
    pub fn covariance(&self) -> Vec<f64> {
        let mut entries = self.factor.inverse();
        for (part, sign) in [(&self.lost, -1.0), (&self.gained, 1.0)] {
            for column in (0..part.ncols()).map(|k| part.col_as_slice(k)) {
                let places = entries.iter_mut().zip(self.factor.pattern.places());
                places.for_each(|(entry, (i, j))| *entry += sign * column[i] * column[j]);
            }
        }
        entries
    }

    /// Something that makes draws about zero.
    pub fn sampler(&self) -> impl Fn(&mut Stream) -> Vec<f64> + Sync {
        // Conditioning takes these directions out of the white noise.
        let taken: Vec<_> =
            (0..self.lost.ncols()).map(|k| self.factor.whiten(self.lost.col_as_slice(k))).collect();
        move |stream| {
            let mut white = vec![0.0; self.lost.nrows()];
            let mut extra = vec![0.0; self.gained.ncols()];
            stream.fill_normal(&mut white);
            stream.fill_normal(&mut extra);
            for direction in &taken {
                let along = super::dot(direction, &white);
                white.iter_mut().zip(direction).for_each(|(z, unit)| *z -= along * unit);
            }
            let released = &self.gained * ColRef::from_slice(&extra);
            self.factor.colour(white).iter().zip(released.iter()).map(|(a, b)| a + b).collect()
        }
    }
}
