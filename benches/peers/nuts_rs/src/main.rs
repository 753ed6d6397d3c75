//! `time-nuts-rs POSTERIOR diagonal|low_rank` prints, for each seed, a JSON line with the time and
//! the draws of 4 chains at that metric's defaults.

#[path = "../../../workloads/posteriordb.rs"]
mod posteriordb;

use std::collections::HashMap;
use std::time::Instant;

use nuts_rs::rand::rngs::StdRng;
use nuts_rs::rand::{Rng, RngExt, SeedableRng};
use nuts_rs::{
    Chain, CpuLogpFunc, CpuMath, CpuMathError, DiagNutsSettings, HasDims, LogpError,
    LowRankNutsSettings, Settings,
};
use rayon::prelude::*;

struct Problem<'a>(usize, &'a posteriordb::Density);

#[derive(Debug, thiserror::Error)]
#[error("the density is not finite")]
struct NotFinite;

impl LogpError for NotFinite {
    fn is_recoverable(&self) -> bool {
        true
    }
}

impl HasDims for Problem<'_> {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        [("unconstrained_parameter".into(), self.0 as u64)].into()
    }
}

impl CpuLogpFunc for Problem<'_> {
    type LogpError = NotFinite;
    type ExpandedVector = Vec<f64>;
    type FlowParameters = ();

    fn dim(&self) -> usize {
        self.0
    }

    fn logp(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64, NotFinite> {
        Some(self.1(point, gradient)).filter(|value| value.is_finite()).ok_or(NotFinite)
    }

    fn expand_vector<R: Rng + ?Sized>(&mut self, _: &mut R, point: &[f64]) -> Result<Vec<f64>, CpuMathError> {
        Ok(point.to_vec())
    }
}

fn chain(settings: impl Settings, problem: Problem, seed: u64) -> Vec<Box<[f64]>> {
    let (mut rng, dim) = (StdRng::seed_from_u64(seed), problem.0);
    let mut sampler = settings.new_chain(0, CpuMath::new(problem), &mut rng).expect("valid settings");
    let start: Vec<_> = (0..dim).map(|_| rng.random_range(-2.0..2.0)).collect();
    sampler.set_position(&start).expect("a finite start");
    let draws = std::iter::repeat_with(|| sampler.draw().expect("no fatal error").0);
    draws.skip(settings.hint_num_tune()).take(1000).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let (dim, density) = posteriordb::load(&args[1])?;
    for seed in 0..posteriordb::SEEDS {
        let start = Instant::now();
        let one = |number: u64| match &*args[2] {
            "low_rank" => chain(LowRankNutsSettings::default(), Problem(dim, &density), 4 * seed + number),
            _ => chain(DiagNutsSettings::default(), Problem(dim, &density), 4 * seed + number),
        };
        let draws: Vec<_> = (0..4).into_par_iter().map(one).collect();
        let seconds = start.elapsed().as_secs_f64();
        println!("{}", serde_json::json!({ "seconds": seconds, "draws": draws }));
    }
    Ok(())
}
