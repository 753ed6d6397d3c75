//! INLA on a season of residuals.

use std::f64::consts::TAU;
use std::time::Instant;

use rheplicant::{Key, var};
use rheplicant_fields::{Component, Geometry, Inla, LatentGaussian, Observations, Pc};
use serde_json::Value;

use super::{Result, clock};

/// Hourly spectra, split into a drift, a daily cycle and an offset for each channel. The sd of each,
/// and that of the noise, are unknown.
pub fn inla([hours, channels]: [usize; 2]) -> Result<Value> {
    let (mut stream, mut level, mut data) = (Key::new(1).stream(), 0.0, Vec::new());
    let offsets: Vec<_> = (0..channels).map(|_| 0.2 * stream.normal()).collect();
    for hour in 0..hours {
        level = 0.99 * level + 0.05 * stream.normal();
        let common = level + 0.3 * (TAU * hour as f64 / 24.0).sin();
        data.extend(offsets.iter().map(|offset| common + offset + 0.1 * stream.normal()));
    }
    let (start, cells) = (Instant::now(), 0..data.len());
    let cycle = Component::random_walk(&Geometry::circle(24, 24.0)?, 2)?.sd(var("c"));
    let drift = Component::ar1(hours, 0.99)?.sd(var("d"));
    let model = LatentGaussian::new(data, Observations::Gaussian(var("noise")))
        .effect("drift", drift, cells.clone().map(|cell| cell / channels))
        .effect("cycle", cycle, cells.clone().map(|cell| cell / channels % 24))
        .effect(
            "offsets",
            Component::iid(channels)?.sd(var("o")),
            cells.map(|cell| cell % channels),
        );
    let model =
        ["noise", "d", "c", "o"].iter().fold(model, |model, name| model.hyper(name, Pc::default()));
    let mut noise = f64::NAN;
    let mut times = clock(start, 1, || {
        noise = Inla::default().solve(&model, Key::new(2))?.marginals["noise"].mean.at(0, 0);
        Ok(())
    })?;
    times["noise"] = noise.into();
    Ok(times)
}
