//! The No-U-Turn sampler (Hoffman & Gelman 2014; Betancourt 2017).

mod metric;
mod start;
mod step_size;
mod tree;
mod warmup;

pub use metric::Metric;
pub use start::Start;

use crate::error::require;
use crate::posterior::check_size;
use crate::{Driver, Engine, Model, Posterior, Problem, Result, Target};
use tree::Transition;
use warmup::Chain;

/// The settings of NUTS.
#[derive(Clone, Debug, PartialEq)]
pub struct Nuts {
    /// Chains, run on threads.
    pub chains: usize,
    /// Draws kept from each chain.
    pub draws: usize,
    /// Draws spent on tuning, or `None` for what the metric needs: 200 if it is fixed, 400 if it is
    /// diagonal and 800 otherwise.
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
        require(
            self.target_accept > 0.0 && self.target_accept < 1.0,
            "target_accept",
            self.target_accept,
            "between 0 and 1",
        )?;
        require(
            (1..=20).contains(&self.max_depth),
            "max_depth",
            self.max_depth,
            "between 1 and 20",
        )?;
        require(
            self.warmup.is_none_or(|warmup| warmup <= 10_000_000),
            "warmup",
            self.warmup.unwrap_or(0),
            "at most 10000000",
        )?;
        check_size(self.chains, self.draws, dim)
    }

    /// Samples any target.
    pub fn sample(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let dim = target.dim();
        self.check_settings(dim)?;
        let warmup = self.warmup.unwrap_or(self.metric.resolved(dim).warmup());
        let origins = self.start.origins(target, self.chains, &driver.child(0))?;
        let chains = driver.child(1).run(
            "sampling",
            0..self.chains,
            warmup + self.draws,
            |index, key| {
                let mut stream = key.stream();
                let (mut frame, point) =
                    origins[index % origins.len()].enter(target, index > 0, &mut stream)?;
                let mut chain = Chain::new(self, warmup, &mut frame, point, stream)?;
                let (mut values, mut transitions) =
                    (vec![0.0; self.draws * dim], Vec::with_capacity(self.draws));
                for _ in 0..warmup {
                    chain.step(&mut frame)?;
                    driver.advance();
                }
                for values in values.chunks_mut(dim) {
                    transitions.push(chain.step(&mut frame)?);
                    crate::Evaluator::physical(&mut frame, &chain.point.x, values)?;
                    driver.advance();
                }
                Ok((values, transitions))
            },
        )?;
        let (values, transitions): (Vec<_>, Vec<_>) = chains.into_iter().unzip();
        let mut posterior = Posterior::markov("nuts", target.sites(), self.chains, values.concat());
        self.report(&transitions, &mut posterior);
        if let Start::Map(_) = self.start {
            let mut peak = vec![0.0; dim];
            target.evaluator()?.physical(&origins[0].centre, &mut peak)?;
            posterior.best = peak;
        }
        if origins.len() > 1 {
            posterior.notes.push(format!("The optimiser found {} separate peaks of similar weight, and chains began on each.", origins.len()));
        }
        Ok(posterior)
    }

    /// Records the sampler's statistics under ArviZ's names, and what they say of the run.
    pub(crate) fn report(&self, chains: &[Vec<Transition>], posterior: &mut Posterior) {
        let all = || chains.iter().flatten();
        let mut record = |name, value: fn(&Transition) -> f64| {
            posterior.statistics.insert(name, all().map(value).collect())
        };
        record("lp", |t| t.log_density);
        record("diverging", |t| t.diverged.into());
        record("energy", |t| t.energy);
        record("acceptance_rate", |t| t.acceptance);
        record("step_size", |t| t.step_size);
        record("tree_depth", |t| t.depth as f64);
        record("n_steps", |t| t.steps as f64);
        let best = all().enumerate().max_by(|a, b| a.1.log_density.total_cmp(&b.1.log_density));
        posterior.best = posterior.draw(best.map_or(0, |(index, _)| index)).to_vec();

        let count = all().filter(|t| t.diverged).count();
        posterior.problems.extend((count > 0).then_some(Problem::Divergences { count }));
        let saturated = all().filter(|t| t.depth >= self.max_depth).count();
        if saturated * 100 > all().count() {
            let remedy = if self.metric == Metric::Diagonal {
                "try the `low_rank` metric"
            } else {
                "raise max_depth, or reparameterise"
            };
            posterior.notes.push(format!(
                "{saturated} trajectories were cut at the greatest depth; {remedy}."
            ));
        }
        let fractions = chains.iter().map(|chain| {
            crate::diagnostics::e_bfmi(&chain.iter().map(|t| t.energy).collect::<Vec<_>>())
        });
        if let Some(low) = fractions.reduce(f64::min).filter(|&fraction| fraction < 0.3) {
            posterior.notes.push(format!("A chain's E-BFMI is {low:.2}, under 0.3, so the tails may be poorly explored; reparameterise."));
        }
    }
}

impl Engine for Nuts {
    fn check(&self, model: &Model) -> Result<()> {
        model.require_priors()?;
        self.check_settings(model.target().dim())
    }

    fn fit(&self, model: &Model, driver: &Driver) -> Result<Posterior> {
        self.check(model)?;
        self.sample(&model.target(), driver)?.assess(model)
    }
}
