//! Inducing points, and the collapsed bound on the evidence (Titsias 2009).

use std::f64::consts::TAU;

use rheplicant::{Field, Result};

use crate::cholesky::{diagonal, factor, identity, whiten};
use crate::regression::Given;
use crate::{Fields, Kernel, Points};

/// The best Gaussian for the process at the inducing points, in coordinates whitened by its prior.
pub(crate) struct Projection {
    /// The factor of that Gaussian's precision.
    pub inner: Field,
    /// Its mean, times the transpose of that factor.
    pub summary: Field,
    pub bound: Field,
}

impl Projection {
    /// `outer` is the factor of the kernel matrix of the `inducing` points.
    pub fn new(
        (kernel, points): (&Kernel, &Points),
        (inducing, outer): (&Points, &Field),
        data: &Given,
        values: &Fields,
    ) -> Result<Self> {
        let sd = data.sd.expand(data.residual.shape());
        let cross = kernel.between(&points.down(), &inducing.across(), values)?;
        let design = whiten(outer, &cross)? / sd.transpose();
        let inner = factor(&(design.transpose().matmul(&design) + identity(inducing.count())))?;
        let misfit = &data.residual / &sd;
        let summary = whiten(&inner, &misfit.matmul(&design))?;

        let variance = kernel.between(&points.across(), &points.across(), values)?;
        let unexplained = (variance / sd.square()).sum() - design.square().sum();
        let squares = misfit.square().sum() - summary.square().sum();
        let bound = (squares + unexplained + points.count() as f64 * TAU.ln()) * -0.5
            - sd.ln().sum()
            - diagonal(&inner).ln().sum();
        Ok(Self { inner, summary, bound })
    }
}
