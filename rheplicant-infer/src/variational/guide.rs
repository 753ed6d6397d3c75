//! The families of approximations, in tensor code.

use std::f64::consts::TAU;

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Execution, Stream};

use crate::Site;
use crate::error::require;
use crate::nuts::Origin;
use crate::whitening::Whitening;

const MAX_RANK: usize = 32;
const MAX_FULL_RANK: usize = 1000;
/// The width at the start, in standard coordinates, where no curvature is known.
const BLIND_SCALE: f64 = 0.1;

/// The form of the approximation. All but the point are Gaussians over standard coordinates.
///
/// After a start at the peak, the last two are built on the Laplace covariance and begin there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guide {
    /// One point, which climbs to a peak of the density of the physical values.
    Point,
    /// A scale for each unknown, and no correlations. It understates correlated errors.
    #[default]
    MeanField,
    /// Scales, and this many directions, up to 32. In turn they may be stretched or squeezed.
    LowRank(usize),
    /// Scales, and every correlation, for up to 1000 unknowns.
    FullRank,
}

impl Guide {
    pub(super) fn check(self, dim: usize) -> crate::Result<()> {
        match self {
            Self::LowRank(rank) => {
                require((1..=MAX_RANK).contains(&rank), "rank", rank, "between 1 and 32")
            }
            Self::FullRank => require(
                dim <= MAX_FULL_RANK,
                "the number of unknowns",
                dim,
                "at most 1000 for a full-rank guide; use a low-rank one",
            ),
            _ => Ok(()),
        }
    }

    /// The parameters: a centre in the origin's coordinates, the logarithms of scales, and the rest.
    pub(super) fn parts(self, dim: usize) -> Vec<Site> {
        let shapes = match self {
            Self::Point => vec![[1, dim]],
            Self::MeanField => vec![[1, dim]; 2],
            Self::LowRank(rank) => vec![[1, dim], [1, dim], [rank, dim]],
            Self::FullRank => vec![[1, dim], [1, dim], [dim, dim]],
        };
        Site::pack(shapes.into_iter().map(|shape| ("", shape)))
    }

    /// The first parameters of a member that starts at `centre`.
    pub(super) fn init(self, centre: &[f64], stream: &mut Stream) -> Vec<f64> {
        let (parts, mut values) = (self.parts(centre.len()), centre.to_vec());
        values.resize(crate::latent::dimension(&parts), 0.0);
        if let Self::LowRank(_) = self {
            // A direction of zero has no gradient.
            values[parts[2].range.clone()].fill_with(|| 0.01 * stream.normal());
        }
        values
    }
}

/// A guide at an origin, for a fixed number of draws at a time. Each row of `noise` is one draw.
#[derive(Clone)]
pub(super) struct Family {
    pub guide: Guide,
    pub parts: Vec<Site>,
    /// The scales that the parameters multiply.
    pub scales: Array,
    whitening: Whitening,
    /// The part of the log density at the centre that the parameters leave alone.
    log_height: f64,
}

impl Family {
    pub fn new(
        guide: Guide,
        origin: &Origin,
        draws: usize,
        execution: &Execution,
    ) -> crate::Result<Self> {
        let (dim, independent) = (origin.centre.len(), guide == Guide::MeanField);
        let (scales, log_det) = match &origin.factor {
            None => (Array::full([1, dim], BLIND_SCALE), 0.0),
            // The widths with all else held fixed, which are the best for a Gaussian posterior.
            Some(factor) if independent => (Array::row(factor.column_norms()).map(f64::recip), 0.0),
            Some(factor) => (Array::full([1, dim], 1.0), factor.log_det()),
        };
        let log_scale: f64 = scales.values().iter().map(|scale| scale.ln()).sum();
        Ok(Self {
            whitening: Whitening::new(origin, if independent { 1 } else { draws }, execution)?,
            log_height: log_det - log_scale - 0.5 * dim as f64 * TAU.ln(),
            parts: guide.parts(dim),
            guide,
            scales,
        })
    }

