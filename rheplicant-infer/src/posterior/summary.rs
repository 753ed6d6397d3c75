//! The statistics of a posterior, and the one verdict on whether to trust it.

use indexmap::IndexMap;
use rayon::prelude::*;

use super::{Kind, Posterior};
use crate::diagnostics::{Diagnoser, moments, quantile, sorted};
use crate::latent::label;
use crate::{Fit, Site};

const MAX_R_HAT: f64 = 1.01;
const MIN_ESS: f64 = 400.0;

/// What is known of one element of a latent. What does not apply, or is undefined, is NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    /// The mean; for a point estimate, the point.
    pub mean: f64,
    /// The standard deviation.
    pub sd: f64,
    /// The 5%, 50% and 95% quantiles.
    pub quantiles: [f64; 3],
    /// The Monte Carlo standard error of the mean. It is zero when the mean is exact.
    pub mcse_mean: f64,
    /// The Monte Carlo standard error of the standard deviation.
    pub mcse_sd: f64,
    /// The rank-normalised split R-hat. Independent draws have none.
    pub r_hat: f64,
    /// The effective sample size in the bulk.
    pub ess_bulk: f64,
    /// The effective sample size in the tails.
    pub ess_tail: f64,
}

/// A reason not to trust a result.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Problem {
    #[error(
        "R-hat is {r_hat:.3} for `{latent}`, and must be under 1.01: the chains disagree. Run \
         longer, and look for several peaks."
    )]
    RHat { latent: String, r_hat: f64 },
    #[error("`{latent}` has only {ess:.0} effective draws, and needs over 400. Take more draws.")]
    FewDraws { latent: String, ess: f64 },
    #[error(
        "The weighted points give only {ess:.0} effective draws, and over 400 are needed. Take more \
         points: `live` for nested sampling, or `points` for importance sampling."
    )]
    FewPoints { ess: f64 },
    #[error(
        "{count} trajectories diverged, so part of the posterior may be missed. Raise \
         target_accept, or reparameterise."
    )]
    Divergences { count: usize },
    #[error(
        "Chain {chain} never moved in `{latent}`. Look for a cliff in the density, or start \
         elsewhere."
    )]
    Frozen { chain: usize, latent: String },
    #[error("The diagnostics of `{latent}` are undefined: its draws are constant or not finite.")]
    Undefined { latent: String },
    #[error(
        "The optimiser stopped {distance:.2e} standard deviations from a stationary point. Allow \
         more steps, or start elsewhere."
    )]
    NotStationary { distance: f64 },
    #[error(
        "The chains had not mixed in `{latent}` by the end. Allow more final moves or steps. If it has \
         separate peaks, their shares of the draws are only approximate."
    )]
    Unmixed { latent: String },
    #[error("The peak is flat, or a saddle, along `{latent}`. Sample by NUTS.")]
    Flat { latent: String },
    #[error(
        "There are {count} separate peaks of similar weight, and this describes one. Sample by \
         NUTS."
    )]
    SeveralPeaks { count: usize },
    #[error(
        "The optimiser found {peaks} peaks, and only {reached} of {starts} starts reached the \
         best, so a better one may be unseen. Narrow the priors, or raise the number of starts."
    )]
    RarePeak { peaks: usize, reached: usize, starts: usize },
    #[error(
        "The posterior is far from Gaussian (Pareto k {pareto_k:.2}, over 0.7). Sample by NUTS."
    )]
    NotGaussian { pareto_k: f64 },
    #[error(
        "The guide misses part of the posterior (Pareto k {pareto_k:.2}, over 0.7). Use a richer \
         guide, or sample by NUTS."
    )]
    PoorGuide { pareto_k: f64 },
    #[error(
        "The proposal misses part of the posterior (Pareto k {pareto_k:.2}, over 0.7), so the draws \
         and the evidence are unreliable. Use a Markov chain, or nested sampling."
    )]
    PoorProposal { pareto_k: f64 },
    #[error(
        "`{latent}` is correlated with other unknowns, so the mean-field guide understates its \
         error about {factor:.1} times. Use a low-rank or full-rank guide."
    )]
    TooNarrow { latent: String, factor: f64 },
    #[error(
        "The guide was still moving in `{latent}` at the end. Allow more steps or a higher rate, \
         or start at the peak."
    )]
    Unsettled { latent: String },
    #[error(
        "{count} of the guide's last steps and draws met a density that is not finite. Narrow the \
         priors to where the twin is defined."
    )]
    GuideOutside { count: usize },
    #[error(
        "{count} of {members} members ended with a loss more than 5 above the best, so the mixture \
         gives them far too much weight. Read each member on its own, or narrow the priors."
    )]
    Stragglers { count: usize, members: usize },
    #[error(
        "The approximation is far from the posterior: as importance samples, its draws are worth \
         {:.0}% of their number, where 50% is needed. Train on more simulations, or sample by NUTS.",
        100.0 * efficiency
    )]
    Inefficient { efficiency: f64 },
    #[error(
        "The budget `{budget}` ended the run, so the evidence and the posterior are incomplete. Raise it."
    )]
    Incomplete { budget: &'static str },
    #[error(
        "New points were not uniform within the contour (p = {p_value:.1e}), so the evidence is \
         biased. Use more live points, or more slice steps."
    )]
    NotUniform { p_value: f64 },
    #[error(
        "The posterior of `{latent}` lies so far out in its prior that nested sampling cannot \
         resolve it. Widen that prior."
    )]
    BeyondPrior { latent: String },
    #[error("{0}")]
    Saved(String),
}

