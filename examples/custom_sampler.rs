//! A sampler written outside the library, run by name, and exported like any other.

use rheplicant::{Array, Key};
use rheplicant_infer::*;

/// Draws from the prior, weighted by the likelihood.
pub struct PriorSampler {
    /// The number of weighted points.
    pub points: usize,
}

impl Engine for PriorSampler {
    fn check(&self, target: &dyn Target) -> Result<()> {
        target.check_prior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        // Each point has a key of its own, so the number of threads changes nothing.
        let start = || target.evaluator();
        let found = driver.child(0).batches("sampling", self.points, start, |worker, _, key| {
            let point = target.draw_prior(&mut key.stream());
            let mut values = vec![0.0; target.dim()];
            worker.physical(&point, &mut values)?;
            Ok((values, worker.log_likelihood(&point)?))
        })?;
        let (values, log_weights): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let points = Array::new([self.points, target.dim()], values.concat())?;
        let key = driver.key().child(1);
        Posterior::from_weighted("prior", target.sites(), points, &log_weights, 4000, key)
    }
}

/// A thermometer that reads 290 K four times, with an unknown offset.
pub fn thermometer() -> Result<Custom<'static>> {
    let readings = [290.4, 290.1, 290.6, 290.3];
    let log_likelihood = move |x: &[f64]| {
        let noise = Distribution::normal(290.0 + x[0], 0.2);
        readings.iter().map(|&reading| noise.log_density(reading)).sum()
    };
    let declared = Custom::builder().latent("offset", Prior::normal(0.0, 1.0));
    declared.log_likelihood(log_likelihood).build()
}

fn main() -> Result<()> {
    let mut engines = Registry::default();
    engines.register("prior", PriorSampler { points: 50_000 })?;
    let name = std::env::args().nth(1).unwrap_or("prior".into());
    let posterior = engines.run(&name, &thermometer()?, Key::new(1))?;
    println!("{}", posterior.summary());
    std::env::args().nth(2).map_or(Ok(()), |path| posterior.write_netcdf(path))
}
