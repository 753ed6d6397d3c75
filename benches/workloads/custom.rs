//! The work of `peers/time_emcee.py`.

use std::time::Instant;

use rheplicant::{Key, linspace};
use rheplicant_infer::{Auto, Custom, Latent, Prior};
use serde_json::Value;

use super::{Result, clock, efficiency};

/// A polynomial of `terms` coefficients and a noise level, from a closure with no gradient. Unlike the
/// peer's, every run also searches for the peak to start from, and diagnoses its draws.
pub fn time([points, terms]: [usize; 2]) -> Result<Value> {
    let (x, start) = (linspace(-1.0, 1.0, points), Instant::now());
    let y: Vec<_> =
        x.iter().zip(0..).map(|(x, i)| x.exp() + 0.1 * f64::from(i * i).sin()).collect();
    let log_likelihood = |p: &[f64]| {
        let model = |x: f64| p[..terms].iter().fold(0.0, |sum, coefficient| sum * x + coefficient);
        let squares: f64 = x.iter().zip(&y).map(|(&x, y)| (y - model(x)).powi(2)).sum();
        -0.5 * squares / p[terms].powi(2) - points as f64 * p[terms].ln()
    };
    let custom = Custom::builder()
        .latent("coefficients", Latent::new(Prior::uniform(-20.0, 20.0)).shape([1, terms]))
        .latent("sigma", Prior::uniform(0.001, 5.0))
        .log_likelihood(log_likelihood)
        .build()?;
    let mut posterior = None;
    let times = clock(start, 1, || {
        posterior = Some(custom.sample(Auto::default(), Key::new(3))?);
        Ok(())
    })?;
    Ok(efficiency(times, &posterior.ok_or("nothing ran")?))
}
