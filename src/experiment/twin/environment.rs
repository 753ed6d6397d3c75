//! The temperature of the instrument's surroundings.

use rheplicant::Dimension::Temperature;
use rheplicant::{Array, Axis, Grid, State};
use rheplicant_radio::{ANTENNA, TEMPERATURE};

use super::form::AMBIENT;
use super::{Item, Key};
use crate::data::Recording;
use crate::failure::Result;

/// The state with that temperature. A recording's antenna thermistor replaces the one under
/// `[grid]`, and the one under `[environment]` replaces the thermistor.
pub fn environment(document: &Item, recording: Option<&Recording>, state: State) -> Result<State> {
    let stated = document
        .optional("environment", |section| section.keys(&[TEMPERATURE])?.require(TEMPERATURE))?;
    let usual = document.get("grid").and_then(|grid| grid.get(TEMPERATURE));
    let recorded = recording.and_then(|recording| recording.thermistors.get(ANTENNA));
    let kelvin = match (stated, recorded, usual) {
        (Some(_), _, Some(item)) => {
            return Err(item.error("[environment] gives the temperature too; remove one"));
        }
        (Some(item), _, None) | (None, None, Some(item)) => readings(item, state.grid())?,
        (None, Some(kelvin), _) => Array::column(&kelvin[..]),
        (None, None, None) => return Ok(state),
    };
    document.nearest(&["grid"]).blame(state.with_env(TEMPERATURE, kelvin))
}

fn readings(item: &Item, grid: &Grid) -> Result<Array> {
    const READING: Key = Key::setting(TEMPERATURE, "").unit(Temperature).within(AMBIENT);
    let field = item.field(grid, READING.unit, Axis::Time)?;
    if field.spans()[1] {
        return Err(item.expected("one number, or one for each time sample"));
    }
    let kelvin = item.blame(field.to_array())?;
    READING.check(item, kelvin.values()).map(|()| kelvin)
}
