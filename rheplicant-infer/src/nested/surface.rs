//! The likelihood over the unit cube, for batches of points.

use std::sync::{Mutex, PoisonError};

use super::ledger::FORBIDDEN;
use super::warm::Warm;
use crate::{Evaluator, Result, Target};

pub(super) struct Surface<'a> {
    pub target: &'a dyn Target,
    warm: Option<Warm>,
    /// Evaluators between batches, so that none is made twice.
    idle: Mutex<Vec<Box<dyn Evaluator + 'a>>>,
}

impl<'a> Surface<'a> {
    pub fn new(target: &'a dyn Target, warm: Option<Warm>) -> Self {
        Self { target, warm, idle: Mutex::default() }
    }

    /// A warm start takes one more coordinate, which chooses between it and the prior.
    pub fn dim(&self) -> usize {
        self.target.dim() + usize::from(self.warm.is_some())
    }

    /// Writes a point's standard coordinates, and gives the log of its prior over its sampling density.
    pub fn locate(&self, cube: &[f64], point: &mut [f64]) -> f64 {
        let (cube, log_ratio) = self.in_prior(cube);
        self.target.cube_to_point(&cube, point);
        log_ratio
    }

    /// The prior's own quantiles at a point, with the same ratio.
    pub fn in_prior<'b>(&self, cube: &'b [f64]) -> (std::borrow::Cow<'b, [f64]>, f64) {
        let moved = self.warm.as_ref().map(|warm| warm.to_prior(cube));
        moved.map_or((cube.into(), 0.0), |(cube, log_ratio)| (cube.into(), log_ratio))
    }

    /// The height of each point of `cubes`. Adds to `tally` the points, and those that gave NaN.
    pub fn heights(&self, cubes: &[f64], tally: &mut [u64; 2]) -> Result<Vec<f64>> {
        let (dim, count) = (self.target.dim(), cubes.len() / self.dim());
        let (mut points, mut heights) = (vec![0.0; count * dim], vec![0.0; count]);
        if count == 0 {
            return Ok(heights);
        }
        let pairs = cubes.chunks(self.dim()).zip(points.chunks_mut(dim));
        let ratios: Vec<_> = pairs.map(|(cube, point)| self.locate(cube, point)).collect();
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut evaluator = spare.map_or_else(|| self.target.evaluator(), Ok)?;
        evaluator.log_likelihoods(&points, &mut heights)?;
        idle().push(evaluator);
        if heights.contains(&f64::INFINITY) {
            let expected = "finite or minus infinity over the whole prior; narrow the priors";
            crate::error::require(false, "the log-likelihood", "infinite", expected)?;
        }
        tally[0] += count as u64;
        tally[1] += heights.iter().filter(|height| height.is_nan()).count() as u64;
        // `max` drops a NaN.
        Ok(heights
            .iter()
            .zip(ratios)
            .map(|(height, ratio)| (height + ratio).max(FORBIDDEN))
            .collect())
    }
}
