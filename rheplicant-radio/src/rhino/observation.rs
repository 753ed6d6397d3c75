//! A recording in memory, and what a twin needs from it.

use indexmap::IndexMap;
use rheplicant::{Array, Error, Field, Grid, Label, Mask, Result, State, Switch};

use crate::{ANTENNA, CalLoad};

/// A night's recording. Samples from before the first switch transition are left out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// The channels, in hertz.
    pub freq: Vec<f64>,
    /// The sample times, in seconds on the file's clock.
    pub time: Vec<f64>,
    /// The time that is zero on the grid: the first sample's, unless the file names another.
    pub time_zero: f64,
    /// The early layout's clock counts from this local time. The current one's is Unix time.
    pub local_epoch: Option<String>,
    /// Linear power on an arbitrary scale, samples by channels.
    pub waterfall: Array,
    /// The switch position at each sample.
    pub switch: Switch,
    /// Whether each sample was taken after the switch had settled.
    pub settled: Vec<bool>,
    /// For each label, its thermistor at every sample, in kelvin.
    pub thermistors: IndexMap<String, Vec<f64>>,
    /// The switch log, in the file's order: a time and the position taken then.
    pub transitions: Vec<(f64, String)>,
    /// How many samples came before the first transition.
    pub dropped: usize,
    /// The digitiser's I and Q peaks at each sample, where they were logged.
    pub adc_peaks: [Option<Vec<f64>>; 2],
}

impl Observation {
    /// The name of the state's note that holds [`unix_epoch`](Self::unix_epoch).
    pub const EPOCH: &str = "time_epoch_unix_s";

    /// The sample times as a grid holds them, in seconds from `time_zero`.
    pub fn elapsed(&self) -> Vec<f64> {
        self.time.iter().map(|time| time - self.time_zero).collect()
    }

    /// The Unix time at which the grid's is zero, if the file tells it.
    pub fn unix_epoch(&self) -> Option<f64> {
        (self.local_epoch.is_none() && self.time_zero != 0.0).then_some(self.time_zero)
    }

    /// True where the switch had not settled, or the power is not finite.
    pub fn flags(&self) -> Mask {
        let bad = |t: usize, n| !self.settled[t] || !self.waterfall.at(t, n).is_finite();
        Mask::from_fn(self.waterfall.shape(), bad)
    }

    /// A state with the data, the switch and the flags. The antenna's thermistor, if it was read, is
    /// the `temperature` of the environment. `sources` must name every recorded position, once.
    pub fn to_state<S: AsRef<str>>(&self, sources: &[S]) -> Result<State> {
        distinct(sources)?;
        self.switch.resolve(sources, "source")?;
        let mut state = State::new(&Grid::new(self.elapsed(), &self.freq[..])?)
            .with_switch(None, self.switch.clone())?
            .mark(State::FLAGS, self.flags())?;
        if let Some(ambient) = self.thermistors.get(ANTENNA) {
            state = state.with_env("temperature", Array::column(&ambient[..]))?;
        }
        if let Some(epoch) = self.unix_epoch() {
            state = state.with_meta(Self::EPOCH, Label::Number(epoch));
        }
        state.with_data(Field::per_cell(self.waterfall.clone()))
    }

    /// A load for each of `labels`, at the temperature of its thermistor.
    pub fn cal_loads<S: AsRef<str>>(&self, labels: &[S]) -> Result<Vec<CalLoad>> {
        distinct(labels)?;
        let load = |label: &str| match self.thermistors.get(label) {
            Some(kelvin) => Ok(CalLoad::new(label, Field::per_sample(&kelvin[..]))),
            None => Err(Error::unknown("thermistor", label, self.thermistors.keys())),
        };
        labels.iter().map(|label| load(label.as_ref())).collect()
    }
}

fn distinct<S: AsRef<str>>(names: &[S]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.iter().map(AsRef::as_ref).find(|&name| !seen.insert(name)) {
        Some(name) => Err(rheplicant::CompositeError::RepeatedName(name.into()).into()),
        None => Ok(()),
    }
}
