//! The square-root information form: a triangular `R` with `R^T R` the information matrix.
//!
//! `R` comes from QR, never from the normal equations, whose condition number is the square. It has
//! the shape of an arrow: many small groups, such as the four noise waves of each channel, which do
//! not touch each other, and a few global unknowns, which may touch them all.

use std::sync::Arc;

use faer::Mat;
use rheplicant::slices::{add_scaled, dot};

/// Which unknowns are local to a group, and which global.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Layout {
    pub groups: usize,
    /// The position in a flat vector of local unknown `k` of group `g`, at `k * groups + g`.
    pub local: Vec<usize>,
    pub global: Vec<usize>,
}

impl Layout {
    /// The local unknowns in each group.
    pub fn depth(&self) -> usize {
        self.local.len() / self.groups
    }

    /// The columns in a group's rows: its own unknowns, then the global ones.
    pub fn width(&self) -> usize {
        self.depth() + self.global.len()
    }

    /// For each column, the vector of length `dim` that marks its unknowns: one of every group, or a global one.
    pub fn tangents(&self, dim: usize) -> impl Iterator<Item = Vec<f64>> {
        self.local.chunks(self.groups).chain(self.global.chunks(1)).map(move |ones| {
            let mut tangent = vec![0.0; dim];
            ones.iter().for_each(|&at| tangent[at] = 1.0);
            tangent
        })
    }
}

/// An upper-triangular square root `R` of an information matrix.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Factor {
    #[serde(serialize_with = "Layout::serialize", deserialize_with = "shared")]
    pub(crate) layout: Arc<Layout>,
    /// Row `k`, column `j` of every group, at `(k * width + j) * groups`.
    local: Vec<f64>,
    /// The rows of the global unknowns.
    pub(crate) global: Vec<Vec<f64>>,
}

fn shared<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<Layout>, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(Arc::new)
}

impl Factor {
    /// No information.
    pub(crate) fn zero(layout: Arc<Layout>) -> Self {
        let count = layout.global.len();
        Self {
            local: vec![0.0; layout.local.len() * layout.width()],
            global: vec![vec![0.0; count]; count],
            layout,
        }
    }

