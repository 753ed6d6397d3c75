//! The one result of every engine.

mod netcdf;
mod reload;
mod summary;
mod table;
mod weighted;

use indexmap::IndexMap;
use rheplicant::Array;
use rheplicant::slices::highest;

pub use summary::{Problem, Statistics, Summary};
pub use table::Table;
pub use weighted::Weighted;

use crate::error::require;
use crate::latent::{by_name, dimension};
use crate::{Fit, Loss, NestedRun, Result, Site, Target, Values};

/// The most values that a posterior may hold: 8 GiB.
const MAX_VALUES: usize = 1 << 30;

pub(crate) fn check_size(chains: usize, draws: usize, dim: usize) -> Result<()> {
    require((1..=1024).contains(&chains), "the number of chains", chains, "between 1 and 1024")?;
    check_draws(chains, draws, dim)
}

pub(crate) fn check_draws(chains: usize, draws: usize, dim: usize) -> Result<()> {
    require(draws >= 4, "the number of draws", draws, "at least 4")?;
    // The sampler's own statistics take about as much room as 16 latents.
    let size = chains.saturating_mul(draws).saturating_mul(dim + 16);
    require(
        size <= MAX_VALUES,
        "the number of draws",
        draws,
        &format!("at most {} for this model, to fit 8 GiB", MAX_VALUES / (chains * (dim + 16))),
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Markov,
    Independent,
    Point,
}

/// Draws of equal weight, in physical units, with what the engine knows about them.
#[derive(Clone, Debug)]
pub struct Posterior {
    /// The engine that made it.
    pub engine: String,
    /// What a reader should know of the run.
    pub notes: Vec<String>,
    /// The log of the evidence, if the engine gives it.
    pub log_evidence: Option<f64>,
    /// The standard error of that logarithm, if it is a Monte Carlo estimate.
    pub log_evidence_error: Option<f64>,
    /// The residuals at the best point.
    pub fit: Option<Fit>,
    /// For an approximation, the [`pareto_k`](crate::diagnostics::pareto_k) of its importance weights;
    /// for an ensemble, the worst.
    pub pareto_k: Option<f64>,
    /// For a variational fit its loss, and for an ensemble each member's.
    pub losses: Vec<Loss>,
    /// The weighted points behind the draws, if they were resampled.
    pub weighted: Option<Weighted>,
    /// For nested sampling, its modes and the rest of its record.
    pub nested: Option<NestedRun>,
    pub(crate) problems: Vec<Problem>,
    /// By name, a value for each draw.
    pub(crate) statistics: IndexMap<&'static str, Vec<f64>>,
    pub(crate) best: Vec<f64>,
    /// The mean and standard deviation of each element, where they are known without sampling error.
    pub(crate) exact: Option<[Vec<f64>; 2]>,
    kind: Kind,
    sites: Vec<Site>,
    chains: usize,
    /// By chain, draw and element.
    values: Vec<f64>,
}

impl Posterior {
    /// From Markov chains: `values` holds each chain's draws in turn, each a flat vector.
    pub(crate) fn markov(engine: &str, sites: &[Site], chains: usize, values: Vec<f64>) -> Self {
        Self {
            engine: engine.into(),
            notes: Vec::new(),
            log_evidence: None,
            log_evidence_error: None,
            fit: None,
            pareto_k: None,
            losses: Vec::new(),
            nested: None,
            weighted: None,
            problems: Vec::new(),
            statistics: IndexMap::new(),
            best: values[..dimension(sites)].to_vec(),
            exact: None,
            kind: Kind::Markov,
            sites: sites.to_vec(),
            chains,
            values,
        }
    }

    /// From the Markov chains of any sampler. `draws` has a row for each draw, chain after chain.
    pub fn from_chains(engine: &str, sites: &[Site], chains: usize, draws: Array) -> Result<Self> {
        let [rows, columns] = draws.shape();
        check_size(chains, rows / chains.max(1), columns)?;
        let fits = rows.is_multiple_of(chains) && columns == dimension(sites) && columns > 0;
        require(
            fits,
            "the array of draws",
            format!("{rows} x {columns}"),
            "whole chains, with a column for each element",
        )?;
        Ok(Self::markov(engine, sites, chains, draws.into_values()))
    }

    /// From independent draws, one in each row.
    pub fn from_draws(engine: &str, sites: &[Site], draws: Array) -> Result<Self> {
        Ok(Self { kind: Kind::Independent, ..Self::from_chains(engine, sites, 1, draws)? })
    }

    /// Refuses a number of draws, each of `dim` values, that a posterior cannot hold.
    pub fn check_size(draws: usize, dim: usize) -> Result<()> {
        check_draws(1, draws, dim)
    }

    /// With `best` as the most probable point of `model`, and [assessed](Self::assess) there.
    pub fn assess_at(self, model: &crate::Model, best: &Values) -> Result<Self> {
        Self { best: model.joint.space.flatten(best)?, ..self }.assess(model)
    }

    pub(crate) fn independent(
        engine: &str,
        sites: &[Site],
        chains: usize,
        values: Vec<f64>,
    ) -> Self {
        Self { kind: Kind::Independent, ..Self::markov(engine, sites, chains, values) }
    }

    pub(crate) fn point(engine: &str, sites: &[Site], values: Vec<f64>) -> Self {
        Self { kind: Kind::Point, ..Self::markov(engine, sites, 1, values) }
    }

    /// The same run, with other values for each of its draws.
    pub(crate) fn with_draws(self, engine: &str, sites: &[Site], values: Vec<f64>) -> Self {
        Self {
            engine: engine.into(),
            sites: sites.to_vec(),
            best: values[..dimension(sites)].to_vec(),
            values,
            ..self
        }
    }

    /// Takes in each draw's log density.
    pub(crate) fn record_density(&mut self, log_density: Vec<f64>) {
        self.best = self.draw(highest(&log_density)).to_vec();
        self.statistics.insert("lp", log_density);
    }

    /// Takes in that, and whether a trajectory on the way to each draw diverged.
    pub(crate) fn record_chains(&mut self, log_density: Vec<f64>, diverged: Vec<bool>) {
        self.record_density(log_density);
        let count = diverged.iter().filter(|&&diverged| diverged).count();
        self.problems.extend((count > 0).then_some(Problem::Divergences { count }));
        self.statistics.insert("diverging", diverged.into_iter().map(f64::from).collect());
    }

    /// For a model, adds how well the best point fits it, and whether it ran compiled.
    pub fn assess(mut self, target: &dyn Target) -> Result<Self> {
        let Some(model) = target.model() else { return Ok(self) };
        let fit = model.fit(&self.best())?;
        if !fit.matches_noise() {
            let (ratio, side) = (
                fit.chi2 / fit.dof.max(1) as f64,
                if fit.chi2 > fit.dof as f64 { "larger" } else { "smaller" },
            );
            self.notes.push(format!(
                "The residuals are {side} than the noise model allows (chi-squared per degree of \
                 freedom {ratio:.3}). Check the noise level and the twin before you trust the \
                 error bars."
            ));
        }
        self.notes.extend(model.check_identifiable()?.and_then(|report| report.prior_only_note()));
        self.notes.extend(model.field_notes(&self.best)?);
        let space = &model.joint.space;
        if space.wholes.iter().any(Option::is_some) && fit.dof < fit.count - fit.count / 50 {
            self.notes.push(format!(
                "A prior on a whole field gives back most of the degrees of freedom that its \
                 values take. Chi-squared is {:.3} for each datum.",
                fit.chi2 / fit.count as f64
            ));
        }
        let has_factors = !space.factors.is_empty() || space.wholes.iter().any(Option::is_some);
        self.log_evidence = self.log_evidence.filter(|_| model.unnormalised().is_none());
        let density = (has_factors && model.scored().is_none())
            .then(|| model.standard_density(true))
            .transpose()?;
        let fallback = model.fallback().or(density.and_then(|density| density.fallback()));
        self.notes.extend(
            fallback
                .map(|reason| format!("The model ran op by op, which is slow, because {reason}.")),
        );
        Ok(Self { fit: Some(fit), ..self })
    }

    /// The latents.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The number of chains, and of draws in each.
    pub fn shape(&self) -> [usize; 2] {
        [self.chains, self.values.len() / dimension(&self.sites) / self.chains]
    }

    /// One draw as a flat vector. Draws are numbered chain after chain.
    pub fn draw(&self, index: usize) -> &[f64] {
        let dim = dimension(&self.sites);
        &self.values[index * dim..][..dim]
    }

    /// A latent's draws: a row for each, chain after chain, and a column for each element.
    pub fn draws(&self, name: &str) -> Result<Array> {
        let site = self.sites.iter().find(|site| site.name == name);
        let site = site.ok_or_else(|| {
            rheplicant::Error::unknown("latent", name, self.sites.iter().map(|site| &site.name))
        })?;
        Ok(self.site_draws(site))
    }

    fn site_draws(&self, site: &Site) -> Array {
        let [chains, draws] = self.shape();
        Array::from_fn([chains * draws, site.range.len()], |draw, element| {
            self.draw(draw)[site.range.start + element]
        })
    }

    /// The most probable point that the engine saw.
    pub fn best(&self) -> Values {
        by_name(&self.sites, &self.best)
    }

    /// A statistic of the sampler for each draw, under ArviZ's name: `lp`, `diverging`, `energy`,
    /// `acceptance_rate`, `step_size`, `tree_depth` or `n_steps`; or an approximation's own density, `log_q`.
    pub fn statistic(&self, name: &str) -> Option<&[f64]> {
        self.statistics.get(name).map(Vec::as_slice)
    }
}
