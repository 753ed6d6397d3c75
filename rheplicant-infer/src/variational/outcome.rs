//! From trained guides to a posterior, and the reasons not to trust it.

use std::mem::discriminant;

use rheplicant::{Array, Batch, Key};
use rheplicant_compile::Port;

use super::guide::{Family, Guide};
use super::step::{AVERAGE, DRIFT};
use super::{Ensemble, Loss};
use crate::diagnostics::{MAX_PARETO_K, pareto_k};
use crate::latent::label;
use crate::nuts::Origin;
use crate::rows::{self, split};
use crate::stepper::Source;
use crate::target::Point;
use crate::{Descent, Driver, Function, Map, Posterior, Problem, Result};

/// The mean gradient, beyond its noise, of a guide that has settled. For the centre it is a distance
/// in standard deviations, and for a scale twice the relative error.
const MAX_DRIFT: f64 = 0.1;
/// The least share of a marginal width that a mean-field guide may keep.
const MIN_WIDTH: f64 = 0.8;
/// A member whose loss exceeds the best by this has under 1% of that one's weight in the posterior.
const MAX_LAG: f64 = 5.0;

pub(super) struct Trained<'a> {
    pub settings: &'a Ensemble,
    pub source: &'a Source<'a>,
    pub origins: Vec<Origin>,
    pub state: Vec<Batch>,
    /// The steps behind the averages.
    pub averaged: usize,
    pub losses: Vec<Loss>,
    /// Each member's steps among those that were not finite.
    pub lost: Vec<usize>,
}

