//! Linear filters. Each is a projection `P`, and gives `P d` or `d - P d`.

use burn::module::Module;
use rayon::prelude::*;
use rheplicant::{Array, Axis, Error, Field, Operator, Result, State};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex;

use super::bins::{Bins, Groups, flag_non_finite};

/// The longest axis that a Fourier filter can be differentiated along. It is then a matrix.
const MAX_MATRIX: usize = 8192;

/// What a filter does with the part that it picks out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FilterMode {
    /// Subtracts it.
    #[default]
    Remove,
    /// Keeps only it.
    Extract,
}

impl FilterMode {
    fn apply(self, state: &State, part: Field) -> Result<State> {
        state.with_data(if self == Self::Extract { part } else { state.data()? - part })
    }
}

/// Picks out what repeats every sidereal day: the weighted mean over days, at each switch position.
#[derive(Module, Debug)]
pub struct SiderealFilter {
    /// The days, if samples are matched by position; otherwise the bins in a day.
    count: usize,
    by_position: bool,
    #[module(skip)]
    mode: FilterMode,
}

impl SiderealFilter {
    /// Matches samples by their sidereal time, in `bins` to a day. See [`Bins::Sidereal`].
    pub fn new(bins: usize, mode: FilterMode) -> Self {
        Self { count: bins, by_position: false, mode }
    }

    /// Takes the time axis to be `n_days` equal runs of sidereal times, end to end.
    pub fn days(n_days: usize, mode: FilterMode) -> Self {
        Self { count: n_days, by_position: true, mode }
    }
}

impl Operator for SiderealFilter {
    fn forward(&self, state: &State) -> Result<State> {
        let (state, samples) = (flag_non_finite(state)?, state.grid().shape()[0]);
        let groups = match self.by_position {
            false => Bins::Sidereal(self.count).groups(&state)?,
            true if self.count < 2 || !samples.is_multiple_of(self.count) => {
                return Err(Error::setting(
                    "n_days",
                    self.count,
                    format!("at least 2, and a divisor of the {samples} samples"),
                ));
            }
            true => Groups::by(&state, |t| (t % (samples / self.count)) as u64, false),
        };
        // Days that are matched by position count alike, flagged or not.
        let weight = state.weigher();
        let (mean, _) =
            groups.mean(&state, 1, |t, n| if self.by_position { 1.0 } else { weight(t, n) })?;
        self.mode.apply(&state, mean.rows(&groups.targets()))
    }

    fn node(&self) -> Option<&str> {
        Some("filters")
    }
}

/// Picks out a band of the discrete Fourier transform along one axis, with no window. Flagged cells
/// are first bridged by straight lines.
#[derive(Module, Debug)]
pub struct FourierFilter {
    #[module(skip)]
    axis: Axis,
    band: [f64; 2],
    #[module(skip)]
    mode: FilterMode,
}

impl FourierFilter {
    /// The band runs from `low` to just under `high`, in cycles per sample. A `high` of 0.5 is included.
    pub fn new(axis: Axis, [low, high]: [f64; 2], mode: FilterMode) -> Self {
        Self { axis, band: [low, high], mode }
    }

    /// Filters each line of `len` values.
    fn project(&self, lines: &mut [f64], len: usize) {
        let ([low, high], mut planner) = (self.band, FftPlanner::new());
        let (forward, inverse) = (planner.plan_fft_forward(len), planner.plan_fft_inverse(len));
        lines.par_chunks_mut(len).for_each(|line| {
            let mut spectrum: Vec<_> = line.iter().map(Complex::from).collect();
            forward.process(&mut spectrum);
            for (k, value) in spectrum.iter_mut().enumerate() {
                let rate = k.min(len - k) as f64 / len as f64;
                *value *= f64::from(low <= rate && (rate < high || high == 0.5)) / len as f64;
            }
            inverse.process(&mut spectrum);
            line.iter_mut().zip(spectrum).for_each(|(value, filtered)| *value = filtered.re);
        });
    }
}

impl Operator for FourierFilter {
    fn forward(&self, state: &State) -> Result<State> {
        let [low, high] = self.band;
        if !(0.0 <= low && low < high && high <= 0.5) {
            return Err(Error::setting(
                "the band",
                format!("{low} to {high}"),
                "rising, and within 0 to 0.5 cycles per sample",
            ));
        }
        let (state, by_time) = (flag_non_finite(state)?, self.axis == Axis::Time);
        let turned = |field: Field| if by_time { field.transpose() } else { field };
        let lines = turned(state.data()?.expand(state.grid().shape()));
        let ([count, len], weight) = (lines.shape(), state.weigher());
        let is_good = |line: usize, at: usize| if by_time { weight(at, line) } else { weight(line, at) } > 0.0;
        if state.checks_values() && !lines.tensor().device().is_autodiff() {
            let mut values = lines.to_array()?.into_values();
            values
                .par_chunks_mut(len)
                .enumerate()
                .for_each(|(line, values)| bridge(values, |at| is_good(line, at)));
            self.project(&mut values, len);
            return self
                .mode
                .apply(&state, turned(Field::per_cell(Array::new([count, len], values)?)));
        }
        if len > MAX_MATRIX || (0..count * len).any(|cell| !is_good(cell / len, cell % len)) {
            let expected = format!(
                "without flags and at most {MAX_MATRIX} long, to be compiled or differentiated"
            );
            return Err(Error::setting(
                "the filtered axis",
                format!("{len} long, or flagged"),
                expected,
            ));
        }
        let mut response: Vec<_> = (0..len).map(|at| f64::from(at == 0)).collect();
        self.project(&mut response, len);
        let matrix = Array::from_fn([len; 2], |from, to| response[(len + to - from) % len]);
        self.mode.apply(&state, turned(lines.matmul(&matrix.to_tensor(state.device()).into())))
    }

    fn node(&self) -> Option<&str> {
        Some("filters")
    }
}

/// Replaces each value that is not good by the line between its good neighbours, or by the nearest
/// at an end. With none, all become zero.
fn bridge(values: &mut [f64], is_good: impl Fn(usize) -> bool) {
    let mut last: Option<usize> = None;
    for next in (0..values.len()).filter(|&at| is_good(at)) {
        for at in last.map_or(0, |last| last + 1)..next {
            let between = |last: usize| {
                values[last]
                    + (values[next] - values[last]) * (at - last) as f64 / (next - last) as f64
            };
            values[at] = last.map_or(values[next], between);
        }
        last = Some(next);
    }
    let (start, end) = last.map_or((0, 0.0), |last| (last, values[last]));
    values[start..].fill(end);
}
