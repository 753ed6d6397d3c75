//! Averages in time, sidereal time and frequency.

use burn::module::Module;
use rheplicant::{Array, Error, Operator, Result, State};

use super::bins::{Bins, Groups, flag_non_finite};

/// Replaces the grid by a coarser one.
#[derive(Module, Debug)]
pub struct Averaging {
    #[module(skip)]
    bins: Bins,
    channels: usize,
    weighted: bool,
}

impl Averaging {
    /// The weighted mean of the cells that are finite and not flagged, at each switch position. The
    /// weights add up, and a bin is flagged only if it has none.
    pub fn weighted(bins: Bins) -> Self {
        Self { bins, channels: 1, weighted: true }
    }

    /// The plain mean of each run of `n_chunk` samples, flagged or not. A bin is flagged if any of
    /// its cells is. The runs must fill the time axis, and none may span a switch.
    pub fn plain(n_chunk: usize) -> Self {
        Self { bins: Bins::Samples(n_chunk), channels: 1, weighted: false }
    }

    /// Also averages each block of this many channels. The last block may be short.
    pub fn channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    fn plain_mean(&self, state: &State, n_chunk: usize) -> Result<State> {
        let (time, weights) = (state.grid().time(), state.weights());
        if n_chunk == 0 || !time.len().is_multiple_of(n_chunk) {
            return Err(Error::setting(
                "n_chunk",
                n_chunk,
                format!("a divisor of the {} samples", time.len()),
            ));
        }
        let groups = Groups {
            samples: (0..time.len())
                .step_by(n_chunk)
                .map(|first| (first..first + n_chunk).collect())
                .collect(),
            time: time
                .chunks(n_chunk)
                .map(|run| run.iter().sum::<f64>() / n_chunk as f64)
                .collect(),
        };
        let coarse = state.regrouped(&groups.samples, groups.time.clone(), self.channels)?;
        let (mean, counts) = groups.mean(state, self.channels, |_, _| 1.0)?;
        let weight = |bin: usize, block: usize| {
            let channels = (block * self.channels..state.grid().shape()[1]).take(self.channels);
            let variances = channels.flat_map(|n| groups.samples[bin].iter().map(move |&t| (t, n)));
            counts.at(bin, block).powi(2)
                / variances.map(|(t, n)| weights.at(t, n).recip()).sum::<f64>()
        };
        coarse.with_data(mean)?.with_weights(Array::from_fn(counts.shape(), weight))
    }
}

impl Operator for Averaging {
    fn forward(&self, state: &State) -> Result<State> {
        Error::require_positive("channels", self.channels as f64)?;
        if let (Bins::Samples(n_chunk), false) = (self.bins, self.weighted) {
            return self.plain_mean(state, n_chunk);
        }
        let (state, groups) = (flag_non_finite(state)?, self.bins.groups(state)?);
        let (mean, weights) = groups.mean(&state, self.channels, state.weigher())?;
        let coarse = state.without_aux(State::FLAGS).regrouped(
            &groups.samples,
            groups.time,
            self.channels,
        )?;
        coarse.with_data(mean)?.weighted_and_flagged(weights)
    }

    fn node(&self) -> Option<&str> {
        Some("averaging")
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}
