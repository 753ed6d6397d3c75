//! Calibration loads.

use burn::module::Module;
use rheplicant::{Operator, Parameter, Result, State, Varies};

/// A source of known temperature, on a switch position of its own.
#[derive(Module, Debug)]
pub struct CalLoad {
    name: String,
    t_load: Parameter,
}

impl CalLoad {
    /// A load on the position `name`. `t_load` (K) may vary in time or in frequency, and its path
    /// is `cal_loads.<name>.t_load`.
    pub fn new(name: impl Into<String>, t_load: impl Into<Parameter>) -> Self {
        Self { name: name.into(), t_load: t_load.into() }
    }
}

impl Operator for CalLoad {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(self.t_load.on(state, "t_load", Varies::InOne)?)
    }

    fn node(&self) -> Option<&str> {
        Some("cal_loads")
    }

    fn label(&self) -> Option<&str> {
        Some(&self.name)
    }
}
