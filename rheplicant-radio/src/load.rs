//! Calibration loads.

use std::f64::consts::LN_10;

use burn::module::Module;
use rheplicant::{Operator, Parameter, Result, State, Varies};

use crate::Gamma;

/// The temperature, in kelvin, to which an excess noise ratio refers.
const STANDARD_TEMPERATURE: f64 = 290.0;

/// A source of known temperature, on a switch position of its own.
#[derive(Module, Debug)]
pub struct CalLoad {
    name: String,
    t_load: Parameter,
    enr: Option<Parameter>,
}

impl CalLoad {
    /// A load on the position `name`. `t_load` (K) may vary in time or in frequency, and its path
    /// is `cal_loads.<name>.t_load`.
    pub fn new(name: impl Into<String>, t_load: impl Into<Parameter>) -> Self {
        Self { name: name.into(), t_load: t_load.into(), enr: None }
    }

    /// Adds a noise diode of `290 K 10^(enr / 10)`. The excess noise ratio `enr` is in decibels, after
    /// any attenuator, and may vary in time or in frequency.
    pub fn diode(self, enr: impl Into<Parameter>) -> Self {
        Self { enr: Some(enr.into()), ..self }
    }

    /// The load with its reflection, for [`NoiseWave::with_loads`](crate::NoiseWave::with_loads).
    pub fn reflecting(self, gamma: Gamma) -> Load {
        Load { source: self, gamma }
    }
}

impl Operator for CalLoad {
    fn forward(&self, state: &State) -> Result<State> {
        let t_load = self.t_load.on(state, "t_load", Varies::InOne)?;
        let Some(enr) = &self.enr else { return state.with_data(t_load) };
        let ratio = (enr.on(state, "enr", Varies::InOne)? * (LN_10 / 10.0)).exp();
        state.with_data(t_load + STANDARD_TEMPERATURE * ratio)
    }

    fn node(&self) -> Option<&str> {
        Some("cal_loads")
    }

    fn label(&self) -> Option<&str> {
        Some(&self.name)
    }
}

/// A load's temperature and reflection together, made by [`CalLoad::reflecting`].
#[derive(Clone, Debug)]
pub struct Load {
    pub(crate) source: CalLoad,
    pub(crate) gamma: Gamma,
}