impl Trained<'_> {
    pub fn posterior(mut self, driver: &Driver) -> Result<Posterior> {
        let (parameters, members) = (self.state[AVERAGE].read()?, self.settings.members);
        let mut posterior = match self.settings.each.guide {
            Guide::Point => self.points(&parameters, driver)?,
            _ => self.gaussians(&parameters, driver)?,
        };
        posterior.problems.extend(self.origins[0].doubt.clone());
        let least = self.losses[self.best()].last;
        let count = self.losses.iter().filter(|loss| loss.last > least + MAX_LAG).count();
        posterior.problems.extend((count > 0).then_some(Problem::Stragglers { count, members }));
        let mut seen = std::collections::HashSet::new();
        posterior.problems.retain(|problem| seen.insert(discriminant(problem)));
        posterior.notes.extend((members > 1).then(|| {
            format!(
                "This is an equal mixture of {members} fits, whatever the posterior's mass at \
                 each. Their spread shows how the fits differ, and is not an error bar."
            )
        }));
        let weight = self.settings.prior_weight;
        posterior.notes.extend((weight != 1.0).then(|| {
            format!("The prior has a weight of {weight}, so this does not describe the posterior.")
        }));
        posterior.losses = self.losses;
        Ok(posterior)
    }

    fn best(&self) -> usize {
        let loss = |member: usize| self.losses[member].last.min(f64::INFINITY);
        (0..self.losses.len()).min_by(|&a, &b| loss(a).total_cmp(&loss(b))).unwrap_or(0)
    }

    fn points(&mut self, parameters: &Array, driver: &Driver) -> Result<Posterior> {
        let (target, ridge) = (self.source.target, self.source.target.prior_precision());
        let descent = Descent { steps: 1, ..Descent::default() };
        let polish = Map { max_steps: self.settings.each.polish, descent, ..Map::default() };
        let (count, evaluator) = (self.losses.len(), || target.evaluator());
        let ends = driver.batches("polishing", count, evaluator, |evaluator, member, _| {
            let mut point = vec![0.0; target.dim()];
            self.origins[0].locate(parameters.row_values(member), &mut point);
            let start = Point::new(&mut **evaluator, point)?;
            polish.climb(&mut **evaluator, start, &ridge)
        })?;
        self.losses.iter_mut().zip(&ends).for_each(|(loss, end)| loss.last = -end.log_density);
        let points = Array::from_fn(parameters.shape(), |member, i| ends[member].point[i]);
        let values = self.source.physical(&points.into())?.into_values();
        let mut posterior = Posterior::point("ensemble", target.sites(), values);
        posterior.best = posterior.draw(self.best()).to_vec();
        let unfinished = ends.iter().filter(|end| !end.converged).map(|end| end.distance);
        posterior.problems.extend(
            unfinished.reduce(f64::max).map(|distance| Problem::NotStationary { distance }),
        );
        Ok(posterior)
    }

    fn gaussians(&mut self, parameters: &Array, driver: &Driver) -> Result<Posterior> {
        let (source, &Ensemble { members, prior_weight, each: ref vi }) =
            (self.source, self.settings);
        let family = Family::new(vi.guide, &self.origins[0], 1, &source.execution)?;
        let (own, dim) = (family.clone(), source.target.dim());
        let ports = vec![
            Port::hot([1, 2]),
            Port::hot([1, 1]),
            Port::slow(Array::row(parameters.row_values(0))),
        ];
        let mut draw = Function::new(ports, &source.execution, move |x, device| {
            let noise = Key::from_tensor(&x[0])?.normal([1, dim], device) * x[1].clone();
            let parts = split(&x[2], &own.parts);
            Ok(vec![own.draw(&parts, &noise, device)?, own.log_density(&parts, &noise)])
        })?
        .runner();
        // One more row, with no noise, gives the centre.
        let widths = Batch::from(Array::from_fn([1 + vi.draws, 1], |row, _| f64::from(row > 0)));
        let [mut values, mut centres, mut log_q, mut shapes] = std::array::from_fn(|_| Vec::new());
        let mut problems = Vec::new();
        driver.begin("drawing", members);
        for member in 0..members {
            draw.set(2, Array::row(parameters.row_values(member)))?;
            let keys = rows::keys(driver.key().child(member as u64), 1 + vi.draws);
            let drawn = draw.map(&[keys, widths.clone()])?;
            let (physical, own) = (source.physical(&drawn[0])?, drawn[1].read()?);
            let log_p = source.density(&drawn[0])?;
            let ratios: Vec<_> =
                (1..=vi.draws).map(|i| log_p.at(i, 0) / prior_weight - own.at(i, 0)).collect();
            self.losses[member].last = -prior_weight * ratios.iter().sum::<f64>() / vi.draws as f64;
            let count =
                self.lost[member] + ratios.iter().filter(|ratio| !ratio.is_finite()).count();
            problems.extend((count > 0).then_some(Problem::GuideOutside { count }));
            problems.extend(self.drift(&family, parameters, member)?);
            shapes.push(pareto_k(&ratios));
            centres.extend(physical.row_values(0));
            values.extend(&physical.values()[dim..]);
            log_q.extend(&own.values()[1..]);
            driver.advance();
        }
        let mut posterior =
            Posterior::independent("ensemble", source.target.sites(), members, values);
        posterior.best = centres[self.best() * dim..][..dim].to_vec();
        posterior.statistics.insert("log_q", log_q);
        let k = shapes
            .into_iter()
            .fold(f64::NEG_INFINITY, |worst, k| if k > worst || k.is_nan() { k } else { worst });
        problems.extend(self.narrowing());
        problems
            .extend((k.is_nan() || k > MAX_PARETO_K).then_some(Problem::PoorGuide { pareto_k: k }));
        let count = self.origins.len();
        problems.extend((count > members).then_some(Problem::SeveralPeaks { count }));
        (posterior.problems, posterior.pareto_k) = (problems, Some(k));
        posterior.notes.push(self.describe(k));
        Ok(posterior)
    }

    fn describe(&self, k: f64) -> String {
        let loss = self.losses[self.best()].last;
        let mut note = format!("This is a variational approximation, with a loss of {loss:.2}.");
        if k.is_finite() {
            note += &format!(" Its Pareto k is {k:.2}, where over 0.7 is poor.");
        } else if k < 0.0 {
            note += " Its importance weights are nearly equal, so they have no Pareto k.";
        }
        if self.settings.each.guide == Guide::MeanField {
            note += " A mean-field guide understates the errors of correlated unknowns.";
        }
        note
    }

    /// The unknown whose centre or scale was still being pushed hardest at the end, if one was.
    fn drift(&self, family: &Family, parameters: &Array, member: usize) -> Result<Option<Problem>> {
        let (means, squares) = (self.state[DRIFT].read()?, self.state[DRIFT + 1].read()?);
        let (target, dim) = (self.source.target, self.source.target.dim());
        let excess = |i: usize| {
            let (mean, square) = (means.at(member, i), squares.at(member, i));
            let noise = ((square - mean * mean).max(0.0) / self.averaged as f64).sqrt();
            let unit = match &self.origins[0].factor {
                None if i < dim => family.scales.at(0, i) * parameters.at(member, dim + i).exp(),
                _ => 1.0,
            };
            (i % dim, (mean.abs() - 5.0 * noise) * unit)
        };
        let worst = (0..2 * dim).map(excess).max_by(|a, b| a.1.total_cmp(&b.1));
        let moving = worst.filter(|&(_, excess)| excess > MAX_DRIFT);
        Ok(moving.map(|(at, _)| Problem::Unsettled { latent: label(target.sites(), at) }))
    }

    /// Pareto k can pass a mean-field guide that is much too narrow, so the curvature is asked too.
    fn narrowing(&self) -> Option<Problem> {
        let factor = self.origins[0]
            .factor
            .as_ref()
            .filter(|_| self.settings.each.guide == Guide::MeanField)?;
        let widths = factor.column_norms().into_iter().zip(factor.variances());
        let shares = widths.map(|(norm, variance)| (norm * variance.sqrt()).recip());
        let (at, share) = shares.enumerate().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let latent = label(self.source.target.sites(), at);
        (share < MIN_WIDTH).then_some(Problem::TooNarrow { latent, factor: share.recip() })
    }
}
