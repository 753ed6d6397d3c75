//! Markov chains that need no gradient.

mod archive;
mod chains;
mod kernel;

pub(crate) use archive::{Archive, INTERVAL};
pub(crate) use kernel::{Kernel, Place};

use rheplicant::Array;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::nuts::{MAX_RETRIED_WORK, Origin};
use crate::posterior::check_size;
use crate::prior::Cholesky;
use crate::target::physical_slopes;
use crate::{Driver, Engine, Factor, Posterior, Problem, Result, Start, Target};
use chains::{Record, Run};

/// The most unknowns. Far fewer already need very long chains.
pub(crate) const MAX_UNKNOWNS: usize = 1000;
/// The most values in an archive: 2 GiB.
pub(crate) const MAX_ARCHIVE: usize = 1 << 28;

/// How a [`Metropolis`] chain proposes its next point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moves {
    /// Gaussian steps with `2.38^2 / d` times the covariance at the peak (Roberts, Gelman & Gilks 1997).
    RandomWalk,
    /// Gaussian steps with a covariance and a length that are learnt in the warm-up (Haario et al. 2001).
    Adaptive,
    /// Steps along differences of all chains' past states (ter Braak & Vrugt 2008).
    DeMcz,
    /// Those, and one snooker move in ten.
    #[default]
    DeMczs,
}

impl Moves {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::RandomWalk, Self::Adaptive, Self::DeMcz, Self::DeMczs];

    /// The name of the engine.
    pub fn name(self) -> &'static str {
        ["metropolis", "adaptive_metropolis", "de_mcz", "de_mczs"][self as usize]
    }

    pub(crate) fn has_archive(self) -> bool {
        matches!(self, Self::DeMcz | Self::DeMczs)
    }
}

/// The settings of the samplers that need only values of the density.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metropolis {
    /// The proposal.
    pub moves: Moves,
    /// Chains, run on threads. Differential evolution needs at least 3.
    pub chains: usize,
    /// Draws kept from each chain.
    pub draws: usize,
    /// Steps for each draw that is kept.
    pub thin: usize,
    /// Steps that tune the proposal, and are dropped.
    pub warmup: usize,
    /// Where the chains begin.
    pub start: Start,
    /// For a random walk, the covariance of a step in physical units at the start.
    pub covariance: Option<Array>,
}

impl Default for Metropolis {
    fn default() -> Self {
        Self::new(Moves::default())
    }
}

impl Metropolis {
    /// These moves with the default settings: 4 chains of 5000 draws, after 2000 steps from the peak.
    pub fn new(moves: Moves) -> Self {
        let start = Start::default();
        Self { moves, chains: 4, draws: 5000, thin: 1, warmup: 2000, start, covariance: None }
    }

    fn steps(&self) -> usize {
        self.warmup + self.draws * self.thin
    }

    /// While the diagnostics fail and a run is cheap, it is repeated at three times the length.
    pub(crate) fn sample(
        &self,
        target: &dyn Target,
        retries: usize,
        driver: &Driver,
    ) -> Result<Posterior> {
        self.check(target)?;
        let origins = self.start.origins(target, self.chains, &driver.child(0))?;
        let factor = self.factor(target, &origins[0], &driver.child(2))?;
        let run = |settings: &Self, attempt: u64| {
            let run = Run { settings, target, origins: &origins, factor: factor.as_ref() };
            settings.run(&run, &driver.child(1).child(attempt))
        };
        let (mut settings, mut posterior) = (self.clone(), run(self, 0)?);
        for retry in 1..=retries as u64 {
            let work = (settings.steps() * self.chains) as f64 * target.cost() as f64;
            settings = Self { thin: 3 * settings.thin, warmup: 3 * settings.warmup, ..settings };
            let is_curable = |problem: &Problem| !matches!(problem, Problem::RarePeak { .. });
            let is_cheap = work <= MAX_RETRIED_WORK && settings.check(target).is_ok();
            if !is_cheap || !posterior.summary().problems.iter().any(is_curable) {
                break;
            }
            posterior = run(&settings, retry)?;
            let note = "A first run failed its diagnostics. This one has thin =";
            posterior.notes.push(format!("{note} {}.", settings.thin));
        }
        posterior.assess(target)
    }

