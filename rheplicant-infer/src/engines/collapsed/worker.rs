//! One thread's solves for the linear latents, and the density or likelihood that they leave.

use std::f64::consts::TAU;

use rheplicant::slices::add_scaled;
use rheplicant::{Array, Key};

use super::marginal::{Information, Marginal, factor_at};
use crate::linear::{Hierarchy, HierarchyWorker, Jacobian};
use crate::model::runner;
use crate::target::value_and_gradient;
use crate::{Error, Evaluator, Factor, Result, Runner, Target};

/// A step to the mean that gains more log density than this is taken twice, for the sake of rounding.
const MAX_GAIN: f64 = 1e5;

/// A whole point, with its position in a batch.
type Placed = (usize, Vec<f64>);

impl Marginal {
    pub(super) fn worker(&self) -> Result<Worker<'_>> {
        let varying = match &self.information {
            Information::Fixed(_) | Information::Hierarchical(_) => None,
            Information::Varying { forward, spread } => {
                Some((Jacobian::new(&self.smooth, forward, &self.block), spread.runner()))
            }
        };
        let (point, density) =
            (self.reference.clone(), self.smooth.standard_density(true)?.runner());
        Ok(Worker {
            marginal: self,
            density,
            conditional: None,
            varying,
            hierarchy: self.hierarchy().map(Hierarchy::worker),
            factor: None,
            gradient: point.clone(),
            step: vec![0.0; self.linear.len()],
            point,
        })
    }
}

pub(super) struct Worker<'a> {
    marginal: &'a Marginal,
    density: Runner,
    conditional: Option<Runner>,
    varying: Option<(Jacobian, Runner)>,
    hierarchy: Option<HierarchyWorker<'a>>,
    /// The latest factor, if it varies.
    factor: Option<Factor>,
    /// A whole point and the joint gradient, and a vector over the block.
    pub point: Vec<f64>,
    gradient: Vec<f64>,
    step: Vec<f64>,
}

