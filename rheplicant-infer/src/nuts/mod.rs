//! The No-U-Turn sampler (Hoffman & Gelman 2014; Betancourt 2017).

mod chain;
mod estimate;
mod metric;
mod square;
mod start;
mod step_size;
mod transition;
mod tree;
mod warmup;

pub(crate) use chain::Chain;
pub use estimate::dense_metric;
pub use metric::Metric;
pub(crate) use metric::{InverseMass, Moments};
pub use start::Start;
pub(crate) use start::{Frame, Origin, first_points, peaks};
pub(crate) use step_size::DualAverage;
pub(crate) use transition::{DIVERGENCE, Transition, acceptance};
pub(crate) use tree::{Integrator, Trajectory};
pub(crate) use warmup::{Tuner, check_tuning};

use crate::error::require;
use crate::posterior::check_size;
use crate::{Driver, Engine, Evaluator, Posterior, Problem, Result, Target};

/// A run that worked on more numbers than this, a few seconds' worth, is not repeated unasked.
pub(crate) const MAX_RETRIED_WORK: f64 = 2e9;

/// A few unknowns that start whitened need little more than a step size.
const FEW: usize = 16;
const SHORT_WARMUP: usize = 300;

/// The settings of NUTS.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Nuts {
    /// Chains, run on threads.
    pub chains: usize,
    /// Draws kept from each chain.
    pub draws: usize,
    /// Transitions for each draw that is kept.
    pub thin: usize,
    /// Draws spent on tuning, or `None` for what the metric needs: 200 if it is fixed, 400 if it is
    /// diagonal and 800 otherwise. Up to 16 unknowns that start at their peak take at most 300.
    pub warmup: Option<usize>,
    /// The acceptance rate that the step size is tuned for. Raise it to cure divergences.
    pub target_accept: f64,
    /// A trajectory has at most `2^max_depth` steps.
    pub max_depth: usize,
    /// The metric.
    pub metric: Metric,
    /// Where the chains begin.
    pub start: Start,
}

impl Default for Nuts {
    fn default() -> Self {
        Self {
            chains: 4,
            draws: 1000,
            thin: 1,
            warmup: None,
            target_accept: 0.8,
            max_depth: 10,
            metric: Metric::Auto,
            start: Start::default(),
        }
    }
}

impl Nuts {
    pub(crate) fn check_settings(&self, dim: usize) -> Result<()> {
        check_tuning(self.target_accept, self.warmup, self.thin)?;
        require(
            (1..=20).contains(&self.max_depth),
            "max_depth",
            self.max_depth,
            "between 1 and 20",
        )?;
        check_size(self.chains, self.draws, dim)
    }

    /// Samples any target.
    pub fn sample(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.sample_with_retries(target, 0, driver)
    }

    pub(crate) fn sample_with_retries(
        &self,
        target: &dyn Target,
        retries: usize,
        driver: &Driver,
    ) -> Result<Posterior> {
        self.check_settings(target.dim())?;
        let origins = self.start.origins(target, self.chains, &driver.child(0))?;
        self.sample_from(target, &origins, retries, driver)
    }

    /// While the diagnostics fail and a run is cheap, it is repeated with more care. Each run stands
    /// alone, and only the last is returned.
    pub(crate) fn sample_from(
        &self,
        target: &dyn Target,
        origins: &[Origin],
        retries: usize,
        driver: &Driver,
    ) -> Result<Posterior> {
        let (mut settings, mut posterior) =
            (self.clone(), self.run(target, origins, &driver.child(1))?);
        for retry in 0..retries as u64 {
            let steps: f64 = posterior.statistic("n_steps").into_iter().flatten().sum();
            if steps * (settings.thin * target.cost()) as f64 > MAX_RETRIED_WORK {
                break;
            }
            let mut problems = posterior.summary().problems;
            problems.retain(|problem| !matches!(problem, Problem::RarePeak { .. }));
            if problems.is_empty() {
                break;
            }
            let diverged = problems
                .iter()
                .filter(|problem| matches!(problem, Problem::Divergences { .. }))
                .count();
            if diverged > 0 {
                settings.target_accept = 1.0 - (1.0 - settings.target_accept) / 8.0;
            }
            if problems.len() > diverged {
                settings.thin *= 3;
            }
            posterior = settings.run(target, origins, &driver.child(1).child(u64::MAX - retry))?;
            let Self { target_accept, thin, .. } = settings;
            posterior.notes.push(format!(
                "A first run failed its diagnostics. This one has target_accept = \
                 {target_accept:.4} and thin = {thin}."
            ));
        }
        Ok(posterior)
    }

