//! What the data say about their own errors: the noise of a channel, and misfit that is not noise.

use rheplicant::Result;

use crate::error::require;
use crate::polynomial::Series;

/// A fourth difference, which a smooth spectrum does not reach. Its points are two channels apart,
/// since a spectrometer's window correlates neighbours.
const STENCIL: [f64; 5] = [1.0, -4.0, 6.0, -4.0, 1.0];
const STRIDE: usize = 2;
const MIN_DIFFERENCES: usize = 24;
/// The differences behind each point of the noise's trend, and the points for each of its terms.
const RUN: usize = 64;
const RUNS_FOR_TERM: usize = 3;
const MAX_TREND_TERMS: usize = 5;
/// The least noise in a ratio, so that exact data still have a likelihood.
const FLOOR: f64 = 1e-7;

/// The noise at unit weight in each channel, from the scatter of those that have weight.
pub fn channel_noise(values: &[f64], weights: &[f64]) -> Result<Vec<f64>> {
    let square = |first: usize| {
        let points = || STENCIL.iter().zip((first..).step_by(STRIDE));
        let sum: f64 = points().map(|(c, at)| c * values[at]).sum();
        let variance: f64 = points().map(|(c, at)| c * c / weights[at]).sum();
        variance.is_finite().then(|| (first + 2 * STRIDE, sum * sum / variance))
    };
    let squares: Vec<_> = (0..values.len().saturating_sub(4 * STRIDE)).filter_map(square).collect();
    require(
        squares.len() >= MIN_DIFFERENCES,
        "the number of runs of nine unflagged channels",
        squares.len(),
        format!("at least {MIN_DIFFERENCES} to estimate the noise; give the spectrum a sigma"),
    )?;
    let least = FLOOR * FLOOR * weights.iter().copied().fold(0.0, f64::max);
    let runs: Vec<_> = blocks(&squares, (squares.len() / RUN).max(1)).collect();
    let centres: Vec<_> = runs.iter().map(|run| run[run.len() / 2].0 as f64).collect();
    let level = |run: &&[(usize, f64)]| mean(run.iter().map(|square| square.1)).max(least).ln();
    let terms = (runs.len() / RUNS_FOR_TERM).clamp(1, MAX_TREND_TERMS);
    let [low, high] = [centres[0], centres[centres.len() - 1]];
    let onto: Vec<_> = (0..values.len()).map(|at| (at as f64).clamp(low, high)).collect();
    let trend =
        Series::fit(&centres, &[runs.iter().map(level).collect()], terms)?.at(&onto, terms)?;
    // A mean of logarithms lies low.
    let factor = mean(squares.iter().map(|&(at, square)| square / trend[0][at].exp()));
    Ok(trend[0].iter().map(|log| (factor * log.exp()).max(least).sqrt()).collect())
}

/// How well a solution describes one load.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadFit {
    /// The load's name.
    pub name: String,
    /// The calibrated temperature less the stated one, in kelvin. It is NaN under a flag.
    pub residuals: Vec<f64>,
    /// The sum of the squared residuals, each over its channel's noise.
    pub chi2: f64,
    /// The number of channels used, less their share of the unknowns.
    pub dof: f64,
    /// The largest residual, in units of its channel's noise.
    pub worst: f64,
    /// The factor by which the load's noise was widened, to allow for misfit and correlation.
    pub widening: f64,
}

impl LoadFit {
    /// The mean of the residuals, and their root mean square, in kelvin.
    pub fn moments(&self) -> [f64; 2] {
        let used = || self.residuals.iter().filter(|residual| residual.is_finite());
        [mean(used().copied()), mean(used().map(|residual| residual * residual)).sqrt()]
    }
}

/// How much more the means of neighbouring `pulls` scatter than white noise would, at the worst
/// scale where the excess is significant. The fit spent about `unknowns` on this load.
///
/// A smooth solution feels only those means. Wider blocks than these would be mostly fitted away.
pub fn widening(pulls: &[f64], unknowns: f64) -> f64 {
    let fewest = ((3.0 * unknowns) as usize).max(16).min(pulls.len());
    let counts = std::iter::successors(Some(pulls.len()), |&count| {
        (count > fewest).then_some((count / 4).max(fewest))
    });
    let excess = |count: usize| {
        let power = |block: &[f64]| block.iter().sum::<f64>().powi(2) / block.len() as f64;
        let dof = (count as f64 - unknowns).max(1.0);
        let ratio = blocks(pulls, count).map(power).sum::<f64>() / dof;
        (ratio > 1.0 + 3.0 * (2.0 / dof).sqrt()).then_some(ratio)
    };
    counts.filter_map(excess).fold(1.0, f64::max).sqrt()
}

/// `count` parts of nearly one length.
fn blocks<T>(values: &[T], count: usize) -> impl Iterator<Item = &[T]> {
    (0..count).map(move |at| &values[at * values.len() / count..(at + 1) * values.len() / count])
}

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}
