//! A twin, its latents and its data: one joint density.

mod bare;
mod batched;
mod binding;
mod builder;
mod chart;
mod conjugacy;
mod field_priors;
mod jeffreys;
mod joint;
mod linearity;
mod measurements;
mod operations;
mod owned;
mod parts;
mod penalties;
mod priors;
mod processing;
mod space;
mod stage_noise;
mod target;

use std::sync::{Arc, OnceLock};

use rheplicant::{AnyOperator, Array, Operator, State};

pub use batched::BatchDensity;
pub use builder::ModelBuilder;
pub(crate) use chart::Chart;
pub(crate) use field_priors::before;
pub(crate) use joint::Joint;
pub use operations::Traced;
pub(crate) use space::{Fields, Space};
pub(crate) use target::{View, runner};

use crate::latent::by_name;
use crate::likelihood::{Likelihood, Scale};
use crate::{
    Driver, Engine, Error, Function, Identifiability, NoiseModel, Posterior, Result, Site, Values,
};

/// The posterior of a twin's latents, given data. Clones share it.
#[derive(Clone)]
pub struct Model {
    pub(crate) joint: Arc<Joint>,
    noise: NoiseModel,
    /// The declarations, less the data, from which each operation builds a new model.
    declared: Arc<ModelBuilder>,
    pub(crate) cache: Arc<Cache>,
}

/// What is made when it is first needed.
#[derive(Default)]
pub(crate) struct Cache {
    pub identifiability: Lazy<Option<Identifiability>>,
    chart: Lazy<Chart>,
    physical: Lazy,
    /// The gradient in standard coordinates, without and with their Jacobian.
    standard_density: [Lazy; 2],
    flat_density: [Lazy; 2],
    standard_value: [Lazy; 2],
    flat_likelihood: Lazy,
    physical_density: Lazy,
    score: Lazy,
    precision: Lazy,
    misfit: Lazy,
    /// A square root of the Fisher information, applied to a vector.
    fisher: Lazy,
}

pub(crate) struct Lazy<T = Function>(OnceLock<Result<T>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Lazy<T> {
    pub fn get<E: Into<Error>>(&self, build: impl FnOnce() -> Result<T, E>) -> Result<&T> {
        // Not `get_or_init`: a build may use the thread pool, whose jobs may come back here.
        if self.0.get().is_none() {
            _ = self.0.set(build().map_err(Into::into));
        }
        self.0.wait().as_ref().map_err(Clone::clone)
    }
}

/// The log posterior at a point, with all its constants but without the evidence.
#[derive(Clone, Debug)]
pub struct Density {
    /// The log-likelihood plus the log prior and any factors. It is minus infinity at an impossible point.
    pub log_posterior: f64,
    /// The log-likelihood.
    pub log_likelihood: f64,
    /// The gradient of the log posterior by each latent, in physical units.
    pub gradient: Values,
}

/// How well a prediction matches the data that are not flagged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The root mean square of the residuals, in the units of the data.
    pub residual_rms: f64,
    /// The sum of the squared residuals, each over its standard deviation.
    pub chi2: f64,
    /// The number of data.
    pub count: usize,
    /// The number of data less the number of latent values, or zero.
    pub dof: usize,
}

impl Fit {
    /// Whether chi-squared is within five standard deviations of what the noise model expects.
    pub fn matches_noise(&self) -> bool {
        // Each latent that its prior pins down gives a degree of freedom back.
        let [least, most] = [self.dof, self.count].map(|expected| expected as f64);
        (least - 5.0 * (2.0 * least).sqrt()..=most + 5.0 * (2.0 * most).sqrt()).contains(&self.chi2)
    }
}

impl Model {
    /// Starts a model of `twin`, run on `state`.
    pub fn builder(twin: impl Operator, state: &State) -> ModelBuilder {
        ModelBuilder::new(twin.erase(), state.clone())
    }

    /// The same model of other data. The twin is not traced again.
    pub fn with_data(&self, data: &Array) -> Result<Self> {
        let likelihood = Arc::new(Likelihood::new(data, &self.noise, self.data().shape())?);
        Ok(self.with_joint(Joint { likelihood, ..(*self.joint).clone() }))
    }

