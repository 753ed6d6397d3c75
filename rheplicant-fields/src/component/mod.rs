//! Gaussian Markov random fields (Rue & Held 2005): Gaussians whose precision is sparse.

mod colouring;
mod intrinsic;
mod pencil;
mod prior;
mod structure;

use std::sync::{Arc, OnceLock};

use rheplicant::{Expr, Shape};

use colouring::Colouring;
pub(crate) use colouring::inverse_eigenvalues;
pub(crate) use intrinsic::Fixed;
use pencil::Law;
pub(crate) use pencil::Pencil;
pub(crate) use prior::require_mean;
pub(crate) use structure::Structure;

use crate::error::{require, require_cells};
use crate::geometry::require_layout;
use crate::{Geometry, Result, Sparse};

/// A Gaussian field `mean + sd * z`, where `z` has a sparse precision and, unless its constructor
/// says otherwise, a variance of about 1.
///
/// It converts into a [`Latent`](rheplicant_infer::Latent) of a model, and is an effect of a
/// [`LatentGaussian`](crate::LatentGaussian). Each argument is a number, or a formula in the latents
/// or hyperparameters declared earlier.
#[derive(Clone, Debug)]
pub struct Component {
    pub(crate) structure: Structure,
    pub(crate) shape: Shape,
    pub(crate) mean: Expr,
    pub(crate) sd: Expr,
    /// Made when a model first needs it, and shared by every mean and sd.
    colouring: Arc<OnceLock<Result<Colouring>>>,
}

impl Component {
    pub(crate) fn new(structure: Structure, shape: Shape) -> Self {
        Self { structure, shape, mean: 0.0.into(), sd: 1.0.into(), colouring: Arc::default() }
    }

    /// A row of independent values.
    pub fn iid(count: usize) -> Result<Self> {
        require_cells(count)?;
        Ok(Self::new(Structure::Iid(count), [1, count]))
    }

    /// A stationary row in which values `k` apart have the correlation `rho^k`.
    pub fn ar1(count: usize, rho: impl Into<Expr>) -> Result<Self> {
        Ok(Self { structure: Structure::Ar1(count, rho.into()), ..Self::iid(count)? })
    }

    /// A walk whose slope (`order` 1) or curvature (`order` 2) is white noise.
    ///
    /// It sums to zero, and the geometric mean of its variances is 1 (Sørbye & Rue 2014). On an open
    /// line that leaves out the trend of a second-order walk, whose rise from end to end has a
    /// standard deviation of 100, and so is all but free.
    pub fn random_walk(geometry: &Geometry, order: usize) -> Result<Self> {
        require((1..=2).contains(&order), "the order of a random walk", order, "1 or 2")?;
        Ok(Self::new(Structure::Fixed(Fixed::walk(geometry, order)?.into()), geometry.shape()))
    }

    /// Each cell scatters about the mean of its neighbours: the first-order walk. Each connected part
    /// sums to zero and is scaled on its own, and a cell with no neighbour is independent.
    pub fn besag(geometry: &Geometry) -> Result<Self> {
        Self::random_walk(geometry, 1)
    }

    /// A Besag field and independent values together, of which the first has the share `mixing` of
    /// the variance (Riebler et al. 2016).
    pub fn bym2(geometry: &Geometry, mixing: impl Into<Expr>) -> Result<Self> {
        let structure = Structure::Bym2(Fixed::walk(geometry, 1)?.into(), mixing.into());
        Ok(Self::new(structure, geometry.shape()))
    }

    /// The proper conditional autoregression, whose precision is `N - rho A`: `A` marks neighbours,
    /// and `N` counts them. It is not scaled.
    pub fn car(geometry: &Geometry, rho: impl Into<Expr>) -> Result<Self> {
        Self::pencil(geometry, Law::Car, 1, rho.into())
    }

    /// Leroux's field, whose precision is `(1 - mixing) I + mixing (N - A)`. It is not scaled.
    pub fn leroux(geometry: &Geometry, mixing: impl Into<Expr>) -> Result<Self> {
        Self::pencil(geometry, Law::Leroux, 1, mixing.into())
    }

    /// The Matérn field of smoothness `order - dimension / 2`, from its stochastic differential
    /// equation (Lindgren et al. 2011). Values `range` apart have a correlation near 0.14. The
    /// variance doubles within about half a range of an edge.
    pub fn matern(geometry: &Geometry, order: usize, range: impl Into<Expr>) -> Result<Self> {
        let dimension = geometry.dimension();
        let expected = format!("at least {dimension} here, for a finite variance");
        require(order >= dimension, "the order", order, expected)?;
        Self::pencil(geometry, Law::Matern(dimension), order, range.into())
    }

    /// The precision `M (M^-1 (M + length^2 K))^order`.
    pub(crate) fn wiener(geometry: &Geometry, order: usize, length: f64) -> Result<Self> {
        Self::pencil(geometry, Law::Wiener, order, length.into())
    }

    fn pencil(geometry: &Geometry, law: Law, order: usize, parameter: Expr) -> Result<Self> {
        let pencil = Pencil::new(geometry, law, order)?;
        Ok(Self::new(Structure::Pencil(pencil.into(), parameter), geometry.shape()))
    }

    /// A row with this precision, which must be symmetric and positive definite. It is not scaled.
    pub fn precision(matrix: Sparse) -> Result<Self> {
        let shape = [1, matrix.shape()[0]];
        Ok(Self::new(Structure::Fixed(Fixed::proper(matrix)?.into()), shape))
    }

    /// The Kronecker product: this field down each column, and `across` along each row. The sds
    /// multiply, and the mean is zero.
    pub fn times(self, across: Self) -> Result<Self> {
        require_cells(self.structure.nodes().saturating_mul(across.structure.nodes()))?;
        let shape = [self.structure.size(), across.structure.size()];
        let structure = Structure::Product(Box::new([self.structure, across.structure]));
        Ok(Self::new(structure, shape).sd(self.sd * across.sd))
    }

    /// `count` independent copies, one in each row, which share their hyperparameters.
    pub fn replicates(self, count: usize) -> Result<Self> {
        let mean = self.mean.clone();
        Ok(Self::iid(count)?.times(self)?.mean(mean))
    }

    /// Sets the standard deviation, which is 1 otherwise.
    pub fn sd(self, sd: impl Into<Expr>) -> Self {
        Self { sd: sd.into(), ..self }
    }

    /// Sets the mean, which is 0 otherwise.
    pub fn mean(self, mean: impl Into<Expr>) -> Self {
        Self { mean: mean.into(), ..self }
    }

    /// The same values, laid out row by row in another shape, such as `[count, 1]` for a time series.
    pub fn shaped(self, shape: Shape) -> Result<Self> {
        require_layout(shape, self.structure.size())?;
        Ok(Self { shape, ..self })
    }
}
