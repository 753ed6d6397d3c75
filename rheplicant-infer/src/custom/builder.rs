//! Declares a custom posterior.

use std::sync::Arc;

use rheplicant::{Expr, Field, Grid, Lambda, State};

use super::{Custom, Shared, Transform};
use crate::error::require;
use crate::model::Chart;
use crate::{Error, Latent, Model, Result, Values};

type Value<'a> = dyn Fn(&[f64]) -> f64 + Send + Sync + 'a;
type Gradient<'a> = dyn Fn(&[f64], &mut [f64]) -> f64 + Send + Sync + 'a;
type Batch<'a> = dyn Fn(&[f64], &mut [f64]) + Send + Sync + 'a;

#[derive(Default)]
pub(super) struct Closures<'a> {
    pub value: Option<Box<Value<'a>>>,
    pub gradient: Option<Box<Gradient<'a>>>,
    pub batch: Option<Box<Batch<'a>>>,
}

/// The declarations of a [`Custom`]. Give the log-likelihood in one or more of its three forms, which
/// must agree. Keep its constants if you want an evidence.
#[derive(Default)]
pub struct CustomBuilder<'a> {
    latents: Vec<(String, Latent)>,
    closures: Closures<'a>,
}

impl<'a> CustomBuilder<'a> {
    /// Declares the next latent. Its prior may depend on those before it.
    pub fn latent(mut self, name: impl Into<String>, latent: impl Into<Latent>) -> Self {
        self.latents.push((name.into(), latent.into()));
        self
    }

    /// The log-likelihood. Minus infinity rejects the point; so does NaN, which is also counted.
    pub fn log_likelihood(mut self, value: impl Fn(&[f64]) -> f64 + Send + Sync + 'a) -> Self {
        self.closures.value = Some(Box::new(value));
        self
    }

    /// The log-likelihood, from a closure that also writes its derivative by each physical value into
    /// its second argument. That starts at zero.
    pub fn with_gradient(
        mut self,
        value: impl Fn(&[f64], &mut [f64]) -> f64 + Send + Sync + 'a,
    ) -> Self {
        self.closures.gradient = Some(Box::new(value));
        self
    }

    /// The log-likelihoods of many points, which lie end to end in the first argument, written into the
    /// second. Engines that evaluate many points at once then leave any threads to this closure.
    pub fn batched(mut self, values: impl Fn(&[f64], &mut [f64]) + Send + Sync + 'a) -> Self {
        self.closures.batch = Some(Box::new(values));
        self
    }

    /// Checks the declarations.
    pub fn build(self) -> Result<Custom<'a>> {
        let Closures { value, gradient, batch } = &self.closures;
        let is_given = value.is_some() || gradient.is_some() || batch.is_some();
        require(is_given, "the likelihood", "missing", "given by `log_likelihood`")?;
        // The latents are those of a model with no twin and no grid to speak of.
        let state = State::new(&Grid::new([0.0], [1.0])?);
        let mut declared = Model::builder(Lambda::on_data(Field::clone), &state);
        for (index, (name, latent)) in self.latents.iter().enumerate() {
            latent.prior.as_ref().ok_or_else(|| Error::NoPrior(name.clone()))?;
            let earlier = || self.latents[..index].iter().map(|(name, _)| name.as_str());
            let is_unknown = |used: &&str| *used != "pi" && earlier().all(|name| name != *used);
            if let Some(used) = latent.args().iter().flat_map(Expr::names).find(is_unknown) {
                let error = rheplicant::Error::unknown("earlier latent", used, earlier());
                return Err(Error::Latent { latent: name.clone(), error });
            }
            declared = declared.latent(name, latent.clone());
        }
        let space = declared.space()?;
        let shared = Shared {
            start: space.standard(&space.flatten(&Values::new())?)?,
            chart: Chart::new(&space)?,
            transform: Transform::new(&space)?,
            closures: self.closures,
            counts: Default::default(),
            space,
        };
        Ok(Custom { shared: Arc::new(shared), jacobian: true })
    }
}
