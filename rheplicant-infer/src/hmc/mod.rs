//! Hamiltonian Monte Carlo (Neal 2011), with all chains in lockstep.

mod leapfrog;
mod length;
mod lockstep;
mod run;

pub use length::Length;

use rheplicant::Array;

use crate::error::require;
use crate::nuts::{Tuner, check_tuning, first_points};
use crate::posterior::check_draws;
use crate::rows::MAX_KEY_STEPS;
use crate::stepper::Source;
use crate::{Driver, Engine, Metric, Posterior, Result, Start, Target};
use length::{MAX_STEPS, Pacer};
use lockstep::Lockstep;
use run::Run;

const MAX_CHAINS: usize = 1 << 16;
/// The most values in all chains' positions. A transition holds about 16 arrays of that size.
const MAX_STATE: usize = 1 << 25;
const MAX_DENSE: usize = 1000;
/// The metric and the length are learnt from this many chains, so that more cost the host nothing.
const TEACHERS: usize = 32;
/// The directions of a low-rank metric. Their number is fixed, so that a step is compiled once.
const LOW_RANK: usize = 16;

/// The settings of HMC. Every chain takes the same number of steps, so each step is one batch.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Hmc {
    /// Chains, up to 65536. They share one metric and one step size.
    pub chains: usize,
    /// Draws kept from each chain. R-hat needs a few hundred, however many chains there are.
    pub draws: usize,
    /// Transitions for each draw that is kept.
    pub thin: usize,
    /// Draws spent on tuning, or `None` for 400, and 200 if the metric is fixed.
    pub warmup: Option<usize>,
    /// The harmonic mean of the chains' acceptance rates that the step size is tuned for.
    pub target_accept: f64,
    /// The mean length of a trajectory.
    pub length: Length,
    /// Whether the number of steps varies from 1 to twice its mean, which prevents resonance.
    pub jitter: bool,
    /// The metric. A low-rank one keeps 16 directions.
    pub metric: Metric,
    /// Where the chains begin.
    pub start: Start,
}

impl Default for Hmc {
    fn default() -> Self {
        Self {
            chains: 16,
            draws: 1000,
            thin: 1,
            warmup: None,
            target_accept: 0.8,
            length: Length::Auto,
            jitter: true,
            metric: Metric::Auto,
            start: Start::default(),
        }
    }
}

impl Hmc {
    /// Samples any target, which is evaluated on the host. A model is faster through [`Engine::fit`].
    pub fn sample(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check_settings(target.dim())?;
        self.run(&Source::host(target), driver)
    }

    fn check_settings(&self, dim: usize) -> Result<()> {
        let Self { chains, draws, thin, .. } = *self;
        let in_range = (1..=MAX_CHAINS).contains(&chains);
        require(in_range, "the number of chains", chains, "between 1 and 65536")?;
        check_tuning(self.target_accept, self.warmup, thin)?;
        check_draws(chains, draws, dim)?;
        let (count, name) = (draws * thin, "the number of draws times thin");
        require(count <= MAX_KEY_STEPS / 2, name, count, "at most 2^30")?;
        let (size, name) = (chains * dim, "the number of chains times that of unknowns");
        require(size <= MAX_STATE, name, size, "at most 2^25; use fewer chains")?;
        let fits = self.metric != Metric::Dense || dim <= MAX_DENSE;
        require(fits, "metric", "dense", "low rank or diagonal above 1000 unknowns")?;
        self.length.check(chains)
    }

    fn run(&self, source: &Source, driver: &Driver) -> Result<Posterior> {
        let target = source.target;
        let (dim, chains, draws) = (target.dim(), self.chains, self.draws);
        let origins = self.start.origins(target, chains, &driver.child(0))?;
        let starts = first_points(target, &origins, chains, &driver.child(1))?;
        let metric = self.metric.resolved(dim);
        let rank = match metric {
            Metric::Dense => dim,
            Metric::LowRank => dim.min(LOW_RANK),
            _ => 0,
        };
        let warmup = self.warmup.unwrap_or(metric.warmup().min(400));
        let (counts, white) = ([warmup, chains.min(TEACHERS)], origins[0].factor.is_some());
        let mut tuner = Tuner::new(metric, self.target_accept, counts, &starts[0], white);
        let pacer = Pacer::new(self.length, self.jitter, chains);
        let (mass, key) = ((&mut tuner.mass, rank), driver.key().child(2));
        let mut lockstep = Lockstep::new(source, (&origins[0], &starts), mass, key)?;

        let (steps, mut keeper) = (warmup + draws * self.thin, driver.keeper(key));
        let mut run = match keeper.load()? {
            Some(saved) => {
                let (mut run, rows): (Run, _) = saved;
                lockstep.restore(rows, &mut run.tuner.mass)?;
                run
            }
            None => Run { tuner, pacer, taken: 0, values: Vec::new(), transitions: Vec::new() },
        };
        driver.begin("sampling", steps - run.taken);
        while run.taken < steps {
            if run.tuner.is_lost() && run.taken <= warmup {
                run.tuner.find_step_size(|_, step| Ok(lockstep.fly(step, 1)?.acceptance()[0]))?;
            }
            match run.taken.checked_sub(warmup) {
                None => run.warm_up(&mut lockstep)?,
                Some(count) => run.draw(&mut lockstep, count.is_multiple_of(self.thin))?,
            }
            run.taken += 1;
            driver.advance();
            keeper.after_step(run.taken == steps, || Ok((&run, lockstep.rows()?)))?;
        }
        let Run { pacer, values, transitions, .. } = run;
        let by_chain = || (0..chains * draws).map(|at| at % draws * chains + at / draws);
        let transitions: Vec<_> = by_chain().map(|at| transitions[at]).collect();
        let mut values =
            by_chain().map(|at| &values[at * dim..][..dim]).collect::<Vec<_>>().concat();
        if source.functions.is_none() {
            values =
                source.physical(&Array::new([chains * draws, dim], values)?.into())?.into_values();
        }
        let mut posterior = Posterior::markov("hmc", target.sites(), chains, values);
        posterior.record_transitions(&transitions);
        posterior.notes.extend((pacer.cut > 0).then(|| {
            format!(
                "The trajectories were cut to {MAX_STEPS} steps on average; try another metric, \
                 or reparameterise."
            )
        }));
        self.start.note(target, &origins, &mut posterior).map(|()| posterior)
    }
}

impl Engine for Hmc {
    fn check(&self, target: &dyn Target) -> Result<()> {
        self.check_settings(target.dim())?;
        target.require_gradient("hmc")?;
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let source = match target.model() {
            Some(model) => Source::model(target, model, true)?,
            None => Source::host(target),
        };
        self.run(&source, driver)?.assess(target)
    }
}
