//! Langevin dynamics, which is Hamiltonian dynamics with a new momentum at every step.

use super::located;
use super::tempered::{Level, Tempering, top_curvature};
use super::walker::Walker;
use crate::error::require;
use crate::nuts::{DualAverage, Frame, InverseMass, check_tuning};
use crate::posterior::check_size;
use crate::target::{Point, no_start};
use crate::{Driver, Engine, Map, Posterior, Problem, Result, Target};

/// The best acceptance rate in many dimensions (Roberts & Rosenthal 1998).
const ACCEPTANCE: f64 = 0.574;

/// The settings of Langevin sampling: a cheap first look at a large field.
///
/// From the peak it steps `x += h P g + sqrt(2 h T P) e`, for the gradient `g` and white noise `e`.
/// `P` is the inverse of the curvature of the data and of a unit prior, where that can be factorised,
/// and otherwise the identity in standard coordinates.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Langevin {
    /// Chains, run on threads.
    pub chains: usize,
    /// Draws kept from each chain.
    pub draws: usize,
    /// Steps for each draw that is kept.
    pub thin: usize,
    /// Steps that are dropped first.
    pub warmup: usize,
    /// `h` times the greatest curvature. Without the test, the stiffest variance comes out
    /// `1 / (1 - step / 2)` times too large.
    pub step: f64,
    /// `T`. The density is raised to the power `1 / T`.
    pub temperature: f64,
    /// Whether each step must pass a Metropolis test, which makes the chain exact. The warm-up then
    /// tunes the step.
    pub metropolis: bool,
    /// The search for the peak. Its `jacobian` is taken to be on.
    pub map: Map,
}

impl Default for Langevin {
    fn default() -> Self {
        Self {
            chains: 4,
            draws: 320,
            thin: 5,
            warmup: 400,
            step: 0.4,
            temperature: 1.0,
            metropolis: false,
            map: Map::default(),
        }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Chain {
    point: Point,
    stream: rheplicant::Stream,
    taken: usize,
    /// Steps that met a density that is not finite.
    lost: usize,
    step_size: DualAverage,
    values: Vec<f64>,
}

impl Engine for Langevin {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("langevin")?;
        check_size(self.chains, self.draws, target.dim())?;
        check_tuning(0.5, Some(self.warmup), self.thin)?;
        require(self.step > 0.0 && self.step < 2.0, "step", self.step, "between 0 and 2")?;
        rheplicant::Error::require_positive("temperature", self.temperature)?;
        model.require_priors_or_scores()?;
        self.map.check(model)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let (model, dim) = (target.require_model("langevin")?, target.dim());
        let tempering = Tempering::new(model)?;
        let peak = tempering.peak(&self.map, &driver.child(0))?;
        let origin = tempering.origin(&peak, tempering.curvature(&peak)?.as_ref(), 1.0);
        let level =
            Level { temperature: self.temperature, ..Level::cold(tempering.final_blur(&peak)?) };
        let mut tempered = tempering.at(level);
        let frame = &mut Frame::new(&mut tempered, &origin);
        let first = Point::new(frame, vec![0.0; dim])?;
        if !first.value.is_finite() {
            return Err(no_start(target, &peak));
        }
        let size = (2.0 * self.step / top_curvature(frame, &first.x)?).sqrt();
        let steps = self.warmup + self.draws * self.thin;
        let chains = driver.child(1).share("sampling", 0..self.chains, steps, |_, key| {
            let mass = InverseMass::diagonal((0..dim).map(|_| 1.0));
            let mut walker = Walker::new(tempering.at(level), &origin, mass);
            let (mut evaluator, point, stream) = (target.evaluator()?, first.clone(), key.stream());
            let start = || {
                Ok(Chain {
                    point,
                    stream,
                    taken: 0,
                    lost: 0,
                    step_size: DualAverage::new(0.1 * size),
                    values: Vec::new(),
                })
            };
            let chain = driver.iterate(key, start, |chain: &mut Chain| {
                let Chain { point, stream, taken, lost, step_size, values } = chain;
                let is_tuning = *taken < self.warmup;
                let tuned = if is_tuning { step_size.current() } else { step_size.average() };
                let size = if self.metropolis && self.warmup > 0 { tuned } else { size };
                let chance = walker.step(point, (size, 1), self.metropolis, stream)?;
                (*taken, *lost) = (*taken + 1, *lost + usize::from(chance.is_none()));
                if is_tuning {
                    step_size.update(ACCEPTANCE - chance.unwrap_or(0.0));
                }
                driver.advance();
                if *taken > self.warmup && (*taken - self.warmup).is_multiple_of(self.thin) {
                    let at = values.len();
                    values.resize(at + dim, 0.0);
                    evaluator.physical(&located(&origin, point), &mut values[at..])?;
                }
                Ok(*taken < steps)
            })?;
            Ok((chain.values, chain.lost))
        })?;
        let (values, lost): (Vec<_>, Vec<usize>) = chains.into_iter().unzip();
        let mut posterior =
            Posterior::markov("langevin", model.sites(), self.chains, values.concat());
        target.evaluator()?.physical(&peak, &mut posterior.best)?;
        if !self.metropolis {
            let (count, excess) = (lost.iter().sum(), (1.0 - 0.5 * self.step).sqrt().recip() - 1.0);
            posterior.problems.extend((count > 0).then_some(Problem::Divergences { count }));
            posterior.notes.push(format!(
                "This is an approximation: without `metropolis`, the error bars are up to {:.0}% too \
                 wide.",
                100.0 * excess
            ));
        }
        posterior.assess(model)
    }
}
