//! Convergence diagnostics of Markov chains (Vehtari et al. 2021), as ArviZ computes them.

use std::f64::consts::SQRT_2;
use std::sync::Arc;

use rheplicant::slices::dot;
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};
use statrs::function::erf::erfc_inv;

pub use crate::nuts::dense_metric;

use crate::Result;
use crate::error::require;

/// Lags up to this are summed directly. Most chains need no more, and the FFT serves the rest.
const DIRECT_LAGS: usize = 32;
/// Above this [`pareto_k`], an approximation is not to be trusted.
pub(crate) const MAX_PARETO_K: f64 = 0.7;

/// The diagnostics of one number. What is undefined, as for a constant, is NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Diagnostics {
    /// The larger of the rank-normalised split R-hats of the draws and of their distances from the
    /// median.
    pub r_hat: f64,
    /// The effective sample size of the ranks.
    pub ess_bulk: f64,
    /// The smaller effective sample size of the 5% and 95% quantiles.
    pub ess_tail: f64,
    /// The effective sample size of the mean.
    pub ess_mean: f64,
    /// The Monte Carlo standard error of the mean.
    pub mcse_mean: f64,
    /// The Monte Carlo standard error of the standard deviation.
    pub mcse_sd: f64,
}

/// Diagnoses any number of quantities that were drawn in the same chains.
pub struct Diagnoser {
    draws: usize,
    /// The normal score of each rank, in steps of a half since ties share their mean rank.
    scores: Vec<f64>,
    fft: Arc<dyn Fft<f64>>,
}

impl Diagnoser {
    /// For `chains` chains of `draws` draws, at least 4.
    pub fn new(chains: usize, draws: usize) -> Result<Self> {
        require(chains >= 1, "the number of chains", chains, "at least 1")?;
        require(draws >= 4, "the number of draws", draws, "at least 4")?;
        let total = chains * (draws / 2) * 2;
        let score = |twice: usize| {
            -SQRT_2 * erfc_inv(2.0 * (twice as f64 / 2.0 + 0.625) / (total as f64 + 0.25))
        };
        let fft = FftPlanner::new().plan_fft_forward(draws.next_power_of_two());
        Ok(Self { draws, scores: (0..2 * total - 1).map(score).collect(), fft })
    }

    /// `values` holds each chain's draws in turn.
    pub fn diagnose(&self, values: &[f64]) -> Diagnostics {
        let split = split(values, self.draws);
        let (ranks, in_order) = self.rank_normalise(&split);
        let median = quantile(&in_order, 0.5);
        let folded: Vec<_> = split.iter().map(|value| (value - median).abs()).collect();
        let (bulk, tails) =
            (r_hat(&ranks, self.draws / 2), r_hat(&self.rank_normalise(&folded).0, self.draws / 2));
        let all = if split.len() == values.len() { in_order } else { sorted(values) };
        let [low, high] = [0.05, 0.95].map(|level| {
            let edge = quantile(&all, level);
            self.ess(&split.iter().map(|&value| f64::from(value <= edge)).collect::<Vec<_>>())
        });
        let (mean, variance) = moments(values);
        let squares: Vec<_> = values.iter().map(|value| (value - mean).powi(2)).collect();
        let (mean_square, spread) = moments(&squares);
        let spread = spread * (1.0 - 1.0 / values.len() as f64);
        let ess_mean = self.ess(&split);
        // `max` and `min` would drop a NaN, and an undefined diagnostic must never look like a pass.
        let defined = if ess_mean.is_nan() { f64::NAN } else { 1.0 };
        Diagnostics {
            r_hat: bulk.max(tails) * defined,
            ess_bulk: self.ess(&ranks) * defined,
            ess_tail: if (low + high).is_nan() { f64::NAN } else { low.min(high) },
            ess_mean,
            mcse_mean: (variance / ess_mean).sqrt(),
            mcse_sd: (spread / (4.0 * mean_square * self.ess(&self::split(&squares, self.draws))))
                .sqrt(),
        }
    }

    /// The normal scores of `values`, and the values in order.
    fn rank_normalise(&self, values: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let mut order: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut scores, mut first) = (vec![0.0; values.len()], 0);
        for ties in order.chunk_by(|a, b| a.0 == b.0) {
            ties.iter().for_each(|&(_, at)| scores[at] = self.scores[2 * first + ties.len() - 1]);
            first += ties.len();
        }
        (scores, order.into_iter().map(|(value, _)| value).collect())
    }

    /// The effective sample size of split chains, by Geyer's initial monotone sequence.
    fn ess(&self, split: &[f64]) -> f64 {
        let (n, total) = (self.draws / 2, split.len() as f64);
        let (within, pooled) = variances(split, n);
        if !(pooled > 0.0 && pooled.is_finite()) {
            return f64::NAN;
        }
        let centre = |chain: &[f64]| {
            let mean = moments(chain).0;
            chain.iter().map(|value| value - mean).collect::<Vec<_>>()
        };
        let (chains, mut long) = (split.chunks(n).map(centre).collect::<Vec<_>>(), None);
        let mut correlation = |lag: usize| {
            let products = match lag {
                0 => return 1.0,
                1..DIRECT_LAGS => {
                    chains.iter().map(|chain| dot(&chain[lag..], &chain[..n - lag])).sum()
                }
                _ => long.get_or_insert_with(|| self.lagged_products(&chains))[lag],
            };
            1.0 - (within - products / total) / pooled
        };
        let (mut time, mut smallest) = (-1.0, f64::INFINITY);
        for lag in (0..).step_by(2) {
            let even = correlation(lag);
            let pair = even + correlation(lag + 1);
            if pair <= 0.0 || lag + 4 >= n {
                time += if even > 0.0 || pair >= 0.0 { even } else { 0.0 };
                break;
            }
            smallest = pair.min(smallest);
            time += 2.0 * smallest;
        }
        total / time.max(total.log10().recip())
    }

    /// The sum over chains of each one's product with itself, at every lag.
    fn lagged_products(&self, chains: &[Vec<f64>]) -> Vec<f64> {
        let mut power = vec![Complex64::ZERO; self.fft.len()];
        for chain in chains {
            let mut spectrum: Vec<_> = chain.iter().map(Complex64::from).collect();
            spectrum.resize(power.len(), Complex64::ZERO);
            self.fft.process(&mut spectrum);
            power.iter_mut().zip(spectrum).for_each(|(power, value)| power.re += value.norm_sqr());
        }
        // A power spectrum is real and even, so the forward transform inverts it.
        self.fft.process(&mut power);
        power.iter().map(|value| value.re / power.len() as f64).collect()
    }
}