    fn run(&self, target: &dyn Target, origins: &[Origin], driver: &Driver) -> Result<Posterior> {
        let dim = target.dim();
        let warmup = {
            let (usual, is_white) =
                (self.metric.resolved(dim).warmup(), origins[0].factor.is_some());
            self.warmup.unwrap_or(if is_white && dim <= FEW {
                usual.min(SHORT_WARMUP)
            } else {
                usual
            })
        };
        let steps = warmup + self.draws * self.thin;
        let chains = driver.share("sampling", 0..self.chains, steps, |index, key| {
            let (origin, mut evaluator) = (&origins[index % origins.len()], target.evaluator()?);
            let start = || {
                let (mut evaluator, mut stream) = (target.evaluator()?, key.stream());
                let point = origin.first_point(target, &mut *evaluator, index > 0, &mut stream)?;
                let frame = &mut Frame::new(&mut *evaluator, origin);
                Ok((Chain::new(self, warmup, frame, point, stream)?, Record::default()))
            };
            let mut frame = Frame::new(&mut *evaluator, origin);
            let (_, record) =
                driver.iterate(key, start, |(chain, record): &mut (Chain, Record)| {
                    let transition = chain.step(&mut frame)?;
                    driver.advance();
                    if record.keep(transition, warmup, self.thin) {
                        record.values.resize(record.values.len() + dim, 0.0);
                        let at = record.values.len() - dim;
                        frame.physical(&chain.point.x, &mut record.values[at..])?;
                    }
                    Ok(record.taken < steps)
                })?;
            Ok((record.values, record.transitions))
        })?;
        let (values, transitions): (Vec<_>, Vec<_>) = chains.into_iter().unzip();
        let mut posterior = Posterior::markov("nuts", target.sites(), self.chains, values.concat());
        self.report(&transitions.concat(), &mut posterior);
        self.start.note(target, origins, &mut posterior).map(|()| posterior)
    }

    fn report(&self, all: &[Transition], posterior: &mut Posterior) {
        posterior.record_transitions(all);
        posterior.statistics.insert("tree_depth", all.iter().map(|t| t.depth as f64).collect());
        let saturated = all.iter().filter(|t| t.depth >= self.max_depth).count();
        if saturated * 100 > all.len() {
            let remedy = if self.metric == Metric::Diagonal {
                "try the `low_rank` metric"
            } else {
                "raise max_depth, or reparameterise"
            };
            posterior.notes.push(format!(
                "{saturated} trajectories were cut at the greatest depth; {remedy}."
            ));
        }
    }
}

/// What one chain has kept so far.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Record {
    taken: usize,
    /// Whether a transition since the last kept one diverged.
    diverged: bool,
    values: Vec<f64>,
    transitions: Vec<Transition>,
}

impl Record {
    /// Counts a transition, and says whether its draw is kept.
    fn keep(&mut self, transition: Transition, warmup: usize, thin: usize) -> bool {
        self.taken += 1;
        let Some(count @ 1..) = self.taken.checked_sub(warmup) else { return false };
        self.diverged |= transition.diverged;
        if count.is_multiple_of(thin) {
            let diverged = std::mem::take(&mut self.diverged);
            self.transitions.push(Transition { diverged, ..transition });
        }
        count.is_multiple_of(thin)
    }
}

impl Engine for Nuts {
    fn check(&self, target: &dyn Target) -> Result<()> {
        self.check_settings(target.dim())?;
        target.require_gradient("nuts")?;
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        self.sample(target, driver)?.assess(target)
    }
}
