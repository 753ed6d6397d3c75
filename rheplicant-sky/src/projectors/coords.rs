//! The coordinates that point a beam, read from a state and checked.

use rheplicant::{Array, Error, Result, State};

use crate::Pointing;

/// The [coordinate](State::with_coord) that holds each sample's local sidereal time, in degrees.
pub const LST: &str = "lst_deg";
/// The coordinate that holds each sample's azimuth and elevation, in degrees.
pub const POINTING: &str = "pointing";
/// The coordinate that holds each sample's turn of the beam about its boresight, in degrees.
pub const SELFROT: &str = "selfrot_deg";

/// The local sidereal time of each sample, in degrees. It must be there, and finite.
pub fn sidereal_times(state: &State) -> Result<&[f64]> {
    Ok(required(state, LST, 1)?.values())
}

/// The pointing of each sample. What the state lacks is taken from `default`, if there is one.
pub(crate) fn pointings(state: &State, default: Option<Pointing>) -> Result<Vec<Pointing>> {
    let aims = match default {
        Some(own) => {
            optional(state, POINTING, 2)?.cloned().unwrap_or([own.az_deg, own.el_deg].into())
        }
        None => required(state, POINTING, 2)?.clone(),
    };
    let turns = optional(state, SELFROT, 1)?.cloned();
    let turns = turns.unwrap_or(default.map_or(0.0, |own| own.selfrot_deg).into());
    let at =
        |t| Pointing { az_deg: aims.at(t, 0), el_deg: aims.at(t, 1), selfrot_deg: turns.at(t, 0) };
    Ok((0..state.grid().shape()[0]).map(at).collect())
}

pub(crate) fn require_latitude(lat_deg: f64) -> Result<f64> {
    if (-90.0..=90.0).contains(&lat_deg) {
        return Ok(lat_deg);
    }
    Err(Error::setting("the latitude", lat_deg, "from -90 to 90 degrees"))
}

fn required<'a>(state: &'a State, name: &str, columns: usize) -> Result<&'a Array> {
    optional(state, name, columns)?.ok_or_else(|| {
        let expected = "given for each sample, to point the beam; set it with `with_coord`";
        Error::setting(format!("the coordinate `{name}`"), "missing", expected)
    })
}

fn optional<'a>(state: &'a State, name: &str, columns: usize) -> Result<Option<&'a Array>> {
    let Some(values) = state.coord(name) else { return Ok(None) };
    if values.shape() != [state.grid().shape()[0], columns] {
        let [rows, found] = values.shape();
        let expected = format!("{} x {columns}", state.grid().shape()[0]);
        return Err(Error::shape(
            format!("the coordinate `{name}`"),
            format!("{rows} x {found}"),
            expected,
        ));
    }
    match values.values().iter().position(|value| !value.is_finite()) {
        None => Ok(Some(values)),
        Some(at) => Err(Error::setting(
            format!("the coordinate `{name}` at sample {}", at / columns),
            values.values()[at],
            "finite; give that sample any finite angle and flag it, or drop it",
        )),
    }
}
