//! Small least-squares fits of Legendre series, for preparing the data.

use faer::Mat;
use rheplicant::slices::dot;
use rheplicant::{Basis, Result};

/// The fits of some curves by every number of terms up to a limit, from one QR factor.
pub struct Series<'a> {
    x: &'a [f64],
    terms: usize,
    /// Of the basis, with the curves as further columns.
    triangle: Mat<f64>,
}

impl<'a> Series<'a> {
    pub fn fit(x: &'a [f64], curves: &[Vec<f64>], terms: usize) -> Result<Self> {
        let basis = Basis::Legendre.matrix_at(x, terms)?;
        let stacked = Mat::from_fn(x.len(), terms + curves.len(), |row, column| {
            column.checked_sub(terms).map_or_else(|| basis.at(row, column), |at| curves[at][row])
        });
        Ok(Self { x, terms, triangle: stacked.qr().thin_R().to_owned() })
    }

    /// The sum of squares that the first `terms` leave, over all curves.
    pub fn misfit(&self, terms: usize) -> f64 {
        self.triangle.get(terms.., self.terms..).squared_norm_l2()
    }

    /// Each curve's fit by the first `terms`, at `onto`, which must lie within the fitted range.
    pub fn at(&self, onto: &[f64], terms: usize) -> Result<Vec<Vec<f64>>> {
        let mut weights = self.triangle.get(..terms, self.terms..).to_owned();
        self.triangle.get(..terms, ..terms).solve_upper_triangular_in_place(weights.as_mut());
        // A basis is scaled to the range of its points, so the fitted ones go along.
        let basis = Basis::Legendre.matrix_at(&[onto, self.x].concat(), terms)?;
        let curve = |curve: usize| {
            (0..onto.len())
                .map(|at| dot(basis.row_values(at), weights.col_as_slice(curve)))
                .collect()
        };
        Ok((0..weights.ncols()).map(curve).collect())
    }
}
