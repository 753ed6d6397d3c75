//! The `[site]` section: where the antenna is, when it observes and where it points.

use rheplicant::{Array, Axis, Label, State};
use rheplicant_radio::{Observation, SIDEREAL_DAY};
use rheplicant_sky::{LST, POINTING, SELFROT, lst_deg};

use super::document::Item;
use crate::failure::Result;

const KEYS: &[&str] =
    &["latitude", "longitude", "start", "lst_hours", "azimuth", "elevation", "selfrot"];

/// The state with the sidereal time and the pointing of each sample.
pub fn place(document: &Item, mut state: State) -> Result<State> {
    let Some(site) = document.optional("site", |site| site.keys(KEYS))? else { return Ok(state) };
    site.optional("latitude", |_| latitude(document))?;
    // A recording's own clock wins, as its axes do.
    if let (Some(start), None) =
        (site.optional("start", unix_time)?, state.meta(Observation::EPOCH))
    {
        state = state.with_meta(Observation::EPOCH, Label::Number(start));
    }
    let lst = sidereal(site, &state)?;
    let [azimuth, elevation, selfrot] = [("azimuth", 0.0), ("elevation", 90.0), ("selfrot", 0.0)]
        .map(|(key, usual)| site.get(key).map_or(Ok(usual.into()), |item| angle(item, &state)));
    let (angles, selfrot, samples) = ([azimuth?, elevation?], selfrot?, lst.len());
    if angles[1].values().iter().any(|elevation| elevation.abs() > 90.0) {
        return Err(site.require("elevation")?.expected("degrees between -90 and 90"));
    }
    let coords = [
        (LST, Array::column(lst)),
        (POINTING, Array::from_fn([samples, 2], |sample, axis| angles[axis].at(sample, 0))),
        (SELFROT, Array::from_fn([samples, 1], |sample, _| selfrot.at(sample, 0))),
    ];
    coords.into_iter().try_fold(state, |state, (name, all)| site.blame(state.with_coord(name, all)))
}

pub fn latitude(document: &Item) -> Result<f64> {
    let missing = "a beam needs a [site], with its `latitude` and either `lst_hours` or a `longitude` and a `start`";
    let site =
        document.get("site").ok_or_else(|| document.nearest(&["twin", "beam"]).error(missing))?;
    degrees(site.require("latitude")?, 90.0, "degrees north, between -90 and 90")
}

fn degrees(item: &Item, largest: f64, expected: &str) -> Result<f64> {
    Some(item.number()?)
        .filter(|angle| angle.abs() <= largest)
        .ok_or_else(|| item.expected(expected))
}

/// In degrees.
fn sidereal(site: &Item, state: &State) -> Result<Vec<f64>> {
    let time = state.grid().time().iter();
    match (site.get("lst_hours"), site.get("longitude"), state.meta(Observation::EPOCH)) {
        (Some(item), None, _) => {
            let (hours, field) =
                (series(item, state)?, item.field(state.grid(), None, Axis::Time)?);
            item.refuse_units(&["deg", "degrees", "rad", "radians"], "in hours")?;
            // With one sample, a profile has one value too, and it is that sample's.
            let is_constant = item.formula().is_ok_and(|formula| formula.constant().is_ok());
            let is_profile = field.spans()[0] || (time.len() == 1 && !is_constant);
            if !is_profile && !(0.0..=24.0).contains(&hours.at(0, 0)) {
                return Err(item.expected("hours between 0 and 24; divide degrees by 15"));
            }
            // A formula may run on for many days.
            if item.text().is_err() {
                check_hours(item, hours.values())?;
            }
            let rate = if is_profile { 0.0 } else { 360.0 / SIDEREAL_DAY };
            let angle = |(sample, t): (usize, f64)| {
                (15.0 * hours.at(sample, 0) + rate * t).rem_euclid(360.0)
            };
            Ok(time.copied().enumerate().map(angle).collect())
        }
        (None, Some(item), Some(&Label::Number(epoch))) => {
            let longitude = degrees(item, 360.0, "degrees east, between -360 and 360")?;
            if time.clone().any(|&t| t > 1e9) && epoch > 1e8 {
                let remedy = "write start = 1970-01-01T00:00:00Z";
                return Err(site
                    .nearest(&["start"])
                    .error(format!("the times are already Unix times; {remedy}")));
            }
            Ok(time.map(|t| lst_deg(epoch + t, longitude)).collect())
        }
        (Some(item), Some(_), _) => {
            Err(item.error("the sidereal time would also follow from `longitude`; remove one"))
        }
        (None, Some(_), _) => Err(site.error("the clock is unknown; add the `start`, when t is 0")),
        (None, None, _) => Err(site.expected("`lst_hours`, or a `longitude` and a `start`")),
    }
}

/// Refuses listed sidereal times that look like degrees. A night may run over either end of a day.
pub fn check_hours(item: &Item, hours: &[f64]) -> Result<()> {
    if hours.iter().all(|hour| (-24.0..=48.0).contains(hour)) {
        return Ok(());
    }
    Err(item.expected("hours between -24 and 48; divide degrees by 15, or take off whole days"))
}

fn angle(item: &Item, state: &State) -> Result<Array> {
    let degrees = series(item, state)?;
    item.refuse_units(&["rad", "radians"], "in degrees").map(|()| degrees)
}

/// One number, or one for each sample.
fn series(item: &Item, state: &State) -> Result<Array> {
    let field = item.field(state.grid(), None, Axis::Time)?;
    if field.spans()[1] {
        return Err(item.expected("one number, or one for each time sample"));
    }
    item.blame(field.to_array())
}

fn unix_time(item: &Item) -> Result<f64> {
    let time = item.text().ok().and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
    let expected = "a date and a time with its zone, such as 2027-03-01T21:00:00Z for UTC";
    Ok(time.ok_or_else(|| item.expected(expected))?.timestamp_micros() as f64 / 1e6)
}
