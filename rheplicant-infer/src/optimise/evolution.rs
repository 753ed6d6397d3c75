//! Differential evolution (Storn & Price 1997), which needs no gradient.

use rheplicant::slices::pick;
use rheplicant::{Key, Stream};
use serde::{Deserialize, Serialize};

use super::Optimum;
use crate::error::require;
use crate::target::log_densities;
use crate::{Driver, Evaluator, Result, Target};

/// The most values in a population: 256 MiB.
const MAX_VALUES: usize = 1 << 25;
/// Rounding can keep a population from ever closing up, so this many idle generations end a run.
const PATIENCE: usize = 200;
/// The width of a local population, as a share of the prior's.
const LOCAL: f64 = 0.25;

/// The settings of differential evolution.
///
/// Each member moves towards one of the best fifth, and along the difference of two others (Zhang &
/// Sanderson 2009), by a factor drawn from 0.5 to 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evolution {
    /// The number of members. `None` takes 10 for each unknown, and at least 20.
    pub population: Option<usize>,
    /// The most generations.
    pub generations: usize,
    /// The chance that a coordinate takes part in a move.
    pub crossover: f64,
    /// It ends once half of the members are within this much log density of the best.
    pub spread: f64,
}

impl Default for Evolution {
    fn default() -> Self {
        Self { population: None, generations: 10_000, crossover: 0.9, spread: 1e-11 }
    }
}

#[derive(Serialize, Deserialize)]
struct Population {
    stream: Stream,
    /// Log densities and points, the best first.
    members: Vec<(f64, Vec<f64>)>,
    generation: usize,
    /// The last real gain: its generation and the height that it reached.
    gain: (usize, f64),
}

impl Population {
    fn sort(&mut self) {
        self.members.sort_by(|a, b| b.0.total_cmp(&a.0));
    }

    fn spread(&self) -> f64 {
        self.members[0].0 - self.members[self.members.len() / 2].0
    }
}

impl Evolution {
    fn size(&self, dim: usize) -> usize {
        self.population.unwrap_or((10 * dim).max(20))
    }

    pub(super) fn check(&self, dim: usize) -> Result<()> {
        let (size, most) = (self.size(dim), MAX_VALUES / dim.max(1));
        let expected = format!("between 5 and {most} for this number of unknowns");
        require((5..=most).contains(&size), "the population", size, &expected)?;
        require(self.generations > 0, "the number of generations", self.generations, "at least 1")?;
        let chance = self.crossover;
        require(chance > 0.0 && chance <= 1.0, "crossover", chance, "above 0 and at most 1")?;
        require(self.spread >= 0.0, "spread", self.spread, "zero or more")
    }

    /// The most log density that a converged run may leave unclimbed.
    pub(super) fn slack(&self, tolerance: f64) -> f64 {
        self.spread.max(0.5 * tolerance * tolerance)
    }

    /// The best point of the population numbered `index`, unless none of it has a finite density.
    pub(super) fn run(
        &self,
        target: &dyn Target,
        index: usize,
        tolerance: f64,
        (driver, key): (&Driver, Key),
    ) -> Result<Option<Optimum>> {
        let mut evaluator = target.evaluator()?;
        let start = || self.found(target, index, key.stream());
        let mut last = driver.iterate(key, start, |all: &mut Population| {
            if !all.members[0].0.is_finite() {
                return Ok(false);
            }
            self.breed(all, target, &mut *evaluator)?;
            let (best, idle) = (all.members[0].0, all.generation - all.gain.0);
            let enough = self.spread + 1e-15 * best.abs();
            if best > all.gain.1 + enough {
                all.gain = (all.generation, best);
            }
            Ok(all.spread() > enough && idle < PATIENCE && all.generation < self.generations)
        })?;
        let (spread, (log_density, point)) = (last.spread(), last.members.swap_remove(0));
        let converged = spread <= self.slack(tolerance) + 1e-15 * log_density.abs();
        let end = Optimum {
            point,
            log_density,
            distance: (2.0 * spread).sqrt(),
            converged,
            factor: None,
        };
        Ok(log_density.is_finite().then_some(end))
    }

    /// Draws from the prior, with up to 100 tries for each that is not finite. Populations that cover
    /// the whole prior all fall into its widest basin, so every second one is drawn in around a point.
    fn found(&self, target: &dyn Target, index: usize, mut stream: Stream) -> Result<Population> {
        let (dim, mut evaluator) = (target.dim(), target.evaluator()?);
        let mut members = vec![(f64::NEG_INFINITY, target.start()); self.size(dim)];
        let centre = target.draw_prior(&mut stream);
        for attempt in 0..100 {
            let lost: Vec<_> = members.iter_mut().filter(|member| !member.0.is_finite()).collect();
            let mut points: Vec<_> =
                lost.iter().flat_map(|_| target.draw_prior(&mut stream)).collect();
            if attempt == 0 && index == 0 {
                points[..dim].copy_from_slice(&target.start());
            } else if attempt == 0 && index % 2 == 1 {
                let each = points.iter_mut().zip(centre.iter().cycle());
                each.for_each(|(u, centre)| *u = centre + LOCAL * (*u - centre));
            }
            let values = log_densities(target, &mut *evaluator, &points)?;
            for ((member, value), point) in lost.into_iter().zip(values).zip(points.chunks(dim)) {
                *member = (value, point.to_vec());
            }
        }
        let mut all = Population { stream, members, generation: 0, gain: (0, f64::NEG_INFINITY) };
        all.sort();
        Ok(all)
    }

    fn breed(
        &self,
        all: &mut Population,
        target: &dyn Target,
        evaluator: &mut dyn Evaluator,
    ) -> Result<()> {
        let Population { stream, members, .. } = all;
        let (size, dim) = (members.len(), target.dim());
        let mut trials = Vec::with_capacity(size * dim);
        for (_, own) in &*members {
            let ([leader], [sure]) = (pick(stream, size.div_ceil(5)), pick(stream, dim));
            let [a, b] = pick(stream, size).map(|at| &members[at].1);
            let (leader, factor) = (&members[leader].1, 0.5 + 0.5 * stream.uniform());
            trials.extend((0..dim).map(|i| match i == sure || stream.uniform() < self.crossover {
                true => own[i] + factor * (leader[i] - own[i] + a[i] - b[i]),
                false => own[i],
            }));
        }
        let values = log_densities(target, evaluator, &trials)?;
        for ((member, value), trial) in members.iter_mut().zip(values).zip(trials.chunks(dim)) {
            if value >= member.0 {
                member.0 = value;
                member.1.copy_from_slice(trial);
            }
        }
        all.generation += 1;
        all.sort();
        Ok(())
    }
}
