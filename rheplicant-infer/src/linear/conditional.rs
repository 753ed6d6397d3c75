//! The working state for solving a linear block again and again, as the other latents move.

use rheplicant::slices::{add_scaled, dot};
use rheplicant::{Array, Key};
use rheplicant_compile::Linearity;

use super::cg::{Preconditioner, Solver};
use super::{Cg, Jacobian, LinearBlock};
use crate::target::no_start;
use crate::{Error, Result, Runner};

pub(crate) struct Conditional<'a> {
    block: &'a LinearBlock,
    settings: &'a Cg,
    jacobian: Jacobian,
    solver: Solver<'a>,
    misfit: Runner,
    /// With the precision that it was made for.
    guide: Option<(Preconditioner, Array)>,
    /// Whether the block's Jacobian is the same wherever the other latents are.
    is_fixed: bool,
    /// The gradient of a linear term that is added to the log density.
    tilt: Vec<f64>,
}

impl LinearBlock {
    pub(crate) fn conditional<'a>(&'a self, settings: &'a Cg) -> Result<Conditional<'a>> {
        let mut jacobian = Jacobian::new(&self.model, &self.forward, &self.members)
            .through_fields(&self.model, &self.members, false)?;
        jacobian.triangles = self.triangles.clone();
        Ok(Conditional {
            block: self,
            settings,
            jacobian,
            solver: Solver::new(&self.system),
            misfit: self.misfit.runner(),
            guide: None,
            tilt: vec![0.0; self.positions.len()],
            is_fixed: self.forward.linearity(0, &self.model.all()) == Some(Linearity::Constant),
        })
    }
}

impl Conditional<'_> {
    /// Holds the other latents as in `point`, and the noise at `precision`.
    pub(super) fn move_to(&mut self, point: &[f64], precision: &Array) -> Result<()> {
        self.jacobian.move_to(point, precision.clone())?;
        self.solver.move_to(point, precision)?;
        Ok(self.misfit.set(self.block.model.sites().len(), precision.clone())?)
    }

    /// Moves the block in `point` to its mean. Returns the preconditioner, the number of iterations,
    /// and a bound on the error.
    pub(super) fn solve(
        &mut self,
        point: &mut [f64],
        precision: Array,
    ) -> Result<(&Preconditioner, usize, f64)> {
        self.move_to(point, &precision)?;
        let guide = match self.guide.take().filter(|(_, old)| self.is_fixed && *old == precision) {
            Some((guide, _)) => guide,
            None => {
                match self.settings.factorise.then(|| self.jacobian.factor()).transpose()?.flatten()
                {
                    Some(factor) => {
                        Preconditioner { factor: factor.with_unit_prior(), exact: true }
                    }
                    None => self.solver.jacobi()?,
                }
            }
        };
        let mut mean = self.block.own(point);
        let (iterations, error) = self
            .solver
            .solve(&mut mean, &self.tilt, &guide, self.settings)
            .map_err(|error| match error {
            Error::NotConverged { error, .. } if !error.is_finite() => {
                no_start(&self.block.model, point)
            }
            error => error,
        })?;
        self.block.place(&mean, point);
        Ok((&self.guide.insert((guide, precision)).0, iterations, error))
    }

    /// A draw of the block for each key, end to end, by solving with perturbed right-hand sides.
    /// `point` holds the mean.
    pub(super) fn perturbed(
        &mut self,
        point: &[f64],
        guide: &Preconditioner,
        keys: &[Key],
    ) -> Result<Vec<f64>> {
        let (mut draws, mut extra) =
            (self.block.own(point).repeat(keys.len()), self.solver.perturbations(keys)?);
        extra.chunks_mut(self.tilt.len()).for_each(|extra| add_scaled(extra, 1.0, &self.tilt));
        self.solver.solve(&mut draws, &extra, guide, self.settings).map(|_| draws)
    }

    /// Tilts every later proposal so that, at `point`, its gradient is the true posterior's. Without
    /// this, freezing the noise offsets each unknown a little, and a large block is never accepted.
    pub fn match_gradient(
        &mut self,
        point: &[f64],
        precision: &Array,
        gradient: &[f64],
    ) -> Result<()> {
        self.move_to(point, precision)?;
        self.tilt = self.block.own(gradient);
        add_scaled(&mut self.tilt, -1.0, &self.solver.gradient(&self.block.own(point))?);
        Ok(())
    }

    /// `point` with the block drawn afresh, under noise of this precision.
    pub fn propose(&mut self, point: &[f64], precision: Array, key: Key) -> Result<Vec<f64>> {
        let mut point = point.to_vec();
        let guide = self.solve(&mut point, precision)?.0.clone();
        let mut own = self.block.own(&point);
        if guide.exact {
            guide.scatter(&mut own, key);
        } else {
            own = self.perturbed(&point, &guide, &[key])?;
        }
        self.block.place(&own, &mut point);
        Ok(point)
    }

    /// The residuals of the linear model, in units of the noise.
    fn misfit(&mut self, point: &[f64]) -> Result<Array> {
        Ok(self.misfit.evaluate(&[point])?.swap_remove(0))
    }

    /// The log density of the last proposal's distribution at `point`, less a constant.
    pub fn log_density(&mut self, point: &[f64]) -> Result<f64> {
        let (misfit, own) = (self.misfit(point)?, self.block.own(point));
        Ok(dot(&self.tilt, &own) - 0.5 * (dot(misfit.values(), misfit.values()) + dot(&own, &own)))
    }
}
