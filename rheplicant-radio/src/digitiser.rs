//! The digitiser.

use burn::module::Module;
use rheplicant::{Error, Field, Mask, Operator, Parameter, Result, State, Varies, math};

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

    /// The digitiser that also rounds to whole counts.
    pub fn quantised(self) -> Quantiser {
        Quantiser { scale: self.scale, n_bits: self.n_bits }
    }
}

impl Operator for Adc {
    fn forward(&self, state: &State) -> Result<State> {
        let (counts, limit) = counts(state, &self.scale, self.n_bits)?;
        state.with_data(counts.clamp(-limit, limit))
    }

    fn node(&self) -> Option<&str> {
        Some("adc")
    }
}

/// Rounds `scale d` to whole counts from `-2^(n_bits - 1)` to `2^(n_bits - 1) - 1`. It is made by
/// [`Adc::quantised`].
///
/// Gradients pass straight through the rounding, and are zero where it clips. Run directly, it adds
/// the clipped cells to the [flags](State::FLAGS). A model's prediction is not rounded: noise of a
/// count or more leaves the mean unrounded, and adds 1/12 to the variance.
#[derive(Module, Debug)]
pub struct Quantiser {
    scale: Parameter,
    n_bits: u32,
}

impl Operator for Quantiser {
    fn forward(&self, state: &State) -> Result<State> {
        let (counts, limit) = counts(state, &self.scale, self.n_bits)?;
        let clipped = counts.clamp(-limit, limit - 1.0);
        let rounded = clipped.map(|x| x.clone().round() + (x.clone() - math::stop_gradient(x)));
        if !state.checks_values() {
            return state.with_data(if state.key().is_some() { rounded } else { clipped });
        }
        let excess = (counts - clipped).to_array()?;
        let flags = Mask::from_fn(state.grid().shape(), |t, n| excess.at(t, n).abs() >= 0.5);
        state.with_data(rounded)?.mark(State::FLAGS, flags)
    }

    fn node(&self) -> Option<&str> {
        Some("adc")
    }
}

/// The data in counts, and half the digitiser's range.
fn counts(state: &State, scale: &Parameter, n_bits: u32) -> Result<(Field, f64)> {
    if !(1..=64).contains(&n_bits) {
        return Err(Error::setting("n_bits", n_bits, "between 1 and 64"));
    }
    Ok((state.data()? * scale.on(state, "scale", Varies::Never)?, f64::from(n_bits - 1).exp2()))
}
