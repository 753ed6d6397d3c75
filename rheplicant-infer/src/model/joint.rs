//! The functions of a model, each written once in tensor code. The twin is traced only for
//! `predict`, and the others copy that program in.

use std::f64::consts::SQRT_2;
use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Execution, Field, Result};
use rheplicant_compile::Port;

use super::jeffreys::Jeffreys;
use super::space::{Fields, Space};
use crate::Function;
use crate::likelihood::{Likelihood, Scale};

#[derive(Clone)]
pub(crate) struct Joint {
    pub space: Arc<Space>,
    pub execution: Execution,
    /// From physical values to the prediction.
    pub predict: Function,
    pub likelihood: Arc<Likelihood>,
    pub jeffreys: Option<Jeffreys>,
    /// It multiplies the log prior in standard coordinates, and is 1 outside an ensemble.
    pub prior_weight: f64,
}

impl Space {
    /// One hot input for each latent.
    pub fn ports(&self) -> Vec<Port> {
        self.sites.iter().map(|site| Port::hot(site.shape)).collect()
    }

    pub fn compile(self: &Arc<Self>, execution: &Execution) -> Result<Function> {
        let space = self.clone();
        Function::new(self.ports(), execution, move |values, device| {
            Ok(vec![space.predict(&space.named(values), device)?.tensor()])
        })
    }
}

impl Joint {
    /// A function of the latents and then of `extra` inputs.
    pub fn function(
        self: &Arc<Self>,
        extra: Vec<Port>,
        body: impl Fn(&Self, &[Tensor<2>], &Device) -> Result<Vec<Field>> + Send + Sync + 'static,
    ) -> Result<Function> {
        let this = self.clone();
        Function::new(
            [self.space.ports(), extra].concat(),
            &self.execution,
            move |inputs, device| {
                Ok(body(&this, inputs, device)?
                    .iter()
                    .map(|field| field.to_device(device).tensor())
                    .collect())
            },
        )
    }

    /// The prediction, and the part of the noise level that is not fixed.
    pub fn observe(&self, values: &Fields, device: &Device) -> Result<(Field, Option<Field>)> {
        let inputs: Vec<_> = values.values().map(Field::tensor).collect();
        let prediction = Field::from(self.predict.call(&inputs, device)?.swap_remove(0));
        let scale = self.likelihood.scale(&prediction, values, self.space.state.grid())?;
        Ok((prediction, scale))
    }

    /// The log-likelihood, the factors, and the Jeffreys prior that comes from the likelihood.
    pub fn data_terms(&self, values: &Fields, device: &Device) -> Result<Field> {
        let (prediction, scale) = self.observe(values, device)?;
        let [log_likelihood, _] = self.likelihood.score(&prediction, scale.as_ref());
        let total = log_likelihood + self.space.log_factor(values, device)?;
        match &self.jeffreys {
            Some(jeffreys) => Ok(total + jeffreys.log_density(self, values, device)?),
            None => Ok(total),
        }
    }

    fn with_gradient(&self, function: Function) -> Result<Function> {
        function.gradient(&(0..self.space.sites.len()).collect::<Vec<_>>())
    }

    /// From standard coordinates to physical values.
    pub fn physical(self: &Arc<Self>) -> Result<Function> {
        // Its inputs and outputs are on the host, and it is too little work to send to a GPU.
        let execution = match &self.execution {
            Execution::Gpu(_) => Execution::Compiled,
            other => other.clone(),
        };
        Arc::new(Self { execution, ..(**self).clone() })
            .function(Vec::new(), |joint, standard, _| {
                Ok(joint.space.physical(standard)?.into_values().collect())
            })
    }

    /// From standard coordinates to the log posterior and its gradient. Without the `jacobian` it is
    /// the density of the physical values, whose peak is the estimate in physical units.
    pub fn standard_density(self: &Arc<Self>, jacobian: bool) -> Result<Function> {
        self.with_gradient(self.standard_value(jacobian)?)
    }

    /// From standard coordinates to all of the log posterior but the priors that can be drawn from.
    pub fn standard_likelihood(self: &Arc<Self>) -> Result<Function> {
        self.function(Vec::new(), |joint, standard, device| {
            let values = joint.space.physical(standard)?;
            Ok(vec![
                joint.data_terms(&values, device)?
                    + joint.space.penalties(standard, &values, false)?,
            ])
        })
    }

    /// As `standard_density`, without the gradient.
    pub fn standard_value(self: &Arc<Self>, jacobian: bool) -> Result<Function> {
        self.function(Vec::new(), move |joint, standard, device| {
            let values = joint.space.physical(standard)?;
            let prior = if jacobian {
                joint.space.standard_log_prior(standard)?
                    + joint.space.penalties(standard, &values, false)?
            } else {
                joint.space.log_prior(&values)?
            };
            Ok(vec![joint.data_terms(&values, device)? + prior * joint.prior_weight])
        })
    }

    /// From physical values to the log posterior and its gradient.
    pub fn physical_density(self: &Arc<Self>) -> Result<Function> {
        self.with_gradient(self.function(Vec::new(), |joint, values, device| {
            let values = joint.space.named(values);
            Ok(vec![joint.data_terms(&values, device)? + joint.space.log_prior(&values)?])
        })?)
    }

    /// From physical values to the log-likelihood, chi-squared and the sum of squared residuals.
    pub fn score(self: &Arc<Self>) -> Result<Function> {
        self.function(Vec::new(), |joint, values, device| {
            let (prediction, scale) = joint.observe(&joint.space.named(values), device)?;
            let [log_likelihood, chi2] = joint.likelihood.score(&prediction, scale.as_ref());
            Ok(vec![log_likelihood, chi2, joint.likelihood.residual(&prediction).square().sum()])
        })
    }

    /// From physical values to one over each cell's standard deviation.
    pub fn precision(self: &Arc<Self>) -> Result<Function> {
        self.function(Vec::new(), |joint, values, device| {
            Ok(vec![joint.precision_at(&joint.space.named(values), device)?])
        })
    }

    pub fn precision_at(&self, values: &Fields, device: &Device) -> Result<Field> {
        let (_, scale) = self.observe(values, device)?;
        Ok(self.likelihood.precision(scale.as_ref(), device).expand(self.precision_shape()))
    }

    fn precision_shape(&self) -> [usize; 2] {
        match self.likelihood.scale {
            Scale::One => self.likelihood.weight.shape(),
            _ => self.likelihood.data.shape(),
        }
    }

    /// From `standard` coordinates or physical values, and the precision as a slow input, to the
    /// residuals in units of
    /// the noise. `with_noise_level` adds rows for a noise level that depends on the latents; the
    /// Jacobian of the whole is then a square root of the Fisher information.
    pub fn misfit(self: &Arc<Self>, standard: bool, with_noise_level: bool) -> Result<Function> {
        let precision = match self.likelihood.scale {
            Scale::One => self.likelihood.weight.clone(),
            _ => Array::full(self.precision_shape(), 0.0),
        };
        self.function(vec![Port::slow(precision)], move |joint, inputs, device| {
            let (point, precision) = inputs.split_at(inputs.len() - 1);
            let values =
                if standard { joint.space.physical(point)? } else { joint.space.named(point) };
            let (prediction, scale) = joint.observe(&values, device)?;
            let misfit = joint.likelihood.misfit(&prediction, &precision[0].clone().into());
            Ok(vec![match scale.filter(|_| with_noise_level) {
                Some(scale) => {
                    Field::stack(&[misfit, (scale.ln() * SQRT_2).expand(prediction.shape())])
                }
                None => misfit,
            }])
        })
    }
}
