//! The times and frequencies of a waterfall.

use crate::{Array, Error, Field, Result, Shape};

/// `count` evenly spaced values from `first` to `last`, both included.
pub fn linspace(first: f64, last: f64, count: usize) -> Vec<f64> {
    let steps = count.saturating_sub(1).max(1) as f64;
    (0..count).map(|i| i as f64 / steps).map(|part| first * (1.0 - part) + last * part).collect()
}

/// One of a waterfall's two axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Down the rows.
    Time,
    /// Across the columns.
    Freq,
}

/// The sample times, in seconds, and the channel frequencies, in hertz. Always float64.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    time: Array,
    freq: Array,
}

impl Grid {
    /// The most cells a grid may have: 8 GiB for each waterfall.
    pub const MAX_CELLS: usize = 1 << 30;

    /// Refuses an empty or non-finite axis, and times too large to resolve their own cadence.
    pub fn new(time: impl Into<Vec<f64>>, freq: impl Into<Vec<f64>>) -> Result<Self> {
        let (time, freq) = (time.into(), freq.into());
        Self::check_size([time.len(), freq.len()])?;
        for (name, axis) in [("time", &time), ("freq", &freq)] {
            if let Some(first) = axis.iter().position(|value| !value.is_finite()) {
                let count = axis.iter().filter(|value| !value.is_finite()).count();
                let found = format!("not finite in {count} places, the first at index {first}");
                return Err(Error::setting(format!("the {name} axis"), found, "finite"));
            }
        }
        let gaps = time.windows(2).map(|pair| (pair[1] - pair[0]).abs());
        let gap = gaps.filter(|&gap| gap > 0.0).fold(f64::INFINITY, f64::min);
        let largest = time.iter().fold(0.0, |largest, t| t.abs().max(largest));
        if largest.next_up() - largest > 0.01 * gap {
            let found = format!("{largest:e} s with steps of {gap:e} s");
            return Err(Error::setting(
                "the time axis",
                found,
                "small enough to resolve its steps; subtract an epoch",
            ));
        }
        Ok(Self { time: Array::column(time), freq: Array::row(freq) })
    }

    /// Refuses a shape that is empty or has more than [`MAX_CELLS`](Self::MAX_CELLS).
    pub fn check_size([samples, channels]: Shape) -> Result<()> {
        match samples.checked_mul(channels) {
            Some(1..=Self::MAX_CELLS) => Ok(()),
            _ => Err(Error::shape(
                "the grid",
                format!("{samples} x {channels}"),
                format!("between 1 and {} cells", Self::MAX_CELLS),
            )),
        }
    }

    /// The sample times, in seconds.
    pub fn time(&self) -> &[f64] {
        self.time.values()
    }

    /// The channel frequencies, in hertz.
    pub fn freq(&self) -> &[f64] {
        self.freq.values()
    }

    /// The number of samples and of channels.
    pub fn shape(&self) -> Shape {
        [self.time().len(), self.freq().len()]
    }

    /// A spectrum from a function of `x`, which runs from -1 to 1 across the band.
    pub fn over_band(&self, profile: impl Fn(f64) -> f64) -> Field {
        Field::per_channel(unit_range(self.freq()).into_iter().map(profile).collect::<Vec<_>>())
    }

    /// A spectrum from a function of the frequency in hertz.
    pub fn over_freq(&self, profile: impl Fn(f64) -> f64) -> Field {
        Field::per_channel(self.freq.map(profile).into_values())
    }

    /// A time series from a function of the time in seconds.
    pub fn over_time(&self, profile: impl Fn(f64) -> f64) -> Field {
        Field::per_sample(self.time.map(profile).into_values())
    }
}

/// Maps the lowest value to -1 and the highest to 1; all to -1 if they are equal.
pub(crate) fn unit_range(values: &[f64]) -> Vec<f64> {
    let low = values.iter().copied().fold(f64::INFINITY, f64::min);
    let span = values.iter().fold(0.0, |span, value| (value - low).max(span));
    values
        .iter()
        .map(|value| if span > 0.0 { 2.0 * (value - low) / span - 1.0 } else { -1.0 })
        .collect()
}