    /// What whitens a random walk, if the start does not.
    fn factor(
        &self,
        target: &dyn Target,
        origin: &Origin,
        driver: &Driver,
    ) -> Result<Option<Factor>> {
        let Some(covariance) = &self.covariance else {
            let is_wanted = self.moves == Moves::RandomWalk && !matches!(self.start, Start::Map(_));
            let peaks =
                is_wanted.then(|| Start::default().origins(target, 1, driver)).transpose()?;
            return Ok(peaks.and_then(|mut peaks| peaks.swap_remove(0).factor));
        };
        let (dim, inverse) = (target.dim(), Cholesky::new(covariance)?.inverse);
        let slopes = physical_slopes(&mut *target.evaluator()?, &origin.centre)?;
        let rows = faer::MatRef::from_row_major_slice(inverse.values(), dim, dim) * slopes;
        // The kernel shortens its steps by this much.
        let stride = kernel::STRIDE / (dim as f64).sqrt();
        // Shares that add up to 1 leave a direction that no physical step fixes.
        let ridge: Vec<_> =
            target.prior_precision().iter().map(|precision| 1e-2 * precision).collect();
        Ok(Some(Factor::from_rows(dim, |i, j| stride * rows[(i, j)]).with_ridge(&ridge)))
    }

    fn run(&self, run: &Run, driver: &Driver) -> Result<Posterior> {
        let size = if self.moves.has_archive() { self.chains } else { 1 };
        let rounds = self.steps().div_ceil(INTERVAL);
        let groups = driver.share("sampling", 0..self.chains / size, rounds, |index, key| {
            run.group(index * size..(index + 1) * size, key, driver)
        })?;
        let all = |part: fn(&Record) -> &Vec<f64>| -> Vec<f64> {
            groups.iter().flatten().flat_map(part).copied().collect()
        };
        let (name, sites) = (self.moves.name(), run.target.sites());
        let mut posterior = Posterior::markov(name, sites, self.chains, all(|chain| &chain.values));
        posterior.record_density(all(|chain| &chain.log_density));
        let acceptance = all(|chain| &chain.acceptance);
        let rate = acceptance.iter().sum::<f64>() / acceptance.len() as f64;
        posterior.notes.push(format!("The chains accepted {:.0}% of their steps.", 100.0 * rate));
        posterior.statistics.insert("acceptance_rate", acceptance);
        self.start.note(run.target, run.origins, &mut posterior).map(|()| posterior)
    }
}

impl Engine for Metropolis {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let (dim, name) = (target.dim(), self.moves.name());
        check_size(self.chains, self.draws, dim)?;
        let expected = format!("at most {MAX_UNKNOWNS} for `{name}`; use an engine with gradients");
        require(dim <= MAX_UNKNOWNS, "the number of unknowns", dim, &expected)?;
        require((1..=100_000).contains(&self.thin), "thin", self.thin, "between 1 and 100000")?;
        require(self.warmup <= 1 << 30, "warmup", self.warmup, "at most 2^30")?;
        if self.moves.has_archive() {
            require(self.chains >= 3, "chains", self.chains, &format!("at least 3 for `{name}`"))?;
            let most = MAX_ARCHIVE / (self.chains * dim).max(1) * INTERVAL;
            let expected = format!("at most {most} for this model, to fit the archive in 2 GiB");
            require(self.steps() <= most, "the number of steps", self.steps(), &expected)?;
        }
        if let Some(covariance) = &self.covariance {
            let ([rows, columns], what) = (covariance.shape(), "the covariance of a step");
            require(
                self.moves == Moves::RandomWalk,
                what,
                "given",
                &format!("left out for `{name}`"),
            )?;
            require(rows == dim, what, format!("{rows} x {columns}"), &format!("{dim} x {dim}"))?;
            Cholesky::new(covariance)?;
        }
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.sample(target, 0, driver)
    }
}
