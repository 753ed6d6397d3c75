//! The digitiser.

use burn::module::Module;
use rheplicant::{Error, Operator, Parameter, Result, State, Varies};

/// Scales to counts and saturates: `scale d`, clipped at `2^(n_bits - 1)` either way. It does not
/// round, and the gradient is zero where it clips.
#[derive(Module, Debug)]
pub struct Adc {
    scale: Parameter,
    n_bits: u32,
}

impl Adc {
    /// `scale` is in counts per unit of the incoming data.
    pub fn new(scale: f64, n_bits: u32) -> Self {
        Self { scale: scale.into(), n_bits }
    }
}

impl Operator for Adc {
    fn forward(&self, state: &State) -> Result<State> {
        if !(1..=64).contains(&self.n_bits) {
            return Err(Error::setting("n_bits", self.n_bits, "between 1 and 64"));
        }
        let limit = f64::from(self.n_bits - 1).exp2();
        state.with_data(
            (state.data()? * self.scale.on(state, "scale", Varies::Never)?).clamp(-limit, limit),
        )
    }

    fn node(&self) -> Option<&str> {
        Some("adc")
    }
}
