//! A posterior from a likelihood written by hand, and a prior for each of its latents.

mod builder;
mod transform;
mod worker;

pub use builder::CustomBuilder;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rheplicant::Stream;

use crate::latent::describe;
use crate::model::{Chart, Space};
use crate::{Driver, Engine, Evaluator, Posterior, Result, Site, Target, Values};
use builder::Closures;
use transform::Transform;
use worker::Worker;

/// The posterior of a likelihood that is a closure, for a model that is not a twin. Clones share it.
///
/// The closure gets the physical values as one flat list, in the order of the latents. It is never
/// called outside the priors' support, and it must not add the priors.
///
/// ```
/// use rheplicant::Key;
/// use rheplicant_infer::{Auto, Custom, Distribution, Prior};
///
/// let counts = [3.0, 7.0, 4.0, 6.0];
/// let custom = Custom::builder()
///     .latent("rate", Prior::gamma(2.0, 1.0))
///     .log_likelihood(|x| counts.iter().map(|&n| Distribution::poisson(x[0]).log_density(n)).sum())
///     .build()?;
/// let summary = custom.sample(Auto::default(), Key::new(1))?.summary();
/// assert!((summary.latents["rate"][0].mean - 22.0 / 5.0).abs() < 0.15);
/// # Ok::<(), rheplicant_infer::Error>(())
/// ```
#[derive(Clone)]
pub struct Custom<'a> {
    shared: Arc<Shared<'a>>,
    /// Whether the density is that of the standard coordinates, and not of the physical values.
    jacobian: bool,
}

struct Shared<'a> {
    space: Arc<Space>,
    chart: Chart,
    transform: Transform,
    start: Vec<f64>,
    closures: Closures<'a>,
    counts: [AtomicU64; 2],
}

/// How often the likelihood of a [`Custom`] has been called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    /// The points at which it was evaluated.
    pub points: u64,
    /// Those at which it was NaN, and which were rejected.
    pub nans: u64,
}

impl<'a> Custom<'a> {
    /// Starts the declarations.
    pub fn builder() -> CustomBuilder<'a> {
        CustomBuilder::default()
    }

    /// Fits the posterior with `engine`, and notes the calls that this took.
    pub fn sample(&self, engine: impl Engine, driver: impl Into<Driver>) -> Result<Posterior> {
        let before = self.calls();
        let mut posterior = engine.fit(self, &driver.into())?;
        let Calls { points, nans } = self.calls();
        let points = format!("The likelihood was evaluated at {} points", points - before.points);
        posterior.notes.push(match nans - before.nans {
            0 => format!("{points}."),
            nans => format!("{points}. At {nans} it was NaN, which counts as zero probability."),
        });
        Ok(posterior)
    }

    /// The calls of all runs that have ended.
    pub fn calls(&self) -> Calls {
        let [points, nans] = self.shared.counts.each_ref().map(|count| count.load(Relaxed));
        Calls { points, nans }
    }

    /// A point in the standard coordinates that engines use. A latent left out of `at` has its
    /// starting value.
    pub fn to_standard(&self, at: &Values) -> Result<Vec<f64>> {
        self.standard(&self.shared.space.flatten(at)?)
    }
}

impl Target for Custom<'_> {
    fn sites(&self) -> &[Site] {
        &self.shared.space.sites
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(Worker::new(self)?))
    }

    fn start(&self) -> Vec<f64> {
        self.shared.start.clone()
    }

    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        self.shared.chart.draw(stream)
    }

    fn has_gradient(&self) -> bool {
        self.shared.closures.gradient.is_some()
    }

    fn prefers_batches(&self) -> bool {
        self.shared.closures.batch.is_some()
    }

    fn check_prior(&self) -> Result<()> {
        self.shared.space.require_proper()
    }

    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        self.shared.chart.quantiles(0..self.sites().len(), cube, point);
    }

    fn log_prior(&self, point: &[f64]) -> f64 {
        if self.jacobian {
            return self.shared.chart.log_density(point);
        }
        Worker::new(self).and_then(|mut worker| worker.place(point)).unwrap_or(f64::NAN)
    }

    fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        self.shared
            .transform
            .standard(values)
            .map_or_else(|| self.shared.space.standard(values), Ok)
    }

    fn redraw(&self, point: &mut [f64], stream: &mut Stream) {
        self.shared.chart.redraw(point, stream);
    }

    fn without_jacobian(&self) -> Option<Box<dyn Target + '_>> {
        Some(Box::new(Self { jacobian: false, ..self.clone() }))
    }

    fn prior_precision(&self) -> Vec<f64> {
        self.shared.space.prior_precision(1.0)
    }

    /// The closure cannot be read, so this is a guess.
    fn cost(&self) -> usize {
        100 * self.dim()
    }

    fn explain(&self, point: &[f64]) -> Option<String> {
        let (mut worker, mut values) = (Worker::new(self).ok()?, point.to_vec());
        worker.physical(point, &mut values).ok()?;
        let cause = match worker.log_likelihood(point).ok()? {
            _ if !worker.place(point).ok()?.is_finite() => "a prior allows no such value".into(),
            value if value.is_finite() => return None,
            value => format!("the log-likelihood is {value}"),
        };
        Some(format!("with {}, {cause}", describe(self.sites(), &values)))
    }
}

impl std::fmt::Debug for Custom<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = crate::error::quoted(self.sites().iter().map(|site| &site.name));
        write!(f, "Custom posterior of {names}")
    }
}
