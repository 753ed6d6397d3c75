//! The weather at the instrument.

use rheplicant::{Error, Field, Result, State};

/// The name of the [reading](State::with_env) of the ambient temperature, in kelvin.
pub const TEMPERATURE: &str = "temperature";

/// The ambient temperature, if the state has it.
pub(crate) fn temperature(state: &State) -> Result<Option<Field>> {
    let Some(reading) = state.env(TEMPERATURE) else { return Ok(None) };
    match reading.shape() {
        [_, 1] => Ok(Some(reading.to_tensor(state.device()).into())),
        [rows, columns] => Err(Error::shape(
            "the environment's temperature",
            format!("{rows} x {columns}"),
            "one number, or a column with one for each sample",
        )),
    }
}
