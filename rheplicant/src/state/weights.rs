//! How much each cell of the data is worth, which processing must keep up to date.

use super::{Aux, State};
use crate::{Array, Error, Mask, Result};

/// The by-product that says that the noise is a fraction of the data.
const FRACTIONAL: &str = "fractional_noise";

impl State {
    /// The name of the by-product that holds each cell's inverse variance, up to a common factor.
    pub const WEIGHTS: &str = "weights";

    /// Sets the weights. An axis of length 1 stands for the whole grid.
    pub fn with_weights(self, weights: Array) -> Result<Self> {
        let ([rows, columns], shape) = (weights.shape(), self.grid.shape());
        if ![1, shape[0]].contains(&rows) || ![1, shape[1]].contains(&columns) {
            let expected = format!("{} x {}, as the data are", shape[0], shape[1]);
            return Err(Error::shape(
                "the array of weights",
                format!("{rows} x {columns}"),
                expected,
            ));
        }
        if let Some(bad) =
            weights.values().iter().find(|weight| !(0.0..f64::INFINITY).contains(*weight))
        {
            return Err(Error::setting("a weight", bad, "finite and not negative"));
        }
        self.with_aux(Self::WEIGHTS, Aux::Values(weights))
    }

    /// The weights, which are 1 if none were set. They ignore the flags.
    pub fn weights(&self) -> Array {
        match self.aux(Self::WEIGHTS) {
            Some(Aux::Values(weights)) => weights.clone(),
            _ => Array::scalar(1.0),
        }
    }

    /// The weight of any sample and channel, which is zero under a flag.
    pub fn weigher(&self) -> impl Fn(usize, usize) -> f64 + Sync + use<> {
        let (weights, flags) = (self.weights(), self.mask(Self::FLAGS).cloned());
        move |t, n| {
            if flags.as_ref().is_some_and(|flags| flags.at(t, n)) { 0.0 } else { weights.at(t, n) }
        }
    }

    /// Sets the weights, and flags just the cells whose weight is zero.
    pub fn weighted_and_flagged(self, weights: Array) -> Result<Self> {
        let flags = Mask::from_fn(self.grid.shape(), |t, n| weights.at(t, n) == 0.0);
        self.with_weights(weights)?.with_aux(Self::FLAGS, Aux::Mask(flags))
    }

    /// Says that a cell of weight 1 has a standard deviation of this fraction of its own level.
    pub fn with_fractional_noise(self, fraction: f64) -> Result<Self> {
        self.with_aux(
            FRACTIONAL,
            Aux::Values(Error::require_positive("the noise", fraction)?.into()),
        )
    }

    /// That fraction, if the weights still have to be divided by the level.
    pub fn fractional_noise(&self) -> Option<f64> {
        match self.aux(FRACTIONAL)? {
            Aux::Values(fraction) => Some(fraction.at(0, 0)),
            _ => None,
        }
    }

    /// The same state with any fractional noise taken into the weights, as a stage needs that is
    /// more than a scaling.
    ///
    /// A cell's own value would give the most weight to the cells that came out low. So the level
    /// at each switch position is taken to be a mean spectrum times a factor for each sample.
    pub fn with_absolute_weights(&self) -> Result<Self> {
        let Some(fraction) = self.fractional_noise() else { return Ok(self.clone()) };
        let (data, weight, shape) = (self.data()?.to_array()?, self.weigher(), self.grid.shape());
        let position = |t: usize| self.main_switch().map_or(0, |switch| switch.index()[t]);
        let good = |t: usize| {
            (0..shape[1])
                .map(move |n| (t, n))
                .filter(|&(t, n)| weight(t, n) > 0.0 && data.at(t, n).is_finite())
        };
        let positions = self.main_switch().map_or(1, |switch| switch.names().len());
        let (mut spectra, mut factors) =
            (vec![vec![1.0; shape[1]]; positions], vec![1.0; shape[0]]);
        // Twice, so that flags which change with time do not tilt either mean.
        for _ in 0..2 {
            let mut sums = vec![vec![[0.0; 2]; shape[1]]; positions];
            for (t, n) in (0..shape[0]).flat_map(good) {
                let [level, total] = &mut sums[position(t)][n];
                (*level, *total) = (
                    *level + weight(t, n) * data.at(t, n).abs(),
                    *total + weight(t, n) * factors[t],
                );
            }
            for (level, [sum, total]) in spectra.iter_mut().flatten().zip(sums.iter().flatten()) {
                *level = sum / total;
            }
            for (t, factor) in factors.iter_mut().enumerate() {
                let level = good(t).map(|(t, n)| spectra[position(t)][n]).sum::<f64>();
                *factor = good(t).map(|(t, n)| data.at(t, n).abs()).sum::<f64>() / level;
            }
        }
        let weights = Array::from_fn(shape, |t, n| {
            let absolute = weight(t, n) / (fraction * factors[t] * spectra[position(t)][n]).powi(2);
            if absolute.is_finite() { absolute } else { 0.0 }
        });
        self.clone().without_aux(FRACTIONAL).weighted_and_flagged(weights)
    }
}