    fn with_joint(&self, joint: Joint) -> Self {
        Self { joint: Arc::new(joint), cache: Arc::default(), ..self.clone() }
    }

    pub(crate) fn with_prior_weight(&self, prior_weight: f64) -> Self {
        if prior_weight == self.joint.prior_weight {
            return self.clone();
        }
        self.with_joint(Joint { prior_weight, ..(*self.joint).clone() })
    }

    /// The model without the clamps that act on a linear block.
    pub(crate) fn unclamped(&self, block: &[usize]) -> Self {
        self.with_joint(Joint {
            predict: self.joint.predict.unclamped(block),
            ..(*self.joint).clone()
        })
    }

    /// Fits the model with `engine`.
    pub fn sample(&self, engine: impl Engine, driver: impl Into<Driver>) -> Result<Posterior> {
        engine.fit(self, &driver.into())
    }

    /// The latents, as declared.
    pub fn sites(&self) -> &[Site] {
        &self.joint.space.sites
    }

    /// The twin that makes the prediction.
    pub fn twin(&self) -> &AnyOperator {
        &self.joint.space.twin
    }

    /// The twin with the latents' values in it. A latent left out of `at` has its starting value.
    pub fn twin_at(&self, at: &Values) -> Result<AnyOperator> {
        let space = &self.joint.space;
        Ok(space.bound(&space.fields(&space.flatten(at)?), &space.state)?)
    }

    /// The state that the twin runs on.
    pub fn state(&self) -> &State {
        &self.joint.space.state
    }

    /// The state that the data lie on. It differs from the twin's if they were
    /// [processed](ModelBuilder::observe_raw).
    pub fn data_state(&self) -> &State {
        self.declared.processed.as_ref().unwrap_or(self.state())
    }

    /// The number of data that are not flagged. With none, the posterior is the prior.
    pub fn n_data(&self) -> usize {
        self.joint.likelihood.count
    }

    /// The data, with zero under flags.
    pub fn data(&self) -> &Array {
        &self.joint.likelihood.data
    }

    /// The starting value of each latent.
    pub fn init(&self) -> &Values {
        &self.joint.space.init
    }

    /// Why the model runs op by op although compiling was asked for.
    pub fn fallback(&self) -> Option<&str> {
        self.joint.predict.fallback()
    }

    /// The noiseless prediction. Here and below, `at` is as for [`twin_at`](Self::twin_at).
    pub fn predict(&self, at: &Values) -> Result<Array> {
        Ok(self.joint.predict.runner().evaluate(&[&self.joint.space.flatten(at)?])?.swap_remove(0))
    }

    /// The log posterior and its gradient.
    pub fn density(&self, at: &Values) -> Result<Density> {
        let (point, function) = (
            self.joint.space.flatten(at)?,
            self.cache.physical_density.get(|| self.joint.physical_density())?,
        );
        let mut gradient = vec![0.0; point.len()];
        let value =
            crate::target::value_and_gradient(&mut function.runner(), &[&point], &mut gradient)?;
        let possible = |value: f64| if value.is_nan() { f64::NEG_INFINITY } else { value };
        Ok(Density {
            log_posterior: if self.joint.space.standard(&point).is_ok() {
                possible(value)
            } else {
                f64::NEG_INFINITY
            },
            log_likelihood: possible(self.score(&point)?[0]),
            gradient: by_name(self.sites(), &gradient),
        })
    }

    /// The size of the residuals.
    pub fn fit(&self, at: &Values) -> Result<Fit> {
        let point = self.joint.space.flatten(at)?;
        let ([_, chi2, squares], count) = (self.score(&point)?, self.joint.likelihood.count);
        Ok(Fit {
            residual_rms: (squares / count as f64).sqrt(),
            chi2,
            count,
            dof: count.saturating_sub(point.len()),
        })
    }

    /// Each cell's standard deviation, infinite under a flag. An axis on which it is constant may
    /// have length 1.
    pub fn sigma(&self, at: &Values) -> Result<Array> {
        Ok(self.precision(&self.joint.space.flatten(at)?)?.map(f64::recip))
    }