    /// The draws, in standard coordinates.
    pub fn draw(
        &self,
        parts: &[Tensor<2>],
        noise: &Tensor<2>,
        device: &Device,
    ) -> rheplicant::Result<Tensor<2>> {
        let centre = parts[0].clone();
        match self.guide {
            Guide::Point => self.whitening.locate(&centre, device),
            Guide::MeanField => {
                Ok(self.whitening.locate(&centre, device)? + self.offset(parts, noise))
            }
            _ => self.whitening.locate(&(centre + self.offset(parts, noise)), device),
        }
    }

    /// The guide's log density at each draw, as a column.
    pub fn log_density(&self, parts: &[Tensor<2>], noise: &Tensor<2>) -> Tensor<2> {
        if self.guide == Guide::Point {
            return noise.clone().narrow(1, 0, 1).zeros_like();
        }
        let squares = (noise.clone() * noise.clone()).sum_dim(1);
        let plain = squares * -0.5 + self.log_height - parts[1].clone().sum_dim(1);
        self.directions(parts).fold(plain, |total, (_, square, stretches)| {
            total + square.log1p() * if stretches { -1.0 } else { 1.0 }
        })
    }

    /// Each draw's offset from the centre: `A e`, where `A A^T` is the covariance.
    pub fn offset(&self, parts: &[Tensor<2>], noise: &Tensor<2>) -> Tensor<2> {
        let mut mixed = self.stretched(parts, noise, false);
        if self.guide == Guide::FullRank {
            let dim = self.scales.shape()[1];
            let upper = Array::from_fn([dim, dim], |i, j| if i < j { self.unit() } else { 0.0 });
            mixed =
                mixed + noise.clone().matmul(parts[2].clone() * upper.to_tensor(&noise.device()));
        }
        mixed * (parts[1].clone().exp() * self.scales.to_tensor(&noise.device()))
    }

    /// Minus the gradient of the guide's log density by the offset: `A^-T e`. A full-rank guide
    /// takes only the diagonal of `A`, which needs no solve and leaves the mean gradient the same.
    pub fn score(&self, parts: &[Tensor<2>], noise: &Tensor<2>) -> Tensor<2> {
        let inverse =
            (-parts[1].clone()).exp() * self.scales.map(f64::recip).to_tensor(&noise.device());
        self.stretched(parts, noise, true) * inverse
    }

    /// `noise` times `I + w w^T`, or its inverse, for each direction `w` in turn. Such a product has
    /// a plain determinant and inverse, even if the directions are not orthogonal.
    fn stretched(&self, parts: &[Tensor<2>], noise: &Tensor<2>, inverted: bool) -> Tensor<2> {
        self.directions(parts).fold(noise.clone(), |x, (direction, square, stretches)| {
            let along = (x.clone() * direction.clone()).sum_dim(1);
            x + direction * if stretches != inverted { along } else { -along / (square + 1.0) }
        })
    }

    /// Each direction, its squared length, and whether it stretches. That is fixed, because a
    /// direction that may choose is soon trapped by a slight squeeze, and misses a large stretch.
    fn directions(
        &self,
        parts: &[Tensor<2>],
    ) -> impl Iterator<Item = (Tensor<2>, Tensor<2>, bool)> {
        let rank = if let Guide::LowRank(rank) = self.guide { rank } else { 0 };
        (0..rank).map(move |k| {
            let direction = parts[2].clone().narrow(0, k, 1) * self.unit();
            (direction.clone(), (direction.clone() * direction).sum_dim(1), k.is_multiple_of(2))
        })
    }

    /// The unit of the parameters that mix unknowns. Adam moves each about as far in a step, and a
    /// row of many must not move the further for it.
    fn unit(&self) -> f64 {
        (4.0 / (self.scales.shape()[1] as f64).sqrt()).min(1.0)
    }
}