/// A posterior in numbers. It prints as a table.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The engine.
    pub engine: String,
    /// The number of chains, and of draws in each.
    pub shape: [usize; 2],
    /// For each latent, the statistics of each element.
    pub latents: IndexMap<String, Vec<Statistics>>,
    /// Why the result should not be trusted. None means that it converged.
    pub problems: Vec<Problem>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    /// The residuals at the best point.
    pub fit: Option<Fit>,
    /// The log of the evidence.
    pub log_evidence: Option<f64>,
    /// Its standard error, if it is a Monte Carlo estimate.
    pub log_evidence_error: Option<f64>,
    pub(super) sites: Vec<Site>,
}

impl Summary {
    /// Whether the result can be trusted: R-hat under 1.01, bulk and tail ESS over 400, no
    /// divergence, no frozen chain and nothing undefined; for an optimiser, a stationary point.
    pub fn converged(&self) -> bool {
        self.problems.is_empty()
    }
}

impl Posterior {
    /// The statistics of every latent, and the verdict.
    pub fn summary(&self) -> Summary {
        let [chains, draws] = self.shape();
        let diagnoser = Diagnoser::new(chains, draws).ok().filter(|_| self.kind == Kind::Markov);
        let describe = |element: usize| {
            if self.exact.is_some() && self.kind != Kind::Markov {
                return (self.statistics_of(element, &[], None), None);
            }
            let values: Vec<f64> =
                (0..chains * draws).map(|draw| self.draw(draw)[element]).collect();
            let frozen =
                values.chunks(draws).position(|chain| chain.iter().all(|&value| value == chain[0]));
            (self.statistics_of(element, &values, diagnoser.as_ref()), frozen)
        };
        let (all, frozen): (Vec<_>, Vec<_>) =
            (0..self.best.len()).into_par_iter().map(describe).unzip();
        Summary {
            engine: self.engine.clone(),
            shape: [chains, draws],
            problems: self.verdict(&all, &frozen),
            latents: self
                .sites
                .iter()
                .map(|site| (site.name.clone(), all[site.range.clone()].to_vec()))
                .collect(),
            notes: self.notes.clone(),
            fit: self.fit,
            log_evidence: self.log_evidence,
            log_evidence_error: self.log_evidence_error,
            sites: self.sites.clone(),
        }
    }

