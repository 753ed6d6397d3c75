//! The receiver's response. Bandpass and gain enter only as a product, so by convention the
//! bandpass has a mean of 1.

use burn::module::Module;
use rheplicant::{Error, Field, Operator, Parameter, Result, State, Varies};

use crate::two_port::transmission;
use crate::{FileError, Touchstone};

/// Multiplies each channel by `bandpass`.
#[derive(Module, Debug)]
pub struct Bandpass {
    bandpass: Parameter,
}

impl Bandpass {
    /// From one number, or one for each channel.
    pub fn new(bandpass: impl Into<Parameter>) -> Self {
        Self { bandpass: bandpass.into() }
    }

    /// `|S21|^2` of a sweep, for a twin whose channels are `freq`. It is not scaled to a mean of 1.
    pub fn measured(sweep: &Touchstone, freq: &[f64]) -> Result<Self, FileError> {
        let power: Vec<_> =
            transmission(sweep, [2, 1], freq)?.iter().map(|s| s.norm_sqr()).collect();
        Ok(Self::new(Field::per_channel(power)))
    }

    /// The N - 1 free values of a bandpass of N channels, once it is scaled to a mean of 1.
    ///
    /// [`Field::complete_unit_mean`], or `unit_mean` in a formula, rebuilds it. Fitting N values and
    /// dividing by their mean would leave their scale undetermined.
    pub fn free_values(bandpass: &Field) -> Result<Field> {
        match bandpass.shape() {
            [1, channels] if channels > 1 => {
                Ok((bandpass / bandpass.mean()).tensor().narrow(1, 0, channels - 1).into())
            }
            _ => Err(Error::shape(
                "the bandpass",
                bandpass.describe(),
                "two or more values along frequency",
            )),
        }
    }
}

impl Operator for Bandpass {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(state.data()? * self.bandpass.on(state, "bandpass", Varies::InFreq)?)
    }

    fn node(&self) -> Option<&str> {
        Some("bandpass")
    }
}

/// Multiplies each time sample by `gain`.
#[derive(Module, Debug)]
pub struct Gain {
    gain: Parameter,
}

impl Gain {
    /// From one number, or one for each time sample.
    pub fn new(gain: impl Into<Parameter>) -> Self {
        Self { gain: gain.into() }
    }
}

impl Operator for Gain {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(state.data()? * self.gain.on(state, "gain", Varies::InTime)?)
    }

    fn node(&self) -> Option<&str> {
        Some("gain")
    }
}
