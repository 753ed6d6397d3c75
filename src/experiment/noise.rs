//! The noise model of the likelihood, from `[fit]` and from what the data file brings.

use rheplicant::{Assembly, Axis, Dimension, Expr, Field, Grid};
use rheplicant_infer::NoiseModel;

use super::document::{Item, Value};
use super::grid::has_gaps;
use super::twin::{unit_of, without};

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
        (None, None, recorded) => {
            recorded.map(|sigma| NoiseModel::homoscedastic(Field::per_cell(sigma)))
        }
        (Some(sigma), None, None) => Some(level(sigma, grid)?),
        (None, Some(radiometer), None) => {
            radiometer.keys(&["channel_width", "integration_time", "floor"])?;
            let [width, time] = ["channel_width", "integration_time"]
                .map(|key| radiometer.require(key)?.quantity(unit_of(key)));
            let floor = radiometer
                .optional("floor", |floor| floor.quantity(Some(Dimension::Temperature)))?;
            Some(NoiseModel::radiometer(width?, time?).floor(floor.unwrap_or(0.0)))
        }
        _ => {
            return Err(place.error(
                "the noise is given twice; keep one of `sigma`, `radiometer` and the data's sigma \
                 column",
            ));
        }
    };
    let stated = match (fit("correlation").and_then(|item| item.get("covariance")), stated) {
        (None, stated) => stated,
        (Some(_), None) => Some(NoiseModel::homoscedastic(1.0)),
        (Some(item), Some(_)) => {
            return Err(item.error(
                "a covariance is the whole noise, but a level is given too; remove that, or give \
                 a correlation `matrix`",
            ));
        }
    };
    let (mut twin, mut noise) = (twin.clone(), stated);
    for node in fit("without").map_or(&[][..], Item::each) {
        let rest = node.blame(without(&twin, node.text()?))?;
        match node.text()? {
            NODE if noise.is_none() => noise = Some(NoiseModel::of_stage(NODE)),
            _ => twin = rest,
        }
    }
    let remedy = match twin.get(NODE) {
        Ok(_) => {
            "the twin draws its own noise, which would shift every prediction; add without = \
             [\"noise\"] under [fit], and the likelihood takes that stage's level"
        }
        Err(_) => "the noise level is not given; add `sigma` or `radiometer` under [fit]",
    };
    let mut noise = noise.ok_or_else(|| place.error(remedy))?;
    if let Some(item) = fit("correlation") {
        noise = correlated(noise, item, grid)?;
    }

    Ok((twin, noise))
}

fn correlated(noise: NoiseModel, item: &Item, grid: &Grid) -> Result<NoiseModel> {
    let along = item.keys(&["along", "ar1", "matrix", "covariance"])?.require("along")?.axis()?;
    let read = |file: &Item| read_array(&file.file()?, None, None);
    match ["ar1", "matrix", "covariance"].map(|key| item.get(key)) {
        [Some(rho), None, None] => {
            if has_gaps(if along == Axis::Time { grid.time() } else { grid.freq() }) {
                return Err(rho.error(
                    "AR(1) needs even steps, and this axis has a gap; add flagged rows for what \
                     is missing, or give a `matrix`",
                ));
            }
            Ok(noise.ar1(along, rho.number()?))
        }
        [None, Some(file), None] => {
            let matrix = read(file)?;
            let mut diagonal =
                (0..matrix.shape()[0].min(matrix.shape()[1])).map(|i| matrix.at(i, i));
            match diagonal.find(|value| (value - 1.0).abs() > 1e-6) {
                Some(value) => Err(file.error(format!(
                    "a correlation matrix has 1 on its diagonal, not {value}; for a covariance, \
                     use the key `covariance`"
                ))),
                None => Ok(noise.correlated(along, matrix)),
            }
        }
        [None, None, Some(file)] => Ok(noise.correlated(along, read(file)?)),
        _ => Err(item.expected("one of `ar1`, a number, and `matrix` or `covariance`, a file")),
    }
}

fn level(sigma: &Item, grid: &Grid) -> Result<NoiseModel> {
    if let Value::Text(_) = sigma.value {
        let formula = sigma.formula()?;
        if formula.names().iter().any(|name| !Expr::BUILT_IN.contains(name)) {
            return Ok(NoiseModel::inferred(formula));
        }
    }
    Ok(NoiseModel::homoscedastic(sigma.field(grid, unit_of("sigma"), Axis::Freq)?))
}