    fn statistics_of(
        &self,
        element: usize,
        values: &[f64],
        diagnoser: Option<&Diagnoser>,
    ) -> Statistics {
        const Z_95: f64 = 1.644_853_626_951_472_2;
        let [chains, draws] = self.shape();
        let count = if self.kind == Kind::Point { f64::NAN } else { (chains * draws) as f64 };
        let count =
            self.weighted.as_ref().filter(|own| own.ess < count).map_or(count, |own| own.ess);
        if let Some([mean, sd]) =
            self.exact.as_ref().map(|exact| exact.each_ref().map(|all| all[element]))
        {
            let quantiles = [-Z_95, 0.0, Z_95].map(|z| mean + z * sd);
            return Statistics {
                mean,
                sd,
                quantiles,
                mcse_mean: 0.0,
                mcse_sd: 0.0,
                r_hat: f64::NAN,
                ess_bulk: count,
                ess_tail: count,
            };
        }
        let ((mean, variance), in_order) = (moments(values), sorted(values));
        // The spread of an ensemble's peaks must not pass for an error bar.
        let sd = if self.kind == Kind::Point { f64::NAN } else { variance.sqrt() };
        let quantiles = [0.05, 0.5, 0.95].map(|level| quantile(&in_order, level));
        match diagnoser.map(|diagnoser| diagnoser.diagnose(values)) {
            Some(d) => Statistics {
                mean,
                sd,
                quantiles,
                mcse_mean: d.mcse_mean,
                mcse_sd: d.mcse_sd,
                r_hat: d.r_hat,
                ess_bulk: d.ess_bulk,
                ess_tail: d.ess_tail,
            },
            None => {
                let (mcse_mean, mcse_sd) = (sd / count.sqrt(), sd / (2.0 * count).sqrt());
                Statistics {
                    mean,
                    sd,
                    quantiles,
                    mcse_mean,
                    mcse_sd,
                    r_hat: f64::NAN,
                    ess_bulk: count,
                    ess_tail: count,
                }
            }
        }
    }

    /// The engine's own complaints, and the worst element for each test.
    fn verdict(&self, all: &[Statistics], frozen: &[Option<usize>]) -> Vec<Problem> {
        let (mut problems, name) =
            (self.problems.clone(), |element: usize| label(&self.sites, element));
        let is_markov = self.kind == Kind::Markov;
        let undefined = |s: &Statistics| {
            !s.mean.is_finite() || (is_markov && (s.r_hat + s.ess_bulk + s.ess_tail).is_nan())
        };
        problems.extend(
            all.iter()
                .position(undefined)
                .map(|element| Problem::Undefined { latent: name(element) }),
        );
        let worst = |badness: fn(&Statistics) -> f64| {
            let defined = all.iter().map(badness).enumerate().filter(|(_, value)| !value.is_nan());
            defined.max_by(|a, b| a.1.total_cmp(&b.1))
        };
        if is_markov {
            let first =
                frozen.iter().enumerate().find_map(|(element, chain)| Some((element, (*chain)?)));
            problems.extend(
                first.map(|(element, chain)| Problem::Frozen { chain, latent: name(element) }),
            );
        }
        if let Some((element, r_hat)) = worst(|s| s.r_hat).filter(|&(_, r_hat)| r_hat >= MAX_R_HAT)
        {
            problems.push(Problem::RHat { latent: name(element), r_hat });
        }
        if let Some((element, ess)) = worst(|s| -s.ess_bulk.min(s.ess_tail))
            .filter(|&(_, ess)| -ess <= MIN_ESS && self.exact.is_none())
        {
            problems.push(match &self.weighted {
                Some(own) if own.ess <= MIN_ESS => Problem::FewPoints { ess: own.ess },
                _ => Problem::FewDraws { latent: name(element), ess: -ess },
            });
        }
        problems
    }
}
