//! The work of `peers/time_gp.py`.

use std::hint::black_box;
use std::time::Instant;

use rheplicant::{Key, var};
use rheplicant_gp::{Kernel, Points, Regression};
use rheplicant_infer::{Model, Nuts, Prior, Target, Values};
use serde_json::Value;

use super::{Result, clock, efficiency};

/// A Matern-3/2 process, and its model with log-normal priors of these parameters.
fn declare(points: Points, values: Vec<f64>, priors: [[f64; 2]; 3]) -> Result<(Regression, Model)> {
    let kernel = var("variance") * Kernel::matern32(var("lengthscale"));
    let gp = Regression::new(kernel, points, values, var("noise_sd"))?;
    let latents = ["lengthscale", "variance", "noise_sd"].into_iter().zip(priors);
    let model = latents.fold(gp.model(), |model, (name, [mean, sd])| {
        model.latent(name, Prior::log_normal(mean, sd))
    });
    Ok((gp, model.build()?))
}

/// NUTS on the hyperparameters, and then the map over 100 of the draws.
pub fn plume() -> Result<Value> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/engines/gp_plume.json");
    let case: Value = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    let on_map = |cells: Vec<u32>| {
        let east: Vec<_> = cells.iter().map(|k| -104.2 + 0.8 * f64::from(k % 20) / 19.0).collect();
        let north: Vec<_> = cells.iter().map(|k| 31.6 + 0.8 * f64::from(k / 20) / 19.0).collect();
        Points::sphere(&east, &north, 6371.0)
    };
    let seen = on_map(serde_json::from_value(case["cells"].clone())?)?;
    let (anomaly, map) =
        (serde_json::from_value(case["anomaly"].clone())?, on_map((0..400).collect())?);
    let (start, mut posterior) = (Instant::now(), None);
    let (gp, model) = declare(seen, anomaly, [[3.0, 0.5], [5.0, 1.0], [2.3, 0.5]])?;
    let nuts = Nuts { chains: 2, warmup: Some(200), draws: 400, ..Nuts::default() };
    let times = clock(start, 1, || {
        let draws = posterior.insert(model.sample(nuts.clone(), Key::new(3))?);
        black_box(gp.predict_pooled(&map, draws, 100)?);
        Ok(())
    })?;
    Ok(efficiency(times, &posterior.ok_or("nothing ran")?))
}

/// The evidence and its gradient, at uneven times.
pub fn markov(count: usize) -> Result<Value> {
    let indices = (0..count).map(|index| index as f64);
    let time: Vec<_> = indices.clone().map(|i| i + 0.4 * (1.7 * i).sin()).collect();
    let values = indices.zip(&time).map(|(i, t)| (t / 30.0).sin() + 0.2 * (i * 12.9898).sin());
    let (values, start) = (values.collect(), Instant::now());
    let priors = [50.0, 1.0, 0.15].map(|median: f64| [median.ln(), 1.0]);
    let (_, model) = declare(Points::line(time)?, values, priors)?;
    let (point, mut gradient) = (model.to_standard(&Values::new())?, [0.0; 3]);
    let mut evaluator = model.evaluator()?;
    let mut times = clock(start, 3, || {
        black_box(evaluator.evaluate(&point, &mut gradient)?);
        Ok(())
    })?;
    times["log_evidence"] = evaluator.log_likelihood(&point)?.into();
    Ok(times)
}
