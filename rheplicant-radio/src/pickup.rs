//! What the antenna collects besides the sky, already weighted by the beam.

use burn::module::Module;
use rheplicant::{Array, Error, Operator, Parameter, Result, SeparableBasis, State, Varies};

use crate::environment::temperature;

/// The ground: `coupling t_ground`. The environment's [temperature](crate::TEMPERATURE), where
/// the state has it, takes the place of `t_ground`.
#[derive(Module, Debug)]
pub struct GroundPickup {
    coupling: Parameter,
    t_ground: Parameter,
}

impl GroundPickup {
    /// `coupling` is one number or one for each channel; `t_ground` is in kelvin.
    pub fn new(coupling: impl Into<Parameter>, t_ground: f64) -> Self {
        Self { coupling: coupling.into(), t_ground: t_ground.into() }
    }
}

impl Operator for GroundPickup {
    fn forward(&self, state: &State) -> Result<State> {
        let own = self.t_ground.on(state, "t_ground", Varies::Never)?;
        let coupling = self.coupling.on(state, "coupling", Varies::InFreq)?;
        state.with_data(coupling * temperature(state)?.unwrap_or(own))
    }

    fn node(&self) -> Option<&str> {
        Some("ground_pickup")
    }
}

/// Emission of `t_atm` from the air. [`Troposphere`](crate::Troposphere) absorbs as well.
#[derive(Module, Debug)]
pub struct AtmosphericEmission {
    t_atm: Parameter,
}

impl AtmosphericEmission {
    /// `t_atm` (K) is one number or one for each channel.
    pub fn new(t_atm: impl Into<Parameter>) -> Self {
        Self { t_atm: t_atm.into() }
    }
}

impl Operator for AtmosphericEmission {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(self.t_atm.on(state, "t_atm", Varies::InFreq)?)
    }

    fn node(&self) -> Option<&str> {
        Some("atmosphere")
    }
}

/// Any smooth temperature: `time_basis coeff freq_basis^T`.
#[derive(Module, Debug)]
pub struct BasisTemperature {
    coeff: Parameter,
    #[module(skip)]
    basis: SeparableBasis,
}

impl BasisTemperature {
    /// `coeff` (K) has a row for each function of time, and a column for each of frequency.
    pub fn new(basis: SeparableBasis, coeff: Array) -> Self {
        Self { coeff: coeff.into(), basis }
    }
}

impl Operator for BasisTemperature {
    fn forward(&self, state: &State) -> Result<State> {
        let field = self.basis.expand(&self.coeff.field())?;
        // A basis of one row must not pass for a constant.
        if field.shape() != state.grid().shape() {
            let [found, expected] = [field.shape(), state.grid().shape()]
                .map(|[rows, columns]| format!("made for {rows} samples by {columns} channels"));
            return Err(Error::shape("the basis", found, expected));
        }
        state.with_data(field)
    }

    fn node(&self) -> Option<&str> {
        Some("t_sys_extra")
    }
}
