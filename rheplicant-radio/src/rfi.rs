//! Interference that arrives through the antenna. Each kind needs a state with a key. For several
//! kinds at once, place a [`Sum`](rheplicant::Sum) of them at `rfi_field`.

use burn::module::Module;
use rheplicant::{
    Array, Error, Field, Grid, Key, Operator, Parameter, Result, Shape, State, Varies,
};

use crate::Lineshape;
use crate::axis::{cadence, steps};
use crate::line::Line;

const NODE: Option<&str> = Some("rfi_field");
/// The most lines times samples, or times channels, in one operator: 512 MiB of values.
const MAX_VALUES: usize = 1 << 26;

/// `amplitude` in cells chosen independently, each with probability `occupancy`.
#[derive(Module, Debug)]
pub struct Rfi {
    amplitude: Parameter,
    occupancy: f64,
}

impl Rfi {
    /// `amplitude` is in kelvin.
    pub fn scattered(amplitude: f64, occupancy: f64) -> Self {
        Self { amplitude: amplitude.into(), occupancy }
    }

    /// Transmitters at `centres` (Hz), always on. `amplitude` (K) is that of one line in all channels
    /// together: one number, or a row with one for each line.
    pub fn lines(
        amplitude: impl Into<Parameter>,
        centres: impl Into<Vec<f64>>,
        line_width: f64,
    ) -> RfiLines {
        RfiLines {
            amplitude: amplitude.into(),
            scatter: 0.0.into(),
            centres: Array::row(centres),
            line_width,
            lineshape: Lineshape::Sinc2,
            duty: 1.0,
            duration: 1.0,
        }
    }

    /// Broadband bursts, a mean of `interval` seconds apart. `amplitude` (K) is what one adds to a
    /// channel: one number, or one for each channel.
    pub fn bursts(amplitude: impl Into<Parameter>, interval: f64) -> RfiBursts {
        RfiBursts { amplitude: amplitude.into(), scatter: 0.0.into(), interval }
    }
}

impl Operator for Rfi {
    fn forward(&self, state: &State) -> Result<State> {
        let (key, state) = state.next_key()?;
        let chance = probability("occupancy", self.occupancy)?.into();
        let hit = happens(&chance, key, state.grid().shape(), &state);
        state.with_data(self.amplitude.on(&state, "amplitude", Varies::Never)? * hit)
    }

    fn node(&self) -> Option<&str> {
        NODE
    }
}

/// Transmitters at fixed frequencies, made by [`Rfi::lines`].
///
/// Each goes on and off by itself, as a two-state Markov chain in continuous time, and keeps one
/// amplitude for as long as it stays on.
#[derive(Module, Debug)]
pub struct RfiLines {
    amplitude: Parameter,
    scatter: Parameter,
    #[module(skip)]
    centres: Array,
    line_width: f64,
    #[module(skip)]
    lineshape: Lineshape,
    duty: f64,
    duration: f64,
}

impl RfiLines {
    /// Turns each line on for the fraction `duty` of the time, in spells of mean `duration` (s).
    pub fn intermittent(self, duty: f64, duration: f64) -> Self {
        Self { duty, duration, ..self }
    }

    /// Makes amplitudes log-normal about their median, with this standard deviation in `ln`.
    pub fn scatter(self, scatter: f64) -> Self {
        Self { scatter: scatter.into(), ..self }
    }

    /// Sets the profile, which is otherwise [`Lineshape::Sinc2`].
    pub fn lineshape(self, lineshape: Lineshape) -> Self {
        Self { lineshape, ..self }
    }

    /// A row for each line, and a column for each channel.
    fn profiles(&self, grid: &Grid) -> Result<Array> {
        let (freq, centres) = (grid.freq(), self.centres.values());
        let most = MAX_VALUES / grid.time().len().max(freq.len());
        if !(1..=most).contains(&centres.len()) {
            let (found, expected) = (centres.len(), format!("1 to {most} long on this grid"));
            return Err(Error::shape("centres", format!("{found} long"), expected));
        }
        let line = Line::new(self.lineshape, self.line_width, freq)?;
        let rows = centres.iter().map(|&centre| line.weights("centres", centre));
        Ok(Array::new([centres.len(), freq.len()], rows.collect::<Result<Vec<_>>>()?.concat())?)
    }
}

