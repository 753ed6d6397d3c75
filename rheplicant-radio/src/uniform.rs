//! Skies that are one temperature.

use burn::module::Module;
use rheplicant::{Operator, Parameter, Result, State, Varies};

/// Unresolved sources, as one `level`.
#[derive(Module, Debug)]
pub struct PointSources {
    level: Parameter,
}

impl PointSources {
    /// `level` is in kelvin.
    pub fn new(level: f64) -> Self {
        Self { level: level.into() }
    }
}

impl Operator for PointSources {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(self.level.on(state, "level", Varies::Never)?)
    }

    fn node(&self) -> Option<&str> {
        Some("point_sources")
    }
}

/// An isotropic background of `amplitude`.
#[derive(Module, Debug)]
pub struct UniformSky {
    amplitude: Parameter,
}

impl UniformSky {
    /// The temperature of the cosmic microwave background today, in kelvin.
    pub const CMB: f64 = 2.7255;

    /// `amplitude` is in kelvin.
    pub fn new(amplitude: f64) -> Self {
        Self { amplitude: amplitude.into() }
    }
}

impl Operator for UniformSky {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(self.amplitude.on(state, "amplitude", Varies::Never)?)
    }

    fn node(&self) -> Option<&str> {
        Some("uniform_sky")
    }
}
