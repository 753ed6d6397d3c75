//! Thermal noise. Both stages need a state with a key, and draw one normal `n` for each cell.

use burn::module::Module;
use rheplicant::{Error, NoiseLaw, Operator, Parameter, Result, State, Varies};

/// Noise of a fixed level: `d + sigma n`.
#[derive(Module, Debug)]
pub struct Noise {
    sigma: Parameter,
}

impl Noise {
    /// `sigma` is in the units of the data at this stage, and may vary over the grid.
    pub fn new(sigma: impl Into<Parameter>) -> Self {
        Self { sigma: sigma.into() }
    }
}

impl Operator for Noise {
    fn forward(&self, state: &State) -> Result<State> {
        let sigma = self.sigma.on(state, "sigma", Varies::Freely)?;
        let (draw, state) = state.normal()?;
        state.with_data(state.data()? + sigma * draw)
    }

    fn node(&self) -> Option<&str> {
        Some("noise")
    }

    fn noise(&self) -> Option<NoiseLaw> {
        Some(NoiseLaw::Additive(self.sigma.field()))
    }
}

/// The radiometer equation: `d (1 + n / sqrt(channel_width integration_time))`.
#[derive(Module, Debug)]
pub struct RadiometerNoise {
    channel_width: f64,
    integration_time: f64,
}

impl RadiometerNoise {
    /// From the width of a channel (Hz) and the length of a sample (s).
    pub fn new(channel_width: f64, integration_time: f64) -> Self {
        Self { channel_width, integration_time }
    }

    fn fraction(&self) -> Result<f64> {
        let width = Error::require_positive("channel_width", self.channel_width)?;
        Ok((width * Error::require_positive("integration_time", self.integration_time)?)
            .sqrt()
            .recip())
    }
}

impl Operator for RadiometerNoise {
    fn forward(&self, state: &State) -> Result<State> {
        let fraction = self.fraction()?;
        let (draw, state) = state.normal()?;
        state.with_data(state.data()? * (1.0 + draw * fraction))
    }

    fn node(&self) -> Option<&str> {
        Some("noise")
    }

    fn noise(&self) -> Option<NoiseLaw> {
        self.fraction().ok().map(NoiseLaw::Fractional)
    }
}
