//! What the antenna loses of the sky, and adds in its place.

use burn::module::Module;
use rheplicant::{Field, Operator, Parameter, Result, State, Varies};

/// The part of the beam below the horizon: `sky_fraction d + (1 - sky_fraction) t_ground`.
#[derive(Module, Debug)]
pub struct BeamSpill {
    sky_fraction: Parameter,
    t_ground: Parameter,
}

impl BeamSpill {
    /// Each is one number or one for each channel; `t_ground` is in kelvin.
    pub fn new(sky_fraction: impl Into<Parameter>, t_ground: impl Into<Parameter>) -> Self {
        Self { sky_fraction: sky_fraction.into(), t_ground: t_ground.into() }
    }
}

impl Operator for BeamSpill {
    fn forward(&self, state: &State) -> Result<State> {
        let fraction = self.sky_fraction.on(state, "sky_fraction", Varies::InFreq)?;
        blend(state, fraction, self.t_ground.on(state, "t_ground", Varies::InFreq)?)
    }

    fn node(&self) -> Option<&str> {
        Some("beam_spill")
    }
}

/// Ohmic loss: `efficiency d + (1 - efficiency) t_physical`.
#[derive(Module, Debug)]
pub struct AntennaLoss {
    efficiency: Parameter,
    t_physical: Parameter,
}

impl AntennaLoss {
    /// Each is one number or one for each channel; `t_physical` is in kelvin.
    pub fn new(efficiency: impl Into<Parameter>, t_physical: impl Into<Parameter>) -> Self {
        Self { efficiency: efficiency.into(), t_physical: t_physical.into() }
    }
}

impl Operator for AntennaLoss {
    fn forward(&self, state: &State) -> Result<State> {
        let efficiency = self.efficiency.on(state, "efficiency", Varies::InFreq)?;
        blend(state, efficiency, self.t_physical.on(state, "t_physical", Varies::InFreq)?)
    }

    fn node(&self) -> Option<&str> {
        Some("antenna_loss")
    }
}

pub(crate) fn blend(state: &State, kept: Field, temperature: Field) -> Result<State> {
    state.with_data(&kept * state.data()? + (1.0 - &kept) * temperature)
}
