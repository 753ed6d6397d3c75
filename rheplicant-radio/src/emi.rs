//! Interference from the instrument's own electronics.

use burn::module::Module;
use rheplicant::{Error, Field, Operator, Parameter, Result, State, Varies};

use crate::Lineshape;
use crate::axis::extent;
use crate::line::Line;

/// The most harmonics in the band. Each is spread over every channel.
const MAX_HARMONICS: f64 = 10_000.0;

/// Adds `amplitude` to channel 0 and to every `period`-th channel after it.
#[derive(Module, Debug)]
pub struct Emi {
    amplitude: Parameter,
    period: usize,
}

impl Emi {
    /// `amplitude` is in the units of the data at this stage.
    pub fn comb(amplitude: f64, period: usize) -> Self {
        Self { amplitude: amplitude.into(), period }
    }

    /// A line of `line_width` (Hz) at each multiple of `fundamental` (Hz) in the band. `amplitude`
    /// is that of one line, in all channels together.
    pub fn harmonics(amplitude: f64, fundamental: f64, line_width: f64) -> EmiHarmonics {
        let (amplitude, lineshape) = (amplitude.into(), Lineshape::Sinc2);
        EmiHarmonics { amplitude, fundamental, line_width, lineshape, roll_off: 0.0 }
    }
}

impl Operator for Emi {
    fn forward(&self, state: &State) -> Result<State> {
        if self.period == 0 {
            return Err(Error::setting("period", 0, "at least 1 channel"));
        }
        let teeth = (0..state.grid().shape()[1]).map(|n| f64::from(n % self.period == 0));
        add(state, &self.amplitude, teeth.collect())
    }

    fn node(&self) -> Option<&str> {
        Some("emi")
    }
}

/// The harmonics of a clock, made by [`Emi::harmonics`]. Harmonic `k` adds `amplitude k^-roll_off`.
#[derive(Module, Debug)]
pub struct EmiHarmonics {
    amplitude: Parameter,
    fundamental: f64,
    line_width: f64,
    #[module(skip)]
    lineshape: Lineshape,
    roll_off: f64,
}

impl EmiHarmonics {
    /// Sets the profile, which is otherwise [`Lineshape::Sinc2`].
    pub fn lineshape(self, lineshape: Lineshape) -> Self {
        Self { lineshape, ..self }
    }

    /// Sets how fast the harmonics fade. It is otherwise 0; a train of square pulses has 2.
    pub fn roll_off(self, roll_off: f64) -> Self {
        Self { roll_off, ..self }
    }
}

impl Operator for EmiHarmonics {
    fn forward(&self, state: &State) -> Result<State> {
        let (freq, step) =
            (state.grid().freq(), Error::require_positive("fundamental", self.fundamental)?);
        let (line, [low, high]) = (Line::new(self.lineshape, self.line_width, freq)?, extent(freq));
        let first = (low / step).ceil().max(1.0);
        let count = (high / step).floor() - first + 1.0;
        if !(1.0..=MAX_HARMONICS).contains(&count) {
            let expected = format!("one with 1 to {MAX_HARMONICS} harmonics in the band");
            return Err(Error::setting("fundamental", format!("{step} Hz"), expected));
        }
        let mut comb = vec![0.0; freq.len()];
        for order in (0..count as u32).map(|index| first + f64::from(index)) {
            let weights = line.weights("a harmonic", (order * step).clamp(low, high))?;
            let strength = order.powf(-self.roll_off);
            comb.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += strength * weight);
        }
        add(state, &self.amplitude, comb)
    }

    fn node(&self) -> Option<&str> {
        Some("emi")
    }
}

fn add(state: &State, amplitude: &Parameter, comb: Vec<f64>) -> Result<State> {
    let amplitude = amplitude.on(state, "amplitude", Varies::Never)?;
    state.with_data(state.data()? + amplitude * Field::per_channel(comb))
}
