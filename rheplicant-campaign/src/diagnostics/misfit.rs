//! A point against all the nights together.

use rheplicant_infer::Values;

use crate::{DEPENDENT, Memory, Result};

/// A check fails beyond this many standard deviations: by chance, one in three million.
pub const SIGNIFICANT: f64 = 5.0;

/// The normal equivalent of a chi-squared (Wilson & Hilferty 1931).
pub(super) fn significance(chi2: f64, dof: usize) -> f64 {
    let variance = 2.0 / (9.0 * dof as f64);
    if dof == 0 { 0.0 } else { ((chi2 / dof as f64).cbrt() - 1.0 + variance) / variance.sqrt() }
}

impl Memory {
    /// By about how many standard deviations the prediction `at` a point, which should be the best
    /// fit, misses the nights together. Their own residuals cannot show this, since those leave
    /// every global and every coefficient of a basis free.
    pub fn misfit(&self, at: &Values) -> Result<f64> {
        let at = self.complete(at)?;
        let mut form = self.marginal(&at)?;
        let dim = form.dim();
        let rank = form.root.drop_dependent(dim, DEPENDENT);
        form.root.take_corner();
        form.constant = 0.0;
        Ok(significance(-2.0 * form.value(&self.coordinates(&at)?), rank).max(0.0))
    }
}
