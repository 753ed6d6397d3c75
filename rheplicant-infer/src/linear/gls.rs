//! Generalised least squares, reweighted until a noise level that follows the prediction settles.

use rheplicant::Array;
use rheplicant::slices::dot;

use crate::error::require;
use crate::likelihood::Scale;
use crate::{Cg, Gaussian, LinearBlock, Model, Result, Values};

/// The settings of iterative generalised least squares.
///
/// Its fixed point is unbiased, but it is not the posterior's peak, and its Gaussian is not the
/// posterior: both ignore what the noise level tells. The gap is of order `f^2` for fractional noise
/// `f`. A [`Plan`](crate::Plan) or NUTS is exact.
#[derive(Clone, Debug, PartialEq)]
pub struct Gls {
    /// The fewest solves.
    pub min_solves: usize,
    /// The most solves.
    pub max_solves: usize,
    /// The relative change in the solution at which to stop.
    pub tolerance: f64,
    /// The linear solver.
    pub cg: Cg,
}

impl Default for Gls {
    fn default() -> Self {
        Self { min_solves: 5, max_solves: 100, tolerance: 1e-10, cg: Cg::default() }
    }
}

/// The result of [`Gls::solve`].
pub struct Reweighted {
    /// The last solve, at the final noise level.
    pub gaussian: Gaussian,
    /// That level, infinite under flags.
    pub sigma: Array,
    /// The solution of each solve before the last.
    pub iterates: Vec<Values>,
    /// The last relative change.
    pub change: f64,
    /// Whether it met the tolerance.
    pub converged: bool,
}

impl Gls {
    /// Solves for the linear latents `names`, the others being as in `at`. The first solve takes its
    /// noise level from the data.
    pub fn solve(&self, model: &Model, names: &[&str], at: &Values) -> Result<Reweighted> {
        require(
            (1..=self.max_solves).contains(&self.min_solves),
            "min_solves",
            self.min_solves,
            "between 1 and max_solves",
        )?;
        let members = model.indices(names)?;
        model.require_gaussian(&members)?;
        let (block, point, likelihood) =
            (LinearBlock::new(model, &members)?, model.to_standard(at)?, &model.joint.likelihood);
        let (mut iterates, mut change) = (Vec::<Values>::new(), 0.0);
        let mut precision = model.precision(&model.physical_flat(&point)?)?;
        if let Scale::Prediction { floor } = likelihood.scale {
            // A datum of zero would claim no noise at all, so it sits out the first solve.
            let first = |t, n| {
                Some(likelihood.weight.at(t, n) / likelihood.data.at(t, n).abs().max(floor))
                    .filter(|p| p.is_finite())
            };
            precision = Array::from_fn(likelihood.data.shape(), |t, n| first(t, n).unwrap_or(0.0));
            change = f64::INFINITY;
            while iterates.len() < self.min_solves
                || (iterates.len() < self.max_solves && change > self.tolerance)
            {
                let gaussian = block.solve_at(point.clone(), precision, &self.cg)?;
                precision = model.precision(&model.physical_flat(&gaussian.point)?)?;
                let flat = |values: &Values| {
                    values.values().flat_map(|array| array.values().to_vec()).collect::<Vec<_>>()
                };
                let (mean, new) = gaussian.mean().map(|mean| (mean.clone(), flat(&mean)))?;
                if let Some(old) = iterates.last().map(flat) {
                    let step: Vec<_> = new.iter().zip(old).map(|(new, old)| new - old).collect();
                    change = (dot(&step, &step) / dot(&new, &new).max(f64::MIN_POSITIVE)).sqrt();
                }
                iterates.push(mean);
            }
        } else {
            model.require_fixed_noise(&members)?;
        }
        let gaussian = block.solve_at(point, precision.clone(), &self.cg)?;
        Ok(Reweighted {
            gaussian,
            sigma: precision.map(f64::recip),
            iterates,
            change,
            converged: change <= self.tolerance,
        })
    }
}