impl Operator for RfiLines {
    fn forward(&self, state: &State) -> Result<State> {
        let (key, state) = state.next_key()?;
        let (time, profiles) = (state.grid().time(), self.profiles(state.grid())?);
        let (shape, amplitude) = ([time.len(), profiles.shape()[0]], self.amplitude.field());
        if ![[1, 1], [1, shape[1]]].contains(&amplitude.shape()) {
            let found = format!("{} values", amplitude.shape().iter().product::<usize>());
            let expected = format!("one number, or a row with one for each of {} lines", shape[1]);
            return Err(Error::shape("amplitude", found, expected));
        }
        // The chain is the same as drawing the state afresh at Poisson times this far apart.
        let duty = probability("duty", self.duty)?;
        let memory = Error::require_positive("duration", self.duration)? * (1.0 - duty);
        let forgets =
            steps(time).map(|step| if duty < 1.0 { -(-step / memory).exp_m1() } else { 1.0 });
        let forgets = Field::per_sample(std::iter::once(1.0).chain(forgets).collect::<Vec<_>>());
        let on = hold(
            happens(&duty.into(), key.child(0), shape, &state),
            happens(&forgets, key.child(1), shape, &state),
        );
        let is_later =
            Field::per_sample((0..shape[0]).map(|t| f64::from(t > 0)).collect::<Vec<_>>());
        let was_off = 1.0 - rolled(&on, 1) * is_later;
        let draws = hold(key.child(2).normal(shape, state.device()).into(), was_off);
        let levels = on * log_normal(&self.scatter, draws, &state)? * amplitude;
        state.with_data(levels.matmul(&profiles.into()))
    }

    fn node(&self) -> Option<&str> {
        NODE
    }
}

/// Broadband bursts at Poisson times, made by [`Rfi::bursts`]. A burst fills one sample, which
/// lasts the grid's median step, and two in one sample count as one.
#[derive(Module, Debug)]
pub struct RfiBursts {
    amplitude: Parameter,
    scatter: Parameter,
    interval: f64,
}

impl RfiBursts {
    /// Makes amplitudes log-normal about their median, with this standard deviation in `ln`.
    pub fn scatter(self, scatter: f64) -> Self {
        Self { scatter: scatter.into(), ..self }
    }
}

impl Operator for RfiBursts {
    fn forward(&self, state: &State) -> Result<State> {
        let (key, state) = state.next_key()?;
        let (time, interval) =
            (state.grid().time(), Error::require_positive("interval", self.interval)?);
        let (chance, shape) = (-(-cadence(time)? / interval).exp_m1(), [time.len(), 1]);
        let draws = key.child(1).normal(shape, state.device()).into();
        let levels = happens(&chance.into(), key.child(0), shape, &state)
            * log_normal(&self.scatter, draws, &state)?;
        state.with_data(levels * self.amplitude.on(&state, "amplitude", Varies::InFreq)?)
    }

    fn node(&self) -> Option<&str> {
        NODE
    }
}

fn probability(name: &str, value: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&value) {
        return Ok(value);
    }
    Err(Error::setting(name, value, "between 0 and 1"))
}

/// 1 with probability `chance`, and otherwise 0.
fn happens(chance: &Field, key: Key, shape: Shape, state: &State) -> Field {
    let margin = Field::from(key.uniform(shape, state.device())) - chance;
    margin.map(|margin| margin.zeros_like().mask_fill(margin.lower_elem(0.0), 1.0))
}

fn log_normal(scatter: &Parameter, draws: Field, state: &State) -> Result<Field> {
    Ok((scatter.on(state, "scatter", Varies::Never)? * draws).exp())
}

/// Down each column, the value at the latest row where `fresh` is 1, as it must be in the first.
/// Each round looks twice as far back as the last, so no loop over samples is needed.
fn hold(values: Field, fresh: Field) -> Field {
    let (mut held, mut open) = (values * &fresh, 1.0 - fresh);
    for lag in (0..held.shape()[0].next_power_of_two().ilog2()).map(|round| 1 << round) {
        held = &held + &open * rolled(&held, lag);
        open = &open * rolled(&open, lag);
    }
    held
}

/// The rows moved down by `lag`. The last come round to the top.
fn rolled(values: &Field, lag: usize) -> Field {
    let rows = values.shape()[0];
    values.rows(&(0..rows).map(|row| (row + rows - lag) % rows).collect::<Vec<_>>())
}
