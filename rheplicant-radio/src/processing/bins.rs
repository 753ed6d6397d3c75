//! Groups of samples, and weighted means over them.

use burn::tensor::{IndexingUpdateOp, Tensor};
use indexmap::IndexMap;
use rheplicant::{Array, Error, Field, Mask, Result, State};

/// The length of a mean sidereal day, in seconds.
pub const SIDEREAL_DAY: f64 = 86_164.090_5;
/// Run directly, a mean takes about this many cells at a time, so that it copies no waterfall.
const CHUNK: usize = 1 << 18;

/// Which samples go together. Those at different switch positions never do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bins {
    /// Runs of this many samples.
    Samples(usize),
    /// Spans of this many seconds, from the first sample.
    Seconds(f64),
    /// Spans of sidereal time, over all days: a day has this many. They follow the coordinate
    /// `lst_deg`, or else the clock, taking the first sample to be at 0 h.
    Sidereal(usize),
}

/// The samples of each bin, and the time that stands for it. Bins are in order of that time.
pub(super) struct Groups {
    pub samples: Vec<Vec<usize>>,
    pub time: Vec<f64>,
}

impl Bins {
    pub(super) fn groups(self, state: &State) -> Result<Groups> {
        let (time, lst) = (state.grid().time(), state.coord("lst_deg"));
        let start = time.iter().copied().fold(f64::INFINITY, f64::min);
        // A time that rounding has left just short of an edge belongs after it.
        let step = |steps: f64| (steps + 1e-9).floor();
        let turns =
            |t: usize| lst.map_or((time[t] - start) / SIDEREAL_DAY, |lst| lst.at(t, 0) / 360.0);
        match self {
            Self::Samples(count) | Self::Sidereal(count) => {
                Error::require_positive("the size of a bin", count as f64)?
            }
            Self::Seconds(span) => Error::require_positive("the length of a bin", span)?,
        };
        let bin = |t: usize| match self {
            Self::Samples(count) => (t / count) as f64,
            Self::Seconds(span) => step((time[t] - start) / span),
            Self::Sidereal(count) => step(turns(t) * count as f64).rem_euclid(count as f64),
        };
        if let Some(t) = (0..time.len()).find(|&t| !bin(t).is_finite()) {
            return Err(Error::setting(format!("the bin of sample {t}"), bin(t), "finite"));
        }
        Ok(Groups::by(state, |t| bin(t).to_bits(), matches!(self, Self::Sidereal(_))))
    }
}

impl Groups {
    /// Samples go together if they share a `key` and a switch position. If they are `folded` from
    /// several days, a bin's time is that of the first day on which it was seen.
    pub fn by(state: &State, key: impl Fn(usize) -> u64, folded: bool) -> Self {
        let (time, mut bins) = (state.grid().time(), IndexMap::<_, Vec<usize>>::new());
        for t in 0..time.len() {
            bins.entry((key(t), state.main_switch().map(|switch| switch.index()[t])))
                .or_default()
                .push(t);
        }
        let timed = |samples: Vec<usize>| {
            let days = |t: usize| {
                if folded { ((time[t] - time[samples[0]]) / SIDEREAL_DAY).round() } else { 0.0 }
            };
            let sum: f64 = samples.iter().map(|&t| time[t] - days(t) * SIDEREAL_DAY).sum();
            (sum / samples.len() as f64, samples)
        };
        let mut bins: Vec<_> = bins.into_values().map(timed).collect();
        bins.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut time, samples): (Vec<f64>, _) = bins.into_iter().unzip();
        // The bins of two positions may have one time, which rounding must not split by a hair.
        let hair = 1e-13 * time.iter().fold(0.0, |largest, t| t.abs().max(largest));
        (1..time.len()).for_each(|bin| {
            if time[bin] - time[bin - 1] < hair {
                time[bin] = time[bin - 1]
            }
        });
        Self { samples, time }
    }

    /// The bin of each sample.
    pub fn targets(&self) -> Vec<usize> {
        let mut targets = vec![0; self.samples.iter().map(Vec::len).sum()];
        for (bin, samples) in self.samples.iter().enumerate() {
            samples.iter().for_each(|&t| targets[t] = bin);
        }
        targets
    }

    /// The mean of the data over each bin and block of `channels`, and the sum of the weights. It
    /// is zero where there is no weight.
    pub fn mean(
        &self,
        state: &State,
        channels: usize,
        weight: impl Fn(usize, usize) -> f64,
    ) -> Result<(Field, Array)> {
        let ([samples, width], targets, device) =
            (state.grid().shape(), self.targets(), state.device());
        let (data, shape) = (
            state.data()?.expand([samples, width]),
            [self.samples.len(), width.div_ceil(channels)],
        );
        let mut totals = vec![0.0; shape[0] * shape[1]];
        let chunk = if state.checks_values() { CHUNK.div_ceil(width) } else { samples };
        let mut sums = Array::full([shape[0], width], 0.0).to_tensor(device);
        for (first, targets) in (0..).step_by(chunk).zip(targets.chunks(chunk)) {
            let weights = Array::from_fn([targets.len(), width], |t, n| weight(first + t, n));
            for (row, &bin) in weights.values().chunks(width).zip(targets) {
                let totals = totals[bin * shape[1]..].iter_mut();
                totals
                    .zip(row.chunks(channels))
                    .for_each(|(total, block)| *total += block.iter().sum::<f64>());
            }
            let (part, weights) = (
                Field::from(data.tensor().narrow(0, first, targets.len())),
                Field::from(weights.to_tensor(device)),
            );
            // A recording may hold anything under a flag. A prediction does not, and is faster unmasked.
            let part = if state.checks_values() {
                Field::scalar(0.0).replace(&weights, &part)
            } else {
                part
            };
            sums = add_at(sums, 0, targets, (part * weights).tensor());
        }
        if channels > 1 {
            let blocks: Vec<_> = (0..width).map(|n| n / channels).collect();
            sums = add_at(Array::full(shape, 0.0).to_tensor(device), 1, &blocks, sums);
        }
        let totals = Array::new(shape, totals)?;
        let scale = totals.map(|total| if total > 0.0 { total.recip() } else { 0.0 });
        Ok(((sums * scale.to_tensor(device)).into(), totals))
    }
}

fn add_at(sums: Tensor<2>, axis: usize, targets: &[usize], terms: Tensor<2>) -> Tensor<2> {
    let targets = rheplicant::math::indices(targets, &sums.device());
    sums.select_assign(axis, targets, terms, IndexingUpdateOp::Add)
}

/// The state with its cells flagged that are not finite. An engine's data are a prediction, and are
/// left as they are.
pub(super) fn flag_non_finite(state: &State) -> Result<State> {
    if !state.checks_values() || state.data()?.sum().to_array()?.at(0, 0).is_finite() {
        return Ok(state.clone());
    }
    let data = state.data()?.to_array()?;
    state
        .clone()
        .mark(State::FLAGS, Mask::from_fn(state.grid().shape(), |t, n| !data.at(t, n).is_finite()))
}
