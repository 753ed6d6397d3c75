//! A sweep as a smooth function of frequency.

use std::f64::consts::TAU;

use rheplicant_radio::Complex64;

use crate::error::{require, require_rising};
use crate::polynomial::Series;
use crate::sweep::SAME_FREQ;
use crate::{Result, Sweep};

const MAX_TERMS: usize = 96;
const MIN_POINTS: usize = 4;

/// A reflection on the spectrometer's channels.
#[derive(Clone, Debug, PartialEq)]
pub struct Smoothed {
    /// One for each channel.
    pub values: Vec<Complex64>,
    /// The number of Legendre terms.
    pub terms: usize,
    /// The round-trip delay that was taken out before the fit, in seconds.
    pub delay: f64,
    /// The root mean square distance of the sweep's points from the fit, for each degree of freedom.
    pub residual: f64,
}

impl Sweep {
    /// Fits `exp(-2 pi i freq delay)` times a complex Legendre series to the points that span the
    /// channels `onto`. Without `terms`, the Bayesian information criterion chooses their number.
    /// Channels outside the sweep are refused.
    pub fn smoothed(&self, onto: &[f64], terms: Option<usize>) -> Result<Smoothed> {
        require(!onto.is_empty(), "the band", "empty", "one channel or more")?;
        require_rising(onto)?;
        let (all, [low, high]) = (self.freq(), [onto[0], onto[onto.len() - 1]]);
        let first = all.partition_point(|&freq| freq <= low * (1.0 + SAME_FREQ));
        let last = all.partition_point(|&freq| freq < high * (1.0 - SAME_FREQ));
        require(
            first > 0 && last < all.len(),
            "the sweep",
            format!("from {} to {} MHz", all[0] / 1e6, all[all.len() - 1] / 1e6),
            format!("as wide as the band, {} to {} MHz; narrow the band", low / 1e6, high / 1e6),
        )?;
        let span = first - 1..last.max(first - 1) + 1;
        let (freq, values) = (&all[span.clone()], &self.values()[span]);
        let points = freq.len();
        let enough = format!("at least {MIN_POINTS}; measure a finer sweep");
        require(points >= MIN_POINTS, "the number of points across the band", points, enough)?;
        // Past this a polynomial swings between evenly spaced points.
        let most = (points / 2).min((3.0 * (points as f64).sqrt()) as usize).min(MAX_TERMS);
        let counts = terms.map_or(1..=most, |terms| terms..=terms);
        let allowed = format!("between 1 and {most}, for {points} points");
        let top = *counts.end();
        require((1..=most).contains(&top), "the number of smoothing terms", top, allowed)?;

        let fit = |delay: f64| {
            let level = values.iter().zip(freq).map(|(value, &freq)| value / turn(freq, delay));
            let (re, im) = level.map(|value| (value.re, value.im)).unzip();
            Series::fit(freq, &[re, im], top).map(|series| (delay, series))
        };
        // The phase of a near match is noise, and then no delay does better.
        let fits = [fit(0.0)?, fit(delay(freq, values))?];
        let count = 2.0 * points as f64;
        let cost = |&((_, series), terms): &(&(f64, Series), usize)| {
            count * (series.misfit(terms) + 1e-28 * count).ln() + 2.0 * terms as f64 * count.ln()
        };
        let choices = fits.iter().flat_map(|fit| counts.clone().map(move |terms| (fit, terms)));
        let (&(delay, ref series), terms) =
            choices.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((&fits[0], top));
        let inside: Vec<_> = onto.iter().map(|f| f.clamp(freq[0], freq[points - 1])).collect();
        let parts = series.at(&inside, terms)?;
        let value = |at: usize| Complex64::new(parts[0][at], parts[1][at]) * turn(onto[at], delay);
        let residual = (series.misfit(terms) / (points - terms) as f64).sqrt();
        Ok(Smoothed { values: (0..onto.len()).map(value).collect(), terms, delay, residual })
    }
}

fn turn(freq: f64, delay: f64) -> Complex64 {
    Complex64::cis(-TAU * freq * delay)
}

/// The mean slope of the phase, weighted by power.
fn delay(freq: &[f64], values: &[Complex64]) -> f64 {
    let (mut phase, mut width) = (0.0, f64::MIN_POSITIVE);
    for (freq, pair) in freq.windows(2).zip(values.windows(2)) {
        let (power, angle) = (pair[0] * pair[1].conj()).to_polar();
        phase += power * angle;
        width += power * (freq[1] - freq[0]);
    }
    phase / (TAU * width)
}
