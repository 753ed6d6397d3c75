//! The work of `peers/time_campaign.py`.

use std::time::Instant;

use rheplicant::{Array, Key};
use rheplicant_campaign::{Compressor, Factorization, Memory, Night};
use rheplicant_infer::{Latent, NoiseModel, Prior};
use serde_json::Value;

use super::{Result, clock};

const GLOBALS: usize = 8;
const NUISANCES: usize = 4;

/// Compresses a night on dense matrices, with one template, and adds it to a growing memory. Every
/// run starts from the arrays, so nothing of the design is reused.
pub fn time(size: [usize; 2]) -> Result<Value> {
    let cells = size[0] * size[1];
    let wave = |rate: f64, width| {
        Array::from_fn([cells, width], |i, k| (rate * (i * (k + 1)) as f64 + k as f64).cos())
    };
    let (design, patterns, offset, template) =
        (wave(0.37, GLOBALS), wave(0.11, NUISANCES), wave(0.05, 1), wave(0.9, 1));
    let mut stream = Key::new(1).stream();
    let data = Array::from_fn(size, |_, _| 0.5 * stream.normal());
    let start = Instant::now();
    let parts = Factorization::builder()
        .latent("theta", Latent::new(Prior::normal(0.0, 3.0)).shape([1, GLOBALS]))
        .latent("phi", Latent::new(Prior::normal(0.0, 0.7)).shape([1, NUISANCES]))
        .per_night("phi")
        .build()?;
    let (mut memory, mut ids) = (Memory::new(&parts), 0..);
    clock(start, 1, || {
        let matrices = [("theta", design.clone()), ("phi", patterns.clone())];
        let compressor = Compressor::of_matrices(&parts, matrices, Some(offset.clone()))?;
        let night = Night::new(&data, &NoiseModel::homoscedastic(0.5))?
            .template("ripple", template.clone());
        Ok(memory.remember(compressor.compress(&night.id(format!("{:?}", ids.next())))?)?)
    })
}