    /// From the entries on and above the diagonal, row by row. A local row has one for each group.
    pub(super) fn from_triangle<'a>(
        layout: Arc<Layout>,
        entries: impl Iterator<Item = &'a [f64]>,
    ) -> Self {
        let (groups, depth, width) = (layout.groups, layout.depth(), layout.width());
        let mut factor = Self::zero(layout);
        for ((k, j), entry) in (0..width).flat_map(|k| (k..width).map(move |j| (k, j))).zip(entries)
        {
            match k.checked_sub(depth) {
                None => factor.local[(k * width + j) * groups..][..groups].copy_from_slice(entry),
                Some(row) => factor.global[row][j - depth] = entry[0],
            }
        }
        factor
    }

    /// Independent unknowns with these precisions.
    pub(crate) fn diagonal(precision: &[f64]) -> Self {
        let layout = Layout {
            groups: precision.len(),
            local: (0..precision.len()).collect(),
            global: Vec::new(),
        };
        Self::zero(Arc::new(layout)).with_ridge(precision)
    }

    /// The factor of a square design matrix.
    pub(crate) fn from_rows(count: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self::dense(Mat::from_fn(count, count, entry).as_ref(), 0.0)
    }

    /// The factor of a design matrix with no structure, and of `ridge` times the identity under it.
    pub(crate) fn dense(rows: faer::MatRef<f64>, ridge: f64) -> Self {
        let global = (0..rows.ncols()).collect();
        let mut factor = Self::zero(Arc::new(Layout { groups: 1, local: Vec::new(), global }));
        factor.global.iter_mut().enumerate().for_each(|(i, row)| row[i] = ridge);
        factor.absorb_global(rows.nrows(), |i, j| rows[(i, j)]);
        factor
    }

    /// The number of unknowns.
    pub fn dim(&self) -> usize {
        self.layout.local.len() + self.layout.global.len()
    }

    /// Entry `(k, j)` of every group's rows.
    pub(crate) fn entry(&self, k: usize, j: usize) -> &[f64] {
        &self.local[(k * self.layout.width() + j) * self.layout.groups..][..self.layout.groups]
    }

    /// Adds rows of a design matrix, given by column. In each column, which is overwritten, value
    /// `i` belongs to group `i % groups`.
    pub(crate) fn absorb(&mut self, columns: &mut [Vec<f64>]) {
        let (groups, depth) = (self.layout.groups, self.layout.depth());
        // Enough rows to pay for a pass over R, and few enough to stay in cache.
        let chunk = (8192.max(4 * self.global.len()) / groups).max(16) * groups;
        for start in (0..columns[0].len()).step_by(chunk) {
            let end = columns[0].len().min(start + chunk);
            let mut parts: Vec<&mut [f64]> =
                columns.iter_mut().map(|column| &mut column[start..end]).collect();
            (0..depth).for_each(|k| self.reflect(k, &mut parts));
            self.absorb_global(end - start, |row, j| parts[depth + j][row]);
        }
    }

    /// A Householder reflection in every group at once, which clears column `k` into row `k` of R.
    fn reflect(&mut self, k: usize, columns: &mut [&mut [f64]]) {
        let (groups, width) = (self.layout.groups, self.layout.width());
        let products = |a: &[f64], b: &[f64]| {
            let mut sums = vec![0.0; groups];
            for (a, b) in a.chunks(groups).zip(b.chunks(groups)) {
                sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
            }
            sums
        };
        let (pivot, later) = columns[k..].split_first_mut().expect("k is a column");
        let (diagonal, row) =
            self.local[(k * width + k) * groups..(k + 1) * width * groups].split_at_mut(groups);
        let norms: Vec<f64> = products(pivot, pivot)
            .iter()
            .zip(&*diagonal)
            .map(|(sum, r)| (sum + r * r).sqrt())
            .collect();
        for (column, row) in later.iter_mut().zip(row.chunks_mut(groups)) {
            let mut shifts = products(pivot, column);
            for g in 0..groups {
                if norms[g] != 0.0 {
                    let head = diagonal[g] + norms[g];
                    shifts[g] = (head * row[g] + shifts[g]) / (norms[g] * head);
                    row[g] = shifts[g] * head - row[g];
                }
            }
            for (column, pivot) in column.chunks_mut(groups).zip(pivot.chunks(groups)) {
                column
                    .iter_mut()
                    .zip(pivot.iter().zip(&shifts))
                    .for_each(|(value, (pivot, shift))| *value -= shift * pivot);
            }
        }
        diagonal.copy_from_slice(&norms);
    }

    fn absorb_global(&mut self, rows: usize, entry: impl Fn(usize, usize) -> f64) {
        super::root::absorb(&mut self.global, rows, entry);
    }

    /// With `precision` added along the diagonal of the information matrix.
    pub fn with_ridge(&self, precision: &[f64]) -> Self {
        let (mut sum, layout) = (self.clone(), &*self.layout);
        if !layout.local.is_empty() {
            let mut columns = vec![vec![0.0; layout.local.len()]; layout.width()];
            layout
                .local
                .iter()
                .enumerate()
                .for_each(|(i, &at)| columns[i / layout.groups][i] = precision[at].sqrt());
            sum.absorb(&mut columns);
        }
        sum.absorb_global(layout.global.len(), |i, j| {
            if i == j { precision[layout.global[i]].sqrt() } else { 0.0 }
        });
        sum
    }

    /// With a standard normal prior on every unknown.
    pub(crate) fn with_unit_prior(&self) -> Self {
        self.with_ridge(&vec![1.0; self.dim()])
    }

    /// Each entry of `R` that can be other than zero: its row, its column and its value.
    fn entries(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let (Layout { groups, local, global }, depth) = (&*self.layout, self.layout.depth());
        let own = (0..depth)
            .flat_map(move |k| (k..self.layout.width()).map(move |j| (k, j)))
            .flat_map(move |(k, j)| {
                let column = move |g: usize| {
                    if j < depth { local[j * groups + g] } else { global[j - depth] }
                };
                self.entry(k, j)
                    .iter()
                    .enumerate()
                    .map(move |(g, &value)| (local[k * groups + g], column(g), value))
            });
        own.chain(self.global.iter().zip(global).flat_map(move |(row, &at)| {
            row.iter().zip(global).map(move |(&value, &column)| (at, column, value))
        }))
    }

    /// `R x`: a step in standard deviations.
    pub fn apply(&self, x: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; x.len()];
        self.entries().for_each(|(row, column, value)| product[row] += value * x[column]);
        product
    }

    /// The square roots of the information matrix's diagonal.
    pub(crate) fn column_norms(&self) -> Vec<f64> {
        let mut squares = vec![0.0; self.dim()];
        self.entries().for_each(|(_, column, value)| squares[column] += value * value);
        squares.into_iter().map(f64::sqrt).collect()
    }

    pub(crate) fn to_matrix(&self) -> Mat<f64> {
        let mut matrix = Mat::zeros(self.dim(), self.dim());
        self.entries().for_each(|(row, column, value)| matrix[(row, column)] = value);
        matrix
    }

    pub(crate) fn inverse_matrix(&self) -> Mat<f64> {
        let mut inverse = Mat::identity(self.dim(), self.dim());
        if self.layout.local.is_empty() {
            self.to_matrix().solve_upper_triangular_in_place(inverse.as_mut());
            return inverse;
        }
        (0..self.dim()).for_each(|j| self.solve(inverse.col_as_slice_mut(j)));
        inverse
    }

    /// The covariance of the unknowns at `positions`.
    pub(crate) fn covariance_of(&self, positions: &[usize]) -> Mat<f64> {
        let columns: Vec<_> = positions.iter().map(|&at| self.covariance_column(at)).collect();
        Mat::from_fn(positions.len(), positions.len(), |i, j| columns[j][positions[i]])
    }

    /// The factor of the unknowns at `positions`, with the others integrated out.
    pub(crate) fn marginal(&self, positions: &[usize]) -> Option<Self> {
        let count = positions.len();
        let mut rows = Mat::<f64>::identity(count, count);
        self.covariance_of(positions)
            .llt(faer::Side::Lower)
            .ok()?
            .L()
            .solve_lower_triangular_in_place(rows.as_mut());
        Some(Self::dense(rows.as_ref(), 0.0))
    }

    /// The factor of the unknowns at `positions`, with the others held, if it is small.
    pub(crate) fn given_rest(&self, positions: &[usize]) -> Option<Self> {
        let (dim, count) = (self.dim(), positions.len());
        if dim * count > 1 << 24 {
            return None;
        }
        let axis = |&at: &usize| (0..dim).map(|i| f64::from(i == at)).collect::<Vec<_>>();
        let columns: Vec<_> = positions.iter().map(|at| self.apply(&axis(at))).collect();
        Some(Self::dense(Mat::from_fn(dim, count, |i, j| columns[j][i]).as_ref(), 0.0))
    }

    /// `x = R^-1 x`, which turns white noise into a draw with covariance `(R^T R)^-1`.
    pub fn solve(&self, x: &mut [f64]) {
        let Layout { groups, local, global } = &*self.layout;
        let depth = self.layout.depth();
        self.on_globals(x, |x| {
            for (i, row) in self.global.iter().enumerate().rev() {
                x[i] = (x[i] - dot(&row[i + 1..], &x[i + 1..])) / row[i];
            }
        });
        for (k, own) in local.chunks(*groups).enumerate().rev() {
            for (j, other) in local.chunks(*groups).enumerate().skip(k + 1) {
                self.entry(k, j)
                    .iter()
                    .zip(own.iter().zip(other))
                    .for_each(|(r, (&own, &other))| x[own] -= r * x[other]);
            }
            for (j, &other) in global.iter().enumerate() {
                self.entry(k, depth + j)
                    .iter()
                    .zip(own)
                    .for_each(|(r, &own)| x[own] -= r * x[other]);
            }
            self.entry(k, k).iter().zip(own).for_each(|(r, &own)| x[own] /= r);
        }
    }

    /// `x = R^-T x`, which turns a gradient into a distance in standard deviations.
    pub fn solve_transposed(&self, x: &mut [f64]) {
        let Layout { groups, local, global } = &*self.layout;
        let depth = self.layout.depth();
        for (k, own) in local.chunks(*groups).enumerate() {
            self.entry(k, k).iter().zip(own).for_each(|(r, &own)| x[own] /= r);
            for (j, other) in local.chunks(*groups).enumerate().skip(k + 1) {
                self.entry(k, j)
                    .iter()
                    .zip(own.iter().zip(other))
                    .for_each(|(r, (&own, &other))| x[other] -= r * x[own]);
            }
            for (j, &other) in global.iter().enumerate() {
                x[other] -= self
                    .entry(k, depth + j)
                    .iter()
                    .zip(own)
                    .map(|(r, &own)| r * x[own])
                    .sum::<f64>();
            }
        }
        self.on_globals(x, |x| {
            for (i, row) in self.global.iter().enumerate() {
                x[i] /= row[i];
                let solved = x[i];
                add_scaled(&mut x[i + 1..], -solved, &row[i + 1..]);
            }
        });
    }

    /// Runs `job` on the global unknowns of `x`, side by side.
    fn on_globals(&self, x: &mut [f64], job: impl FnOnce(&mut [f64])) {
        let global = &self.layout.global;
        if global.is_sorted_by(|a, b| a + 1 == *b) {
            return job(&mut x[global.first().map_or(0, |&first| first)..][..global.len()]);
        }
        let mut gathered: Vec<_> = global.iter().map(|&at| x[at]).collect();
        job(&mut gathered);
        global.iter().zip(gathered).for_each(|(&at, value)| x[at] = value);
    }

    /// `x = (R^T R)^-1 x`. Returns the old `x` times the new: a squared distance, for a gradient.
    pub fn solve_both(&self, x: &mut [f64]) -> f64 {
        self.solve_transposed(x);
        let squared = dot(x, x);
        self.solve(x);
        squared
    }

    /// `ln det R`: half the log-determinant of the information matrix.
    pub fn log_det(&self) -> f64 {
        let local = (0..self.layout.depth()).flat_map(|k| self.entry(k, k));
        local.chain(self.global.iter().enumerate().map(|(i, row)| &row[i])).map(|r| r.ln()).sum()
    }

    /// The columns of `R^-1`. The groups' own columns do not overlap, so they come merged.
    pub(crate) fn inverse_columns(&self) -> impl Iterator<Item = Vec<f64>> {
        self.layout.tangents(self.dim()).map(|mut column| {
            self.solve(&mut column);
            column
        })
    }

    /// The diagonal of the covariance `(R^T R)^-1`.
    pub fn variances(&self) -> Vec<f64> {
        self.inverse_columns().fold(vec![0.0; self.dim()], |mut sums, column| {
            sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += value * value);
            sums
        })
    }

    /// One column of the covariance.
    pub fn covariance_column(&self, index: usize) -> Vec<f64> {
        let mut column = vec![0.0; self.dim()];
        column[index] = 1.0;
        self.solve_both(&mut column);
        column
    }
}
