//! A calibration tone.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Mask, Operator, Precedence, Result, State};

use crate::Lineshape;
use crate::axis::{extent, steps};
use crate::line::Line;

/// Adds a line of known power, `d + A w`, and marks its channels as [protected](State::PROTECTED).
///
/// The weights `w` sum to 1 over the channels. All its numbers are settings.
#[derive(Module, Debug)]
pub struct CwTone {
    amplitude: f64,
    tone_freq: f64,
    line_width: f64,
    #[module(skip)]
    lineshape: Lineshape,
    drift_rate: f64,
    amplitude_drift_rate: f64,
    protect_floor: f64,
}

impl CwTone {
    /// A steady tone at `tone_freq` (Hz), with `amplitude` (K) in all channels together.
    pub fn new(amplitude: f64, tone_freq: f64, line_width: f64) -> Self {
        Self {
            amplitude,
            tone_freq,
            line_width,
            lineshape: Lineshape::Sinc2,
            drift_rate: 0.0,
            amplitude_drift_rate: 0.0,
            protect_floor: 0.01,
        }
    }

    /// Sets the profile, which is otherwise [`Lineshape::Sinc2`].
    pub fn lineshape(self, lineshape: Lineshape) -> Self {
        Self { lineshape, ..self }
    }

    /// Moves the tone by this many hertz in each second from the first sample. The tone then
    /// takes a waterfall of memory.
    pub fn drift_rate(self, drift_rate: f64) -> Self {
        Self { drift_rate, ..self }
    }

    /// Changes the amplitude by this fraction of its first value in each second.
    pub fn amplitude_drift_rate(self, amplitude_drift_rate: f64) -> Self {
        Self { amplitude_drift_rate, ..self }
    }

    /// Protects the channels that get at least this fraction of the peak. It is otherwise 0.01.
    pub fn protect_floor(self, protect_floor: f64) -> Self {
        Self { protect_floor, ..self }
    }

    /// The injected spectrum `A w` on the state's grid, in kelvin, and the cells that it protects.
    pub fn injected(&self, state: &State) -> Result<(Field, Mask)> {
        let (time, [_, channels]) = (state.grid().time(), state.grid().shape());
        self.check(time)?;
        let line = Line::new(self.lineshape, self.line_width, state.grid().freq())?;
        // What does not drift is worked out for the first sample alone.
        let elapsed = |rate: f64| {
            time[..if rate == 0.0 { 1 } else { time.len() }]
                .iter()
                .map(move |t| rate * (t - time[0]))
        };
        let shape = [elapsed(self.drift_rate).len(), channels];
        let (mut weights, mut floors) = (Vec::with_capacity(shape[0] * channels), Vec::new());
        for shift in elapsed(self.drift_rate) {
            let row = line.weights("tone_freq", self.tone_freq + shift)?;
            floors.push(self.protect_floor * extent(&row)[1]);
            weights.extend(row);
        }
        let protects = |t: usize, n: usize| weights[t * channels + n] >= floors[t];
        let mask = if self.drift_rate == 0.0 {
            Mask::per_channel((0..channels).map(|n| protects(0, n)).collect::<Vec<_>>())
        } else {
            Mask::from_fn(shape, protects)
        };
        let levels =
            elapsed(self.amplitude_drift_rate).map(|change| self.amplitude * (1.0 + change));
        let [weights, levels] =
            [Array::new(shape, weights)?, Array::column(Vec::from_iter(levels))]
                .map(|array| Field::from(array.to_tensor(state.device())));
        Ok((weights * levels, mask))
    }

    fn check(&self, time: &[f64]) -> Result<()> {
        Error::require_positive("tone_freq", self.tone_freq)?;
        if !(self.protect_floor > 0.0 && self.protect_floor <= 1.0) {
            return Err(Error::setting(
                "protect_floor",
                self.protect_floor,
                "above 0 and at most 1",
            ));
        }
        let rate = self.amplitude_drift_rate;
        if !time.iter().all(|t| 1.0 + rate * (t - time[0]) > 0.0) {
            let expected = "slow enough that the tone does not fade to nothing during the run";
            return Err(Error::setting("amplitude_drift_rate", rate, expected));
        }
        if (rate != 0.0 || self.drift_rate != 0.0) && steps(time).any(|step| step == 0.0) {
            let expected = "free of repeats under a drifting tone";
            return Err(Error::setting("the time axis", "at one time twice", expected));
        }
        Ok(())
    }
}

impl Operator for CwTone {
    fn forward(&self, state: &State) -> Result<State> {
        let (tone, mask) = self.injected(state)?;
        state.with_data(state.data()? + tone)?.mark(State::PROTECTED, mask)
    }

    fn node(&self) -> Option<&str> {
        Some("cw_tone")
    }

    fn must_precede(&self) -> Precedence {
        Precedence {
            nodes: vec!["bandpass".into(), "gain".into()],
            because: "A tone can track only the response that it passes through.".into(),
        }
    }
}
