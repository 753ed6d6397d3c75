//! The directions about which a factor holds no information, found one group at a time.

use faer::{Col, Mat};
use rheplicant::slices::{add_scaled, dot};

use super::Factor;
use crate::Result;

/// Up to this many unknowns, the singular values are those of the whole matrix.
const DENSE: usize = 400;

/// A unit vector, as the positions and values of the entries that can be other than zero.
pub(crate) type Direction = Vec<(usize, f64)>;

/// The analysis of a design matrix whose columns are scaled to unit length.
pub(crate) struct NullSpace {
    pub column_norms: Vec<f64>,
    /// In descending order.
    pub singular_values: Vec<f64>,
    pub threshold: f64,
    /// Orthonormal, with those that move global unknowns first.
    pub directions: Vec<Direction>,
}

/// `U`, the singular values and `V` of a matrix that is at least as tall as it is wide.
fn svd(matrix: &Mat<f64>) -> Result<(Mat<f64>, Vec<f64>, Mat<f64>)> {
    let svd = matrix
        .thin_svd()
        .map_err(|_| rheplicant::Error::setting("the Jacobian", "not finite", "finite"))?;
    Ok((svd.U().to_owned(), svd.S().column_vector().iter().copied().collect(), svd.V().to_owned()))
}

impl Factor {
    /// A singular value counts as zero unless it exceeds `rtol` times the largest.
    pub(crate) fn null_space(&self, rtol: f64) -> Result<NullSpace> {
        let (layout, column_norms) = (&*self.layout, self.column_norms());
        let (depth, count) = (layout.depth(), layout.global.len());
        let scale = |at: usize| if column_norms[at] > 0.0 { column_norms[at].recip() } else { 1.0 };
        let own = |k: usize, group: usize| layout.local[k * layout.groups + group];
        let groups = (0..if depth > 0 { layout.groups } else { 0 }).map(|group| {
            let (u, values, v) = svd(&Mat::from_fn(depth, depth, |k, j| {
                self.entry(k, j)[group] * scale(own(j, group))
            }))?;
            let ties = u.transpose()
                * Mat::from_fn(depth, count, |k, j| {
                    self.entry(k, depth + j)[group] * scale(layout.global[j])
                });
            Ok((values, v, ties))
        });
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let mut shared: Vec<Vec<f64>> = self
            .global
            .iter()
            .map(|row| row.iter().zip(&layout.global).map(|(r, &at)| r * scale(at)).collect())
            .collect();
        let stacked = |rows: &[Vec<f64>]| {
            if count > 0 {
                svd(&Mat::from_fn(rows.len(), count, |i, j| rows[i][j])).map(Some)
            } else {
                Ok(None)
            }
        };

        let mut singular_values = match self.dim() {
            dim @ ..=DENSE => svd(&(self.to_matrix() * Col::from_fn(dim, scale).as_diagonal()))?.1,
            _ => groups
                .iter()
                .flat_map(|group| group.0.clone())
                .chain(stacked(&shared)?.into_iter().flat_map(|parts| parts.1))
                .collect(),
        };
        singular_values.sort_by(|a, b| b.total_cmp(a));
        let threshold = rtol * singular_values[0];

        let mut local = Vec::new();
        for (group, (values, v, ties)) in groups.iter().enumerate() {
            for k in (0..depth).filter(|&k| values[k] <= threshold) {
                local.push((0..depth).map(|j| (own(j, group), v[(j, k)])).collect());
                // The group's own unknowns cannot absorb this row, so it constrains the global ones.
                shared.push(ties.row(k).iter().copied().collect());
            }
        }
        let mut found: Vec<Vec<f64>> = Vec::new();
        if let Some((_, values, v)) = stacked(&shared)? {
            let null = v.subcols(
                values.partition_point(|&value| value > threshold),
                values.iter().filter(|&&value| value <= threshold).count(),
            );
            // Starting from each global unknown in turn gives directions that a reader can name.
            for j in 0..count {
                let (moved, mut direction) =
                    (null * null.row(j).transpose(), vec![0.0; self.dim()]);
                layout
                    .global
                    .iter()
                    .zip(moved.iter())
                    .for_each(|(&at, &value)| direction[at] = value);
                for (group, (values, v, ties)) in groups.iter().enumerate() {
                    let pushed = ties * &moved;
                    let undo = v * Col::from_fn(depth, |k| {
                        if values[k] > threshold { -pushed[k] / values[k] } else { 0.0 }
                    });
                    (0..depth).for_each(|k| direction[own(k, group)] = undo[k]);
                }
                for earlier in found.iter().chain(&found) {
                    let overlap = dot(earlier, &direction);
                    add_scaled(&mut direction, -overlap, earlier);
                }
                let length = dot(&direction, &direction).sqrt();
                if found.len() < null.ncols() && length > 1e-6 {
                    found.push(direction.iter().map(|value| value / length).collect());
                }
            }
        }
        let directions = found
            .into_iter()
            .map(|dense| dense.into_iter().enumerate().collect())
            .chain(local)
            .collect();
        Ok(NullSpace { column_norms, singular_values, threshold, directions })
    }
}