impl Worker<'_> {
    fn factor<'a>(marginal: &'a Marginal, latest: &'a Option<Factor>) -> Option<&'a Factor> {
        if let Information::Fixed(factor) = &marginal.information {
            Some(factor)
        } else {
            latest.as_ref()
        }
    }

    /// Sets the kept latents, and moves the linear ones to their mean.
    pub fn solve(&mut self, kept: &[f64]) -> Result<()> {
        self.place(kept)?;
        self.newton_step().map(drop)
    }

    fn place(&mut self, kept: &[f64]) -> Result<()> {
        self.point.copy_from_slice(&self.marginal.reference);
        self.marginal.kept.iter().zip(kept).for_each(|(&at, &value)| self.point[at] = value);
        if let Some((jacobian, _)) = &mut self.varying {
            self.factor = factor_at(&self.marginal.smooth, jacobian, &self.point)?;
        }
        if let Some(hierarchy) = &mut self.hierarchy {
            self.factor = hierarchy.factor(&self.point)?;
        }
        Ok(())
    }

    fn conditional(&mut self) -> Result<(&mut Runner, &[f64], &mut [f64])> {
        let runner = runner(&mut self.conditional, || self.marginal.conditional())?;
        Ok((runner, &self.point, &mut self.step))
    }

    /// The integral over the block, given the log of its integrand at `point` and, in `step`, the
    /// gradient there. Moves to the mean, and says whether the answer is free of cancellation.
    fn integrate(&mut self, value: f64) -> (f64, bool) {
        let Some(factor) = Self::factor(self.marginal, &self.factor) else {
            return (f64::NAN, true);
        };
        let gain = 0.5 * factor.solve_both(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| self.point[at] += step);
        let peak = value + gain;
        let volume = 0.5 * self.step.len() as f64 * TAU.ln() - factor.log_det();
        (peak + volume, gain < MAX_GAIN.max(peak.abs()))
    }

    /// Writes the integral from each whole point to its place in `out`. Returns the points that met
    /// cancellation, moved to their means.
    fn integrate_batch(&mut self, open: Vec<Placed>, out: &mut [f64]) -> Result<Vec<Placed>> {
        if open.is_empty() {
            return Ok(open);
        }
        let rows = Array::from_fn([open.len(), self.point.len()], |row, at| open[row].1[at]);
        let (found, gradients) = self.conditional()?.0.map_and_read(&[rows.into()], 1)?;
        let (found, mut unsettled) = (found[0].read()?, Vec::new());
        for (row, (at, point)) in open.into_iter().enumerate() {
            self.point = point;
            self.step.copy_from_slice(gradients.row_values(row));
            let (integral, is_settled) = self.integrate(found.values()[row]);
            out[at] = integral;
            unsettled.extend((!is_settled).then(|| (at, self.point.clone())));
        }
        Ok(unsettled)
    }

    /// One step reaches the mean, but for rounding. Returns the log density there.
    fn newton_step(&mut self) -> Result<f64> {
        let Some(factor) = Self::factor(self.marginal, &self.factor) else { return Ok(f64::NAN) };
        let value = value_and_gradient(&mut self.density, &[&self.point], &mut self.gradient)?;
        self.step
            .iter_mut()
            .zip(&self.marginal.linear)
            .for_each(|(step, &at)| *step = self.gradient[at]);
        let gain = 0.5 * factor.solve_both(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| self.point[at] += step);
        Ok(value + gain)
    }

    /// The whole point, with the linear latents at their mean.
    pub fn peak(&mut self, kept: &[f64]) -> Result<Vec<f64>> {
        self.solve(kept)?;
        self.newton_step().map(|_| self.point.clone())
    }

    /// The whole point, with the linear latents drawn.
    pub fn complete(&mut self, kept: &[f64], key: Key) -> Result<Vec<f64>> {
        let mut point = self.peak(kept)?;
        key.stream().fill_normal(&mut self.step);
        Self::factor(self.marginal, &self.factor).ok_or(Error::NoPeak)?.solve(&mut self.step);
        self.step.iter().zip(&self.marginal.linear).for_each(|(step, &at)| point[at] += step);
        Ok(point)
    }
}

impl Evaluator for Worker<'_> {
    fn evaluate(&mut self, kept: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.solve(kept)?;
        let value = self.newton_step()?;
        gradient
            .iter_mut()
            .zip(&self.marginal.kept)
            .for_each(|(own, &at)| *own = self.gradient[at]);
        if let (Some(hierarchy), Some(factor)) = (&mut self.hierarchy, &self.factor) {
            hierarchy.less_log_det(factor, &self.point, gradient)?;
            return Ok(value - factor.log_det());
        }
        let (Some((_, spread)), Some(factor)) = (&mut self.varying, &self.factor) else {
            return Ok(value);
        };
        let mut term = vec![0.0; kept.len()];
        for column in factor.inverse_columns() {
            value_and_gradient(spread, &[&self.point, &column], &mut term)?;
            add_scaled(gradient, -1.0, &term);
        }
        Ok(value - factor.log_det())
    }

    fn log_likelihood(&mut self, kept: &[f64]) -> Result<f64> {
        self.place(kept)?;
        let mut once = || {
            let (runner, point, gradient) = self.conditional()?;
            value_and_gradient(runner, &[point], gradient).map(|value| self.integrate(value))
        };
        match once()? {
            (integral, true) => Ok(integral),
            _ => Ok(once()?.0),
        }
    }

    fn log_likelihoods(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let each = points.chunks(self.marginal.kept.len());
        if !self.marginal.prefers_batches() {
            let mut pairs = each.zip(out);
            return pairs.try_for_each(|(kept, out)| self.log_likelihood(kept).map(|v| *out = v));
        }
        let mut open = Vec::with_capacity(out.len());
        for (at, kept) in each.enumerate() {
            self.place(kept)?;
            open.push((at, self.point.clone()));
        }
        let unsettled = self.integrate_batch(open, out)?;
        self.integrate_batch(unsettled, out).map(drop)
    }
}