    /// A point in the standard coordinates that engines use.
    pub fn to_standard(&self, at: &Values) -> Result<Vec<f64>> {
        self.joint.space.standard(&self.joint.space.flatten(at)?)
    }

    /// The inverse of [`to_standard`](Self::to_standard).
    pub fn to_physical(&self, point: &[f64]) -> Result<Values> {
        Ok(by_name(self.sites(), &self.physical_flat(point)?))
    }

    pub(crate) fn physical_flat(&self, point: &[f64]) -> Result<Vec<f64>> {
        let mut values = vec![0.0; point.len()];
        self.physical()?.runner().run(&[point], &mut [&mut values])?;
        Ok(values)
    }

    pub(crate) fn physical(&self) -> Result<&Function> {
        self.cache.physical.get(|| self.joint.physical())
    }

    pub(crate) fn standard_density(&self, jacobian: bool) -> Result<&Function> {
        self.cache.standard_density[usize::from(jacobian)]
            .get(|| self.joint.standard_density(jacobian))
    }

    pub(crate) fn misfit(&self) -> Result<&Function> {
        self.cache.misfit.get(|| self.joint.misfit(true, false))
    }

    /// One over each cell's standard deviation, at physical values.
    pub(crate) fn precision(&self, values: &[f64]) -> Result<Array> {
        if let Scale::One = self.joint.likelihood.scale {
            return Ok(self.joint.likelihood.weight.clone());
        }
        Ok(self
            .cache
            .precision
            .get(|| self.joint.precision())?
            .runner()
            .evaluate(&[values])?
            .swap_remove(0))
    }

    /// The log-likelihood, chi-squared and the sum of squared residuals, at physical values.
    pub(crate) fn score(&self, values: &[f64]) -> Result<[f64; 3]> {
        let mut score = [0.0; 3];
        self.cache.score.get(|| self.joint.score())?.runner().run(&[values], &mut [&mut score])?;
        Ok(score)
    }

    /// The places in `sites` of these latents.
    pub(crate) fn indices(&self, names: &[&str]) -> Result<Vec<usize>> {
        crate::error::require(
            !names.is_empty(),
            "the list of latents",
            "empty",
            "one or more names",
        )?;
        let index = |(position, name): (usize, &&str)| match names[..position].contains(name) {
            true => {
                Err(rheplicant::Error::setting(format!("`{name}`"), "listed twice", "listed once")
                    .into())
            }
            false => self.joint.space.index(name),
        };
        names.iter().enumerate().map(index).collect()
    }

    pub(crate) fn names(&self, indices: &[usize]) -> String {
        crate::error::quoted(indices.iter().map(|&index| &self.sites()[index].name))
    }

    /// The sites of some latents, laid end to end on their own.
    pub(crate) fn packed(&self, indices: &[usize]) -> Vec<Site> {
        Site::pack(
            indices.iter().map(|&index| (&self.sites()[index].name, self.sites()[index].shape)),
        )
    }

    /// Where the elements of some latents lie in a flat vector over all.
    pub(crate) fn positions(&self, indices: &[usize]) -> Vec<usize> {
        indices.iter().flat_map(|&index| self.sites()[index].range.clone()).collect()
    }

    pub(crate) fn all(&self) -> Vec<usize> {
        (0..self.sites().len()).collect()
    }

    /// Refuses a model that cannot be sampled.
    pub(crate) fn require_priors_or_scores(&self) -> Result<()> {
        let covered = |index| {
            self.joint.space.is_penalised(index)
                || self
                    .joint
                    .jeffreys
                    .as_ref()
                    .is_some_and(|jeffreys| jeffreys.block.contains(&index))
        };
        match self
            .all()
            .into_iter()
            .find(|&index| self.joint.space.priors[index].is_none() && !covered(index))
        {
            Some(index) => Err(Error::NoPrior(self.sites()[index].name.clone())),
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model of {} data in {}", self.joint.likelihood.count, self.names(&self.all()))
    }
}
