//! The curvature of a model with no data, all of whose information is in its factors.

use faer::{Mat, Side};

use super::Model;
use crate::target::Point;
use crate::{Evaluator, Factor, Result};

/// Each unknown costs a gradient.
const MAX_UNKNOWNS: usize = 32;
/// In standard coordinates.
const STEP: f64 = 1e-5;

impl Model {
    /// Whether [`by_differences`] stands in for the Fisher information, which is zero.
    pub(super) fn is_bare(&self) -> bool {
        let space = &self.joint.space;
        let dim = crate::latent::dimension(&space.sites);
        self.n_data() == 0 && !space.factors.is_empty() && dim <= MAX_UNKNOWNS
    }
}

/// A square root of minus the Hessian, less a unit prior. Away from a peak that may be indefinite,
/// so each eigenvalue counts by its size.
pub(super) fn by_differences(evaluator: &mut dyn Evaluator, at: &[f64]) -> Result<Option<Factor>> {
    let (dim, centre) = (at.len(), Point::new(evaluator, at.to_vec())?);
    let mut matrix = Mat::zeros(dim, dim);
    for j in 0..dim {
        let direction: Vec<_> = (0..dim).map(|i| f64::from(i == j)).collect();
        let moved = centre.moved(evaluator, &direction, STEP)?;
        if !(centre.value + moved.value).is_finite() {
            return Ok(None);
        }
        for (i, entry) in matrix.col_as_slice_mut(j).iter_mut().enumerate() {
            *entry = (centre.gradient[i] - moved.gradient[i]) / STEP - direction[i];
        }
    }
    let eigen = ((&matrix + matrix.transpose()) * 0.5).self_adjoint_eigen(Side::Lower);
    Ok(eigen.ok().map(|eigen| {
        let rows = Mat::from_fn(dim, dim, |k, i| eigen.S()[k].abs().sqrt() * eigen.U()[(i, k)]);
        Factor::dense(rows.as_ref(), 0.0)
    }))
}
