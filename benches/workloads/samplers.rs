//! The work of `peers/time_nested.py` and `peers/time_nuts_rs.py`.

use std::time::Instant;

use rheplicant::{Array, Grid, Key, State};
use rheplicant_infer::{Engine, Evaluator, Model, Nested, NoiseModel, Nuts, Prior, Site, Target};
use rheplicant_radio::{Foreground, ForegroundFamily, GlobalSignal, assemble};
use serde_json::{Value, json};

use super::posteriordb::{self, Density};
use super::{Result, clock, execution};

/// The evidence of `examples/edges.toml` with 500 live points, on the spectrum in `$RHEPLICANT_DATA`.
pub fn evidence() -> Result<Value> {
    let folder = std::env::var("RHEPLICANT_DATA").map_err(|_| "set RHEPLICANT_DATA")?;
    let text = std::fs::read_to_string(folder + "/spectra/edges2018_figure1_plotdata.csv")?;
    let numbers = |line: &str| line.split(',').map(|cell| cell.trim().parse().ok()).collect();
    let rows: Vec<Vec<f64>> =
        text.lines().filter_map(numbers).filter(|row: &Vec<f64>| row[1] == 1.0).collect();
    let freq: Vec<_> = rows.iter().map(|row| row[0] * 1e6).collect();
    let (state, start) = (State::new(&Grid::new([0.0], freq)?), Instant::now());
    let twin = assemble![
        GlobalSignal::flattened(0.5, 78e6, 19e6, 7.0),
        Foreground::smooth(ForegroundFamily::PhysicalLinear, [0.0; 5], 75e6),
    ]?;
    let model = Model::builder(twin, &state)
        .execution(execution()?)
        .observe(
            Array::row(rows.iter().map(|row| row[2]).collect::<Vec<_>>()),
            NoiseModel::homoscedastic(0.025),
        )
        .free("global_signal.depth", Prior::uniform(0.0, 2.0))
        .free("global_signal.centre", Prior::uniform(60e6, 90e6))
        .free("global_signal.width", Prior::uniform(1e6, 40e6))
        .free("global_signal.flattening", Prior::uniform(0.1, 30.0))
        .free("foregrounds.coefficients", Prior::normal(0.0, 1e5))
        .build()?;
    let mut runs = Vec::new();
    let mut times = clock(start, 1, || {
        let posterior = model.sample(Nested::default(), Key::new(runs.len() as u64))?;
        runs.push((
            posterior.log_evidence,
            posterior.log_evidence_error,
            posterior.nested.map(|run| run.evaluations),
        ));
        Ok(())
    })?;
    [times["log_evidence"], times["error"], times["calls"]] =
        [runs[0].0.into(), runs[0].1.into(), runs[0].2.into()];
    Ok(times)
}

struct Plain(Vec<Site>, Density);

impl Target for Plain {
    fn sites(&self) -> &[Site] {
        &self.0
    }

    fn evaluator(&self) -> rheplicant_infer::Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(self))
    }
}

impl Evaluator for &Plain {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> rheplicant_infer::Result<f64> {
        Ok(self.1(point, gradient))
    }
}

/// NUTS at its defaults, with its search for a start and its warm-up.
pub fn nuts(name: &str) -> Result<Value> {
    let (dim, density) = posteriordb::load(name)?;
    let (target, mut seconds, mut ess) =
        (Plain(Site::pack([("x", [1, dim])]), density), Vec::new(), 0.0);
    let (mut divergences, mut steps) = (0.0, 0.0);
    for seed in 0..posteriordb::SEEDS {
        let start = Instant::now();
        let posterior = Nuts::default().fit(&target, &Key::new(seed).into())?;
        seconds.push(start.elapsed().as_secs_f64());
        ess += posterior.summary().latents[0]
            .iter()
            .map(|element| element.ess_bulk)
            .fold(f64::INFINITY, f64::min);
        let total = |name| posterior.statistic(name).into_iter().flatten().sum::<f64>();
        (divergences, steps) = (divergences + total("diverging"), steps + total("n_steps"));
    }
    let (total, runs) = (seconds.iter().sum::<f64>(), seconds.len() as f64);
    Ok(json!({
        "first_s": seconds[0], "warm_s": total / runs, "warm_ess_per_s": ess / total,
        "min_bulk_ess": ess / runs, "divergences": divergences / runs, "steps": steps / runs,
    }))
}
