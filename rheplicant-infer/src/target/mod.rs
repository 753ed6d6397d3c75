//! What an engine needs of a posterior. Engines never see operators.

mod point;

use faer::Mat;
use rheplicant::Stream;
use rheplicant::slices::{add_scaled, dot};

pub(crate) use point::{Point, no_start};

use crate::latent::dimension;
use crate::prior::Family;
use crate::{Error, Factor, Model, Result, Runner, Site};

/// A log density over standard coordinates: unbounded, and of order 1 under the prior.
pub trait Target: Sync {
    /// The named parts of a point.
    fn sites(&self) -> &[Site];

    /// Working memory for one thread's evaluations.
    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>>;

    /// The length of a point.
    fn dim(&self) -> usize {
        dimension(self.sites())
    }

    /// The declared starting point.
    fn start(&self) -> Vec<f64> {
        vec![0.0; self.dim()]
    }

    /// A draw from the prior.
    fn draw_prior(&self, stream: &mut Stream) -> Vec<f64> {
        (0..self.dim()).map(|_| stream.normal()).collect()
    }

    /// The twin's model behind this target, which engines that use its structure need.
    fn model(&self) -> Option<&Model> {
        None
    }

    /// Whether [`Evaluator::evaluate`] gives a gradient.
    fn has_gradient(&self) -> bool {
        true
    }

    /// Whether one call of [`Evaluator::log_likelihoods`] is faster than threads, as on a GPU.
    fn prefers_batches(&self) -> bool {
        false
    }

    /// Refuses if the density is not a likelihood times a normalised prior. By default that prior
    /// is a standard normal.
    fn check_prior(&self) -> Result<()> {
        Ok(())
    }

    /// Writes the point at which each coordinate has the prior quantile given in `cube`.
    fn cube_to_point(&self, cube: &[f64], point: &mut [f64]) {
        point
            .iter_mut()
            .zip(cube)
            .for_each(|(u, &level)| *u = Family::Normal.quantile(level, [1.0; 4]));
    }

    /// The log prior of standard coordinates. It need not be fast.
    fn log_prior(&self, point: &[f64]) -> f64 {
        log_standard_normal(point)
    }

    /// The standard coordinates of physical values: the inverse of [`Evaluator::physical`].
    fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        Ok(values.to_vec())
    }

    /// Draws afresh whatever part of `point` its physical values leave open, as shares that add up to
    /// 1 do. A chain must do so after [`standard`](Self::standard).
    fn redraw(&self, _point: &mut [f64], _stream: &mut Stream) {}

    /// The same posterior as a density of the physical values, whose peak is the estimate in physical
    /// units. `None` says that the two are the same.
    fn without_jacobian(&self) -> Option<Box<dyn Target + '_>> {
        None
    }

    /// Roughly the curvature that the prior gives each coordinate.
    fn prior_precision(&self) -> Vec<f64> {
        vec![1.0; self.dim()]
    }

    /// Roughly how many numbers one evaluation works on.
    fn cost(&self) -> usize {
        self.dim()
    }

    /// What makes the density at `point` not finite, if the target can tell.
    fn explain(&self, _point: &[f64]) -> Option<String> {
        None
    }
}

/// One thread's view of a [`Target`].
pub trait Evaluator: Send {
    /// The log density at `point`; its gradient goes to `gradient`. A value that is not finite
    /// rejects the point, while an error stops the run.
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64>;

    /// The log density alone.
    fn value(&mut self, point: &[f64]) -> Result<f64> {
        self.evaluate(point, &mut vec![0.0; point.len()])
    }

    /// The log density less the log prior, with all its constants.
    fn log_likelihood(&mut self, point: &[f64]) -> Result<f64> {
        Ok(self.value(point)? - log_standard_normal(point))
    }

    /// Fills `out`, which is not empty, with the log-likelihoods of points laid end to end.
    fn log_likelihoods(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let mut each = points.chunks(points.len() / out.len()).zip(out);
        each.try_for_each(|(point, out)| self.log_likelihood(point).map(|value| *out = value))
    }

    /// A square root of the Fisher information at `point`, without the prior, if one is affordable.
    fn curvature(&mut self, _point: &[f64]) -> Result<Option<Factor>> {
        Ok(None)
    }

    /// Writes the physical values at `point`.
    fn physical(&mut self, point: &[f64], values: &mut [f64]) -> Result<()> {
        values.copy_from_slice(point);
        Ok(())
    }
}

impl dyn Target + '_ {
    /// The model behind the target, which `engine` cannot do without.
    pub fn require_model(&self, engine: &'static str) -> Result<&Model> {
        self.model().ok_or(Error::NeedsModel(engine))
    }

    /// Refuses a target without a gradient, which `engine` cannot do without.
    pub fn require_gradient(&self, engine: &str) -> Result<()> {
        let refusal = || Error::NoGradient(format!("the engine `{engine}`"));
        self.has_gradient().then_some(()).ok_or_else(refusal)
    }

    /// Refuses a model with a latent that has no prior, or whose latents the data cannot separate.
    pub fn check_posterior(&self) -> Result<()> {
        self.model().map_or(Ok(()), |model| {
            model.require_priors()?;
            model.check_identifiable().map(drop)
        })
    }
}

pub(crate) fn log_standard_normal(point: &[f64]) -> f64 {
    -0.5 * (dot(point, point) + point.len() as f64 * std::f64::consts::TAU.ln())
}

/// The log densities of points laid end to end. One that is not finite becomes minus infinity.
pub(crate) fn log_densities(
    target: &dyn Target,
    evaluator: &mut dyn Evaluator,
    points: &[f64],
) -> Result<Vec<f64>> {
    let mut values = vec![0.0; points.len() / target.dim()];
    let is_batch = target.prefers_batches() && !values.is_empty();
    if is_batch {
        evaluator.log_likelihoods(points, &mut values)?;
    }
    for (value, point) in values.iter_mut().zip(points.chunks(target.dim())) {
        let found =
            if is_batch { *value + target.log_prior(point) } else { evaluator.value(point)? };
        *value = if found.is_finite() { found } else { f64::NEG_INFINITY };
    }
    Ok(values)
}

/// The derivative of the physical values, by row, by the standard coordinates, by column.
pub(crate) fn physical_slopes(evaluator: &mut dyn Evaluator, point: &[f64]) -> Result<Mat<f64>> {
    const STEP: f64 = 1e-4;
    let (mut slopes, mut values) = (Mat::zeros(point.len(), point.len()), point.to_vec());
    for (column, sign) in (0..point.len()).flat_map(|column| [(column, 1.0), (column, -1.0)]) {
        let mut moved = point.to_vec();
        moved[column] += sign * STEP;
        evaluator.physical(&moved, &mut values)?;
        add_scaled(slopes.col_as_slice_mut(column), sign, &values);
    }
    Ok(slopes * (0.5 / STEP))
}

/// Runs the gradient of a function.
pub(crate) fn value_and_gradient(
    runner: &mut Runner,
    inputs: &[&[f64]],
    gradient: &mut [f64],
) -> Result<f64> {
    let mut value = [0.0];
    runner.run(inputs, &mut [&mut value, gradient])?;
    Ok(value[0])
}
