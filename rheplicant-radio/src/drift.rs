//! Gains that wander. To combine them with a [`Gain`](crate::Gain), place a
//! [`Pipeline`](rheplicant::Pipeline) at `gain`.

use burn::module::Module;
use rheplicant::{Array, Error, Operator, Parameter, Result, State, Varies};

use crate::Flicker;
use crate::environment::temperature;

/// 1/f drift, common to all channels: `d (1 + delta)`, where `delta` has a [`Flicker`] spectrum.
#[derive(Module, Debug)]
pub struct GainDrift {
    z: Option<Parameter>,
    #[module(skip)]
    spectrum: Flicker,
}

impl GainDrift {
    /// A drift that is drawn from the state's key.
    pub fn new(spectrum: Flicker) -> Self {
        Self { z: None, spectrum }
    }

    /// A drift that draws nothing, and is linear in the parameter `z`, for inference.
    ///
    /// `z` has two columns, and a row for each of the slowest [modes](Flicker::modes). With all the
    /// modes and a standard normal `z`, it is distributed as [`new`](Self::new)'s.
    pub fn latent(spectrum: Flicker, z: Array) -> Self {
        Self { z: Some(z.into()), spectrum }
    }
}

impl Operator for GainDrift {
    fn forward(&self, state: &State) -> Result<State> {
        let (z, state) = match &self.z {
            Some(z) => (z.field().to_device(state.device()), state.clone()),
            None => {
                let (modes, (key, state)) = (self.spectrum.modes(state.grid())?, state.next_key()?);
                (key.normal([modes, 2], state.device()).into(), state)
            }
        };
        state.with_data(state.data()? * (1.0 + self.spectrum.realise(state.grid(), &z)?))
    }

    fn node(&self) -> Option<&str> {
        Some("gain")
    }
}

/// A gain that follows the environment's [temperature](crate::TEMPERATURE) `T`:
/// `d (1 + kappa (T - t_ref))`.
#[derive(Module, Debug)]
pub struct ThermalGain {
    kappa: Parameter,
    t_ref: f64,
}

impl ThermalGain {
    /// `kappa` is the fractional change for each kelvin above `t_ref` (K): one number, or one for
    /// each channel.
    pub fn new(kappa: impl Into<Parameter>, t_ref: f64) -> Self {
        Self { kappa: kappa.into(), t_ref }
    }
}

impl Operator for ThermalGain {
    fn forward(&self, state: &State) -> Result<State> {
        let missing = || {
            let expected = "given, under [environment] in a file or with `State::with_env`";
            Error::setting("the environment's temperature", "missing", expected)
        };
        let excess = temperature(state)?.ok_or_else(missing)? - self.t_ref;
        let kappa = self.kappa.on(state, "kappa", Varies::InFreq)?;
        state.with_data(state.data()? * (1.0 + kappa * excess))
    }

    fn node(&self) -> Option<&str> {
        Some("gain")
    }
}
