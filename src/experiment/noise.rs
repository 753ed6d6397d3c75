//! The noise model of the likelihood, from `[fit]` and from what the data file brings.

use rheplicant::{Assembly, Axis, Dimension, Field, Grid};
use rheplicant_infer::NoiseModel;

use super::document::{Item, Value};
use super::twin::unit_of;

use crate::data::{Recording, read_array};
use crate::failure::Result;

const NODE: &str = "noise";

/// The twin to fit, and its noise. With no level given, that of the removed noise stage is used.
pub fn noise(
    document: &Item,
    twin: &Assembly,
    grid: &Grid,
    recording: Option<&Recording>,
) -> Result<(Assembly, NoiseModel)> {
    let (place, fit) =
        (document.nearest(&["fit"]), |key| document.get("fit").and_then(|fit| fit.get(key)));
    let recorded = recording.and_then(|recording| recording.sigma.clone());
    let stated = match (fit("sigma"), fit("radiometer"), recorded) {
        (None, None, recorded) => recorded.map(|sigma| NoiseModel::homoscedastic(Field::per_cell(sigma))),
        (Some(sigma), None, None) => Some(level(sigma, grid)?),
        (None, Some(radiometer), None) => {
            radiometer.keys(&["channel_width", "integration_time", "floor"])?;
            let [width, time] = ["channel_width", "integration_time"].map(|key| radiometer.require(key)?.quantity(unit_of(key)));
            let floor = radiometer.optional("floor", |floor| floor.quantity(Some(Dimension::Temperature)))?;
            Some(NoiseModel::radiometer(width?, time?).floor(floor.unwrap_or(0.0)))
        }
        _ => return Err(place.error("the noise is given twice; keep one of `sigma`, `radiometer` and the data's sigma column")),
    };
    let (mut twin, mut noise) = (twin.clone(), stated);
    for node in fit("without").map_or(&[][..], Item::each) {
        let rest = node.blame(twin.without(node.text()?))?;
        match node.text()? {
            NODE if noise.is_none() => noise = Some(NoiseModel::of_stage(NODE)),
            _ => twin = rest,
        }
    }
    let remedy = match twin.get(NODE) {
        Ok(_) => {
            "the twin draws its own noise, which would shift every prediction; add without = [\"noise\"] under [fit], and the likelihood takes that stage's level"
        }
        Err(_) => "the noise level is not given; add `sigma` or `radiometer` under [fit]",
    };
    let mut noise = noise.ok_or_else(|| place.error(remedy))?;
    if let Some(item) = fit("correlation") {
        let along = item.keys(&["along", "ar1", "matrix"])?.require("along")?.axis()?;
        noise = match (item.get("ar1"), item.get("matrix")) {
            (Some(rho), None) => noise.ar1(along, rho.number()?),
            (None, Some(file)) => noise.correlated(along, read_array(&file.file()?, None, None)?),
            _ => return Err(item.expected("one of `ar1`, a number, and `matrix`, a file")),
        };
    }
    if let Some(recording) = recording {
        noise = recording.flags.iter().cloned().fold(noise, NoiseModel::flagged);
        noise = recording.weights.iter().cloned().fold(noise, NoiseModel::weighted);
    }
    Ok((twin, noise))
}

fn level(sigma: &Item, grid: &Grid) -> Result<NoiseModel> {
    if let Value::Text(_) = sigma.value {
        let formula = sigma.formula()?;
        if formula.names().iter().any(|name| !["t", "x", "freq", "pi"].contains(name)) {
            return Ok(NoiseModel::inferred(formula));
        }
    }
    Ok(NoiseModel::homoscedastic(sigma.field(grid, unit_of("sigma"), Axis::Freq)?))
}
