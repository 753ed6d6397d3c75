//! The layers between the sky and the antenna.

use burn::module::Module;
use rheplicant::{Error, Field, Operator, Parameter, Result, State, Varies};

use crate::axis::log_ratios;

/// In metres.
const EARTH_RADIUS: f64 = 6371e3;
/// The height of the absorbing D layer, in metres.
const D_LAYER: f64 = 75e3;

/// A chromatic distortion: `d (1 + delta (freq / ref_freq)^-2)`.
#[derive(Module, Debug)]
pub struct Ionosphere {
    delta: Parameter,
    ref_freq: f64,
}

impl Ionosphere {
    /// A fractional change of `delta` at `ref_freq` (Hz). Absorption is a negative `delta`.
    pub fn new(delta: f64, ref_freq: f64) -> Self {
        Self { delta: delta.into(), ref_freq }
    }

    /// A layer of electrons at `t_e` (K), whose optical depth at the zenith is `tau0` at `ref_freq`
    /// (Hz). Both may vary in time.
    pub fn slab(
        tau0: impl Into<Parameter>,
        t_e: impl Into<Parameter>,
        ref_freq: f64,
    ) -> IonosphereSlab {
        IonosphereSlab { tau0: tau0.into(), t_e: t_e.into(), ref_freq, elevation: 90.0 }
    }
}

impl Operator for Ionosphere {
    fn forward(&self, state: &State) -> Result<State> {
        let delta = self.delta.on(state, "delta", Varies::Never)?;
        state.with_data(state.data()? * (1.0 + delta * inverse_square(state, self.ref_freq)?))
    }

    fn node(&self) -> Option<&str> {
        Some("ionosphere")
    }
}

/// An ionosphere that absorbs and emits, made by [`Ionosphere::slab`]:
/// `d e^-tau + t_e (1 - e^-tau)`, with `tau = tau0 (freq / ref_freq)^-2` at the zenith.
#[derive(Module, Debug)]
pub struct IonosphereSlab {
    tau0: Parameter,
    t_e: Parameter,
    ref_freq: f64,
    elevation: f64,
}

impl IonosphereSlab {
    /// Looks through a thin shell 75 km up at this elevation in degrees, and not at the zenith.
    pub fn elevation(self, elevation: f64) -> Self {
        Self { elevation, ..self }
    }
}

impl Operator for IonosphereSlab {
    fn forward(&self, state: &State) -> Result<State> {
        let sine = above_horizon(self.elevation)?.cos() * EARTH_RADIUS / (EARTH_RADIUS + D_LAYER);
        let path = inverse_square(state, self.ref_freq)? / (1.0 - sine * sine).sqrt();
        let tau = self.tau0.on(state, "tau0", Varies::InTime)? * path;
        through_slab(state, tau, self.t_e.on(state, "t_e", Varies::InTime)?)
    }

    fn node(&self) -> Option<&str> {
        Some("ionosphere")
    }
}

/// Air that absorbs and emits: `d e^-tau + t_atm (1 - e^-tau)`, with
/// `tau = tau_zenith / sin(elevation)`. The layer is flat, which overstates `tau` near the horizon.
#[derive(Module, Debug)]
pub struct Troposphere {
    tau_zenith: Parameter,
    t_atm: Parameter,
    elevation: f64,
}

impl Troposphere {
    /// `t_atm` is the physical temperature of the air, in kelvin. Both may vary over the grid.
    pub fn new(tau_zenith: impl Into<Parameter>, t_atm: impl Into<Parameter>) -> Self {
        Self { tau_zenith: tau_zenith.into(), t_atm: t_atm.into(), elevation: 90.0 }
    }

    /// Looks at this elevation in degrees, and not at the zenith.
    pub fn elevation(self, elevation: f64) -> Self {
        Self { elevation, ..self }
    }
}

impl Operator for Troposphere {
    fn forward(&self, state: &State) -> Result<State> {
        let zenith = self.tau_zenith.on(state, "tau_zenith", Varies::Freely)?;
        let tau = zenith / above_horizon(self.elevation)?.sin();
        through_slab(state, tau, self.t_atm.on(state, "t_atm", Varies::Freely)?)
    }

    fn node(&self) -> Option<&str> {
        Some("atmosphere_field")
    }
}

fn through_slab(state: &State, tau: Field, temperature: Field) -> Result<State> {
    crate::antenna::blend(state, (-tau).exp(), temperature)
}

fn inverse_square(state: &State, ref_freq: f64) -> Result<Field> {
    Ok((Field::per_channel(log_ratios(state, ref_freq)?) * -2.0).exp())
}

/// The elevation in radians.
fn above_horizon(degrees: f64) -> Result<f64> {
    if degrees > 0.0 && degrees <= 90.0 {
        return Ok(degrees.to_radians());
    }
    Err(Error::setting("elevation", degrees, "above 0 and at most 90 degrees"))
}