/// The plain split R-hat of chains of `draws` draws each, at least 4.
pub fn split_r_hat(values: &[f64], draws: usize) -> Result<f64> {
    require(
        draws >= 4 && !values.is_empty() && values.len().is_multiple_of(draws),
        "the number of draws",
        draws,
        "at least 4, in whole chains",
    )?;
    Ok(r_hat(&split(values, draws), draws / 2))
}

/// The energy's change from draw to draw over its whole spread. Under 0.3 is poor.
pub fn e_bfmi(energies: &[f64]) -> f64 {
    let changes: f64 = energies.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    changes / (energies.len() as f64 - 1.0) / moments(energies).1
}

/// The shape of the upper tail of importance weights, from their logarithms (Vehtari et al. 2024,
/// with the estimator of Zhang & Stephens 2009). Over 0.7, the proposal misses part of its target.
/// It is minus infinity if the largest weights hardly differ.
pub fn pareto_k(log_weights: &[f64]) -> f64 {
    pareto_smooth(&mut log_weights.to_vec())
}

/// Puts the quantiles of that tail in place of the largest weights, and returns its shape.
pub fn pareto_smooth(log_weights: &mut [f64]) -> f64 {
    // A point that the target rules out has no weight.
    let mut order: Vec<_> =
        log_weights.iter().map(|log| log.max(f64::NEG_INFINITY)).zip(0..).collect();
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (logs, places): (Vec<f64>, Vec<usize>) = order.into_iter().unzip();
    let count = (logs.len() / 5).min((3.0 * (logs.len() as f64).sqrt()).ceil() as usize);
    if count < 5 {
        return f64::NAN;
    }
    let (top, edge) = (logs[logs.len() - 1], logs[logs.len() - count - 1]);
    if top - edge < 0.5 {
        return f64::NEG_INFINITY;
    }
    let tail: Vec<f64> = logs[logs.len() - count..]
        .iter()
        .map(|log| (log - top).exp() - (edge - top).exp())
        .collect();
    let (n, points) = (count as f64, 30 + count.isqrt());
    let shape = |rate: f64| tail.iter().map(|x| (-rate * x).ln_1p()).sum::<f64>() / n;
    let rate = |j: usize| {
        tail[count - 1].recip()
            + (1.0 - (points as f64 / (j as f64 + 0.5)).sqrt()) / (3.0 * tail[(count + 2) / 4 - 1])
    };
    let profile: Vec<_> = (0..points)
        .map(rate)
        .map(|rate| (rate, n * ((-rate / shape(rate)).ln() - shape(rate) - 1.0)))
        .collect();
    let weighted = |&(rate, own): &(f64, f64)| {
        rate / profile.iter().map(|(_, other)| (other - own).exp()).sum::<f64>()
    };
    let rate: f64 = profile.iter().map(weighted).sum();
    // A weak prior pulls the estimate towards 0.5.
    let (k, scale) = ((n * shape(rate) + 5.0) / (n + 10.0), -shape(rate) / rate);
    if k.is_finite() && scale > 0.0 && edge.is_finite() {
        for (rank, &at) in places[logs.len() - count..].iter().enumerate() {
            let excess = scale * (-k * (-(rank as f64 + 0.5) / n).ln_1p()).exp_m1() / k;
            log_weights[at] = top + (excess + (edge - top).exp()).ln().min(0.0);
        }
    }
    k
}

/// The first and last halves of each chain.
fn split(values: &[f64], draws: usize) -> Vec<f64> {
    values
        .chunks(draws)
        .flat_map(|chain| [&chain[..draws / 2], &chain[draws - draws / 2..]])
        .flatten()
        .copied()
        .collect()
}

fn r_hat(split: &[f64], n: usize) -> f64 {
    match variances(split, n) {
        (0.0, 0.0) => 1.0,
        (within, pooled) => (pooled / within).sqrt(),
    }
}

/// The mean variance within chains of length `n`, and the pooled estimate of the variance.
fn variances(split: &[f64], n: usize) -> (f64, f64) {
    let (means, variances): (Vec<_>, Vec<_>) = split.chunks(n).map(moments).unzip();
    let within = moments(&variances).0;
    (within, within * (n as f64 - 1.0) / n as f64 + moments(&means).1)
}

/// The mean and the unbiased variance.
pub(crate) fn moments(values: &[f64]) -> (f64, f64) {
    // Measured from the first value, so that a constant has a variance of exactly zero.
    let (origin, count) = (values[0], values.len() as f64);
    let mean = origin + values.iter().map(|value| value - origin).sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0))
}

pub(crate) fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// A linearly interpolated quantile of one or more sorted values, for a `level` from 0 to 1.
pub fn quantile(sorted: &[f64], level: f64) -> f64 {
    let position = level * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}
